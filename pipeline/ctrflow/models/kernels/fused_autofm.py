"""The default model's outputs, and its objective's gradients, on a CPU and without autograd.

It serves one task, with ids, bags, numbers and counters. It reads the network's own tensors.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import accumulate

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn

from ctrflow.models.kernels import fields, mlp
from ctrflow.models.kernels.blocks import ROWS_PER_BLOCK, InBlocks
from ctrflow.models.kernels.threads import equal_shares, run_all
from ctrflow.models.layers.dense_fields import RAMP_HEIGHT
from ctrflow.models.network import Network, TrainingStats
from ctrflow.transform.texts import Array

Tensors = Mapping[str, Array]  # by their names in the network


@dataclass(frozen=True)
class Priors:
    wide: float  # the precision of a wide weight, before its column's strictness
    factors: float  # of a looked-up factor
    fixed: Callable[[], Tensor]  # sums the parameters' squares, each times its fixed precision


class _Block:
    """Some rows' forward pass, which keeps what their backward pass needs."""

    def __init__(self, own: Tensors, layers: list[str], width: int, dense: Array, vectors: Array):
        rows, numbers = len(dense), len(own.get("dense_fields.bins", ()))
        self._own, self._layers, self._vectors = own, layers, vectors
        self._fields = {"ids": vectors.reshape(rows, vectors.shape[1] // width, width)}
        self._inputs: dict[str, Array] = {}  # of the linear fields: [fields, inputs, rows]
        if numbers:
            placing = (own[f"dense_fields.{key}"] for key in ("starts", "slopes", "means", "edges"))
            self._inputs["dense_fields"], self._bins = fields.ramps_and_bins(
                dense[:, :numbers].T.copy(), np.float32(RAMP_HEIGHT), *placing
            )
        if self.has_tower:
            lows, highs, means, scales = (
                own[f"counter_fields.{key}"] for key in ("lows", "highs", "means", "scales")
            )
            scaled = (dense[:, numbers:].clip(lows, highs) - means) * scales
            dense, shape = (
                np.hstack([dense[:, :numbers], scaled]),
                own["counter_fields.weight"].shape,
            )
            self._inputs["counter_fields"] = scaled.T.copy().reshape(*shape[:2], rows)
        for name, inputs in self._inputs.items():
            self._fields[name] = found = np.empty((rows, len(inputs), width), np.float32)
            np.matmul(inputs.swapaxes(1, 2), own[f"{name}.weight"], found.swapaxes(0, 1))
        if numbers:
            fields.add_bins(own["dense_fields.bins"], self._bins, self._fields["dense_fields"])
        self._dense = dense
        self.members = [self._with_ids(width), *([self._tower()] if self.has_tower else [])]

    @property
    def has_tower(self) -> bool:
        return "tower.share" in self._own

    def _with_ids(self, width: int) -> Array:
        dense, rows = self._dense, len(self._dense)
        sizes = (own.shape[1] * (width - 1) for own in self._fields.values())
        *self._starts, factors = accumulate(sizes, initial=0)
        inputs = np.empty((rows, factors + dense.shape[1]), np.float32)
        sums, squares = np.zeros((rows, width), np.float32), np.zeros(rows, np.float32)
        for own, start in zip(self._fields.values(), self._starts, strict=True):
            fields.interact(own, start, inputs, sums, squares)
        inputs[:, factors:] = dense
        self._sums, self._deep = sums, mlp.forward(_linears(self._own, self._layers), inputs)
        pairs = (np.einsum("ij,ij->i", sums[:, :-1], sums[:, :-1]) - squares) / 2
        outputs: Array = self._deep[-1] + (pairs + sums[:, -1])[:, None]
        return outputs

    def _tower(self) -> Array:
        inputs = np.hstack([self._dense, self._vectors * self._own["tower.is_used"]])
        self._of_tower = mlp.forward(_linears(self._own, _TOWER), inputs)
        outputs: Array = self._of_tower[-1] + self._dense @ self._own["tower.line.weight"].T
        return outputs

    def backward(self, by_members: list[Array], decays: Array, by: Tensors, by_ids: Array) -> None:
        """Fills `by` and `by_ids`, which is [rows, looked-up features, width]."""
        own, slopes = self._own, by_members[0][:, 0]
        by_inputs = mlp.backward(
            _linears(own, self._layers), self._deep, by_members[0], _linears(by, self._layers)
        )
        for (name, found), start in zip(self._fields.items(), self._starts, strict=True):
            is_ids = name == "ids"
            by_found = by_ids if is_ids else np.empty_like(found)
            own_decays = decays if is_ids else np.zeros(found.shape[:2], np.float32)
            fields.interaction_gradients(
                found, start, by_inputs, self._sums, slopes, own_decays, by_found
            )
            if not is_ids:
                np.matmul(self._inputs[name], by_found.swapaxes(0, 1), by[f"{name}.weight"])
        if "dense_fields" in self._fields:
            fields.sum_by_bin(slopes, self._bins, by["dense_fields.bins"])
        if self.has_tower:
            by_inputs = mlp.backward(
                _linears(own, _TOWER), self._of_tower, by_members[1], _linears(by, _TOWER)
            )
            np.dot(by_members[1].T, self._dense, by["tower.line.weight"])
            by_used = by_inputs[:, self._dense.shape[1] :] * own["tower.is_used"]
            by_ids += by_used.reshape(by_ids.shape)


_TOWER = ["tower.hidden", "tower.output"]


def _linears(tensors: Tensors, names: list[str]) -> list[mlp.Layer]:
    return [(tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in names]


class FusedAutoFm(InBlocks):
    def __init__(self, network: Network, width: int, priors: Priors, threads: int) -> None:
        super().__init__(_pools(), threads)
        self._own = {name: values.numpy() for name, values in network.state_dict().items()}
        self._shapes = {name: own.shape for name, own in network.named_parameters()}
        self._network, self._width, self._priors = network, width, priors
        self._is_binary = network.signature.tasks[0].is_binary
        linears = [name for name, own in network.named_modules() if isinstance(own, nn.Linear)]
        layers = [name for name in linears if not name.startswith("tower.")]
        self._forward = partial(_Block, self._own, layers, width)

    def outputs(self, dense: Array, vectors: Array) -> list[Array]:
        """Of each member. The blocks do not depend on the threads, and so the rounding does not."""
        dense, vectors = _contiguous(dense, vectors)

        def members(rows: slice) -> list[Array]:
            with np.errstate(all="ignore"):
                return self._forward(dense[rows], vectors[rows]).members

        blocks = equal_shares(len(dense), -(-len(dense) // ROWS_PER_BLOCK))
        with self.without_pools():
            found = run_all([partial(members, rows) for rows in blocks], self.threads)
        return [np.concatenate(own) for own in zip(*found, strict=True)]

    @np.errstate(all="ignore")  # the loop reports a loss that is not finite
    def run(
        self,
        parameters: Array,
        dense: Array,
        vectors: Array,
        targets: Array,
        weights: Array | None,
        stats: TrainingStats,
    ) -> tuple[float, Array, Array]:
        rows, priors = len(dense), self._priors
        shares = np.full(rows, 1 / rows, np.float32) if weights is None else weights / rows
        dense, vectors, targets, shares, counts = _contiguous(
            dense, vectors, targets, shares, stats.counts.numpy()
        )
        by_vectors, blocks = np.empty_like(vectors), self.blocks(rows)
        by_block = np.empty((len(blocks), len(parameters)), np.float32)
        precisions, ids = priors.wide * np.exp(self._own["strictness"]), counts.shape[1]

        @np.errstate(all="ignore")  # which holds for one thread
        def backpropagate(own: slice, gradients: Array) -> float:
            block, by = self._forward(dense[own], vectors[own]), self._by_name(gradients)
            losses, slopes = zip(
                *(mlp.loss(m, targets[own], shares[own], self._is_binary) for m in block.members),
                strict=True,
            )
            looked_up, by_ids = (
                whole[own].reshape(own.stop - own.start, ids, self._width)
                for whole in (vectors, by_vectors)
            )
            block.backward([*slopes], priors.factors * shares[own, None] / counts[own], by, by_ids)
            by["strictness"][:] = 0
            penalised = looked_up, counts[own], shares[own], precisions[:ids]
            fields.penalise_wides(*penalised, np.float32(stats.curvature), by_ids, by["strictness"])
            return float(np.mean(losses))

        calls = [partial(backpropagate, *own) for own in zip(blocks, by_block, strict=True)]
        loss, total = sum(run_all(calls, self.threads)), by_block[0]
        for own in by_block[1:]:
            total += own
        share = float(shares.sum()) / stats.rows
        total += share * self._fixed_precisions * parameters
        if len(of_bins := precisions[ids:, None]):
            by, bins = self._by_name(total), self._own["dense_fields.bins"]
            evidence = stats.curvature * stats.rows * self._own["dense_fields.shares"]
            by["dense_fields.bins"][:] += share * of_bins * bins
            misfit = of_bins * bins * bins - evidence / (evidence + of_bins)
            by["strictness"][ids:] += share / 2 * misfit.sum(1)
        return loss, total, by_vectors

    @cached_property
    def _fixed_precisions(self) -> Array:
        """End to end. They are half the penalty's second derivatives."""
        parameters = list(self._network.parameters())
        grad = partial(torch.autograd.grad, inputs=parameters, materialize_grads=True)
        slopes = grad(self._priors.fixed() / 2, create_graph=True)
        return torch.cat([own.flatten() for own in grad(sum(s.sum() for s in slopes))]).numpy()

    def _by_name(self, flat: Array) -> Tensors:
        views, start = {}, 0
        for name, shape in self._shapes.items():
            views[name] = flat[start : (start := start + shape.numel())].reshape(shape)
        return views


_pools = cache(ThreadpoolController)  # finding the libraries takes longer than a batch


def _contiguous(*arrays: Array) -> list[Array]:
    return [np.require(own, np.float32, ["C", "W"]) for own in arrays]
