"""DLRM (Naumov et al., 2019)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from ctrflow.deferred import Deferred, functional, nn, torch
from ctrflow.models.network import Features, FusedStep, Network, Signature, Start, layers
from ctrflow.models.settings import BottomMlp, InputCounts

if TYPE_CHECKING:
    from ctrflow.models.kernels import blocks, dots, fused_dlrm
    from ctrflow.models.layers import fused_dots
else:
    blocks = Deferred("ctrflow.models.kernels.blocks")
    dots = Deferred("ctrflow.models.kernels.dots")
    fused_dlrm = Deferred("ctrflow.models.kernels.fused_dlrm")
    fused_dots = Deferred("ctrflow.models.layers.fused_dots")


class DlrmSettings(BottomMlp):
    interaction: Literal["dot", "concat", "sum"] | None = Field(
        None,
        description="How DLRM combines the vectors: by each pair's dot product, side by side, or "
        "by their sum. By default it is `dot` if there are dense columns and the tables have one "
        "width, and else `concat`.",
    )

    def resolved(self, counts: InputCounts) -> Self:
        suits_dot = counts.dense and counts.looked_up and counts.has_one_width
        interaction = self.interaction or ("dot" if suits_dot else "concat")
        return super().resolved(counts).model_copy(update={"interaction": interaction})

    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        interaction, widths = self.resolved(counts).interaction, self.bottom_mlp
        if interaction != "concat" and not counts.has_one_width:
            yield (
                f"{key}.interaction: {interaction} needs tables of one width. Use concat, or give "
                f"{key}.embedding_dim a number and remove {key}.embedding_dims."
            )
        if interaction == "sum" and not counts.looked_up:
            yield f"{key}.interaction: sum has no vector to add up. Use concat."
        if interaction == "dot" and counts.looked_up + bool(counts.dense) < 2:
            yield f"{key}.interaction: dot needs two vectors to multiply. Use concat."
        ends_elsewhere = widths is not None and widths[-1:] != [counts.embedding_dim]
        if interaction == "dot" and ends_elsewhere and (widths or counts.dense):
            yield (
                f"{key}.bottom_mlp is {widths}, but the dot interaction needs it to end at "
                f"{key}.embedding_dim, {counts.embedding_dim}. Change one, or set interaction: "
                "concat."
            )

    def activations(self, dense: int, widths: list[int]) -> int:
        products = 2 * len(widths) ** 2 if self.interaction == "dot" else 0
        return super().activations(dense, widths) + products

    def top_widths(self, signature: Signature) -> list[int]:
        """From the top MLP's input on. torch, TensorFlow and the kernel all build on these."""
        dense, widths = len(signature.dense), signature.widths
        interactions = widths[0] if self.interaction == "sum" else sum(widths)
        if self.interaction == "dot":
            interactions = math.comb(len(widths) + bool(dense), 2)
        return [interactions + self.bottom_widths(dense)[-1], *self.top_mlp]


class DLRM(Network):
    """The vectors' interaction and the bottom MLP's vector go into the top MLP.

    `dot` gives the lower triangle of the pairs' products by rows, with the bottom vector as number
    0. Bottom (1, 2) with (3, 4) and (5, 6) gives 11, 17, 39, 1, 2.
    """

    name, settings_class, is_in_tensorflow = "dlrm", DlrmSettings, True

    def __init__(self, settings: DlrmSettings, signature: Signature) -> None:
        super().__init__(settings, signature)
        self.bottom = layers.Bottom(settings, len(signature.dense))
        self.interaction, self.count = settings.interaction, len(signature.looked_up)
        if self.interaction == "dot":
            self.dots = layers.PairwiseDots(self.count + bool(signature.dense))
        top_widths = settings.top_widths(signature)
        self.top = layers.hidden_layers(settings, top_widths)
        self.output = nn.Linear(top_widths[-1], 1)

    def forward(self, features: Features) -> torch.Tensor:
        bottom = self.bottom(features.dense)
        suits_kernel = bottom.is_cpu and bottom.dtype == torch.float32 and bottom.shape[1] > 0
        if self.training and self.interaction == "dot" and suits_kernel:
            return self._with_kernel(bottom, features.vectors)
        logits: torch.Tensor = self.output(self.top(self.interact(bottom, features.vectors)))
        return logits

    def interact(self, bottom: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
        if self.interaction == "dot":
            shape = self.count + bool(self.bottom.width), -1
            vectors = self.dots(torch.unflatten(layers.side_by_side(bottom, vectors), 1, shape))
        elif self.interaction == "sum":
            vectors = torch.unflatten(vectors, 1, (self.count, -1)).sum(1)
        return layers.side_by_side(vectors, bottom)

    def _with_kernel(self, bottom: torch.Tensor, vectors: torch.Tensor) -> torch.Tensor:
        first, *others = *self.top, self.output
        assert isinstance(first, nn.Linear)
        padded = fused_dots.interact(bottom, vectors)
        weight = functional.pad(first.weight, (0, padded.shape[1] - first.in_features))
        hidden = functional.linear(padded, weight, first.bias)
        for layer in others:
            hidden = layer(hidden)
        return hidden

    def initialise(self, start: Start) -> None:
        super().initialise(start)
        if self.interaction == "dot" and start.device == "cpu":
            dots.load()

    @classmethod
    def fused_step(
        cls, settings: DlrmSettings, signature: Signature, rows: int, threads: int
    ) -> FusedStep | None:
        is_plain = not (settings.batch_norm or settings.batch_norm_inputs or settings.dropout)
        if settings.interaction == "dot" and is_plain and signature.dense and signature.looked_up:
            widths = settings.bottom_widths(len(signature.dense)), settings.top_widths(signature)
            if blocks.suit(signature.tasks[0], rows, threads):
                return fused_dlrm.FusedDlrm(*widths, signature.tasks[0], threads)
        return None
