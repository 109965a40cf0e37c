"""The statistics' MLP: its inputs, its first weights, and its training."""

import math
from concurrent.futures import Executor

import numpy as np
import torch

from ctrflow import keyed
from ctrflow.models.target_statistics import TargetStatistics
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.training.target_statistics.rows import Rows
from ctrflow.transform.texts import Array

_FEW_VALUES, _MOST_FLAGS, _LEAST_FLAGGED_ROWS = 100, 192, 20
_RAMPS, _MOST_RAMPS = 6, 192  # of a dense column, and of all
_HIDDEN, _PRECISION = 128, 20.0
_DEVIATION, _LEAST_DEVIATION = 0.5, 0.05  # of each scaled measure, and of each before
_SAMPLE_ROWS = 50_000
_RATE, _WARM_RATE, _DECAY_SHARE = 0.03, 0.005, 0.3
_MOST_EPOCHS, _ROWS_TO_SEE = 8, 1_200_000
_VANISHING = 1e-12


def plain_tensors(rows: Rows) -> dict[str, Array]:
    """Flags for the columns with few values, and ramps between each dense column's quantiles."""
    pairs: list[tuple[int, int]] = []
    counted = [np.unique(column, return_counts=True) for column in rows.ids.T]
    for at, (values, counts) in sorted(enumerate(counted), key=lambda own: len(own[1][0])):
        frequent = values[counts >= _LEAST_FLAGGED_ROWS].tolist()
        if 1 < len(values) <= _FEW_VALUES and len(pairs) + len(frequent) <= _MOST_FLAGS:
            pairs += [(at, value) for value in frequent]
    flags = np.array(pairs, np.int64).reshape(-1, 2).T
    each = min(_RAMPS, _MOST_RAMPS // max(rows.dense.shape[1], 1))
    ramps = np.zeros((2, rows.dense.shape[1], each), np.float32)
    for at, column in enumerate(rows.dense.T):
        knots = np.unique(np.quantile(column, np.linspace(0, 1, each + 1)).round(4))
        ramps[:, at, : len(knots) - 1] = knots[:-1], 1 / np.diff(knots)
    return {"flags": np.ascontiguousarray(flags), "ramps": ramps}


def plain_width(tensors: dict[str, Array]) -> int:
    _, columns, ramps = tensors["ramps"].shape
    return int(tensors["flags"].shape[1] + columns * (ramps + 1))


def initialise(model: TargetStatistics, rows: Rows, counts: Array, bias: float, seed: int) -> None:
    inputs = _inputs(model, rows[:_SAMPLE_ROWS], counts[:_SAMPLE_ROWS]).numpy()
    width, factors = inputs.shape[1], _DEVIATION / np.maximum(inputs.std(0), _LEAST_DEVIATION)
    plain = plain_width(model.tensors())
    factors[width - plain :] = np.minimum(factors[width - plain :], 1)  # a rare flag stays small
    random = keyed.generator(seed, "target statistics", "weights")
    hidden = random.normal(0, math.sqrt(2 / (width + _HIDDEN)), (width + 1, _HIDDEN))
    output = random.normal(0, math.sqrt(2 / _HIDDEN), (_HIDDEN + 1, 1))
    hidden[-1], output[-1] = 0, bias
    scaling = np.stack([inputs.min(0), inputs.max(0), inputs.mean(0), factors])
    tensors = {"hidden": hidden, "output": output, "line": np.zeros((width, 1)), "scaling": scaling}
    model.update({name: own.astype(np.float32) for name, own in tensors.items()})


def train(
    model: TargetStatistics,
    task: TaskSpec,
    rows: Rows,
    counts: Array,
    pool: Executor,
    seed: int,
    earlier_rows: int,
) -> None:
    """With `earlier_rows`, it is a warm start: one epoch at a low rate."""
    inputs = _inputs(model, rows[:_SAMPLE_ROWS], counts[:_SAMPLE_ROWS])
    model.scaling[0].clamp_(max=inputs.amin(0))  # counts grow from day to day
    model.scaling[1].clamp_(min=inputs.amax(0))
    weights = [own.requires_grad_() for own in (model.hidden, model.output, model.line)]
    optimizer = torch.optim.Adagrad(weights, fused=True)
    epochs = 1 if earlier_rows else min(max(_ROWS_TO_SEE // len(rows), 1), _MOST_EPOCHS)
    batch_size = min(max(1 << round(math.log2(max(len(rows) / 80, 1))), 64), 1024)
    random = keyed.generator(seed, "target statistics", "order")
    batches = [
        chosen
        for order in (random.permutation(len(rows)) for _ in range(epochs))
        for chosen in np.array_split(order, math.ceil(len(rows) / batch_size))
    ][: _ROWS_TO_SEE // batch_size]

    def prepared(chosen: Array) -> tuple[Rows, torch.Tensor]:
        batch = rows[chosen]
        return batch, model.scaled(_inputs(model, batch, counts.take(chosen, 0)))

    upcoming = pool.submit(prepared, batches[0])
    for step in range(len(batches)):
        batch, scaled = upcoming.result()
        if step + 1 < len(batches):
            upcoming = pool.submit(prepared, batches[step + 1])
        factor = min((1 - step / len(batches)) / _DECAY_SHARE, 1) ** 2
        optimizer.param_groups[0]["lr"] = (_WARM_RATE if earlier_rows else _RATE) * factor
        optimizer.zero_grad()
        loss = batch.loss(task, model.from_scaled(scaled)) / len(batch)
        squares = model.hidden[:-1].square().sum() + model.output[:-1].square().sum()
        (loss + _PRECISION / 2 / (earlier_rows + len(rows)) * squares).backward()
        optimizer.step()
        with torch.no_grad():  # subnormal numbers would slow a CPU
            for own in weights:
                own.copy_(torch.nn.functional.hardshrink(own, _VANISHING))
    for own in weights:
        own.requires_grad_(False)


def _inputs(model: TargetStatistics, rows: Rows, counts: Array) -> torch.Tensor:
    return model.inputs(*map(torch.from_numpy, (rows.dense, rows.ids, counts)))
