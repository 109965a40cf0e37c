"""`Contexts`: which rows of a batch share a ranking request's context."""

from __future__ import annotations

from dataclasses import dataclass

from ctrflow.deferred import torch


@dataclass(frozen=True)
class Contexts:
    """Every row still has all its features, so a network may ignore this."""

    features: frozenset[str]  # those that are the same in all rows of one context
    firsts: torch.Tensor  # [contexts]: the first row of each
    owners: torch.Tensor  # [rows]: the context of each

    def once(self, values: torch.Tensor) -> torch.Tensor:
        """From [rows, ...] to [contexts, ...]."""
        return values.index_select(0, self.firsts)

    def spread(self, values: torch.Tensor) -> torch.Tensor:
        """From [contexts, ...] to [rows, ...]."""
        return values.index_select(0, self.owners)
