"""`Items`: a sequence's entries for a batch, end to end and without padding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ctrflow.deferred import Deferred, torch

if TYPE_CHECKING:
    from ctrflow.models.layers import segments
    from ctrflow.transform import ids as reserved
else:
    segments = Deferred("ctrflow.models.layers.segments")
    reserved = Deferred("ctrflow.transform.ids")


@dataclass(frozen=True)
class SequenceShape:
    of: str  # the looked-up feature whose table it shares: the row's target item
    width: int
    length: int  # the most entries that a row has


@dataclass(frozen=True)
class Items:
    """A sequence's entries for a whole batch, end to end and without padding.

    Each row has at least one entry, oldest first. An empty sequence has one, for the missing id.
    """

    vectors: torch.Tensor  # [entries, width]
    owners: torch.Tensor  # [entries]: the row of each
    ages: torch.Tensor  # [entries]: 0 for a row's newest
    matches: torch.Tensor  # [entries, 1]: 1 where it is the row's target item
    lengths: torch.Tensor  # [rows]
    ends: torch.Tensor  # [rows]: where each row's entries end
    is_empty: torch.Tensor  # [rows, 1]
    steps: torch.Tensor  # from 0 up to the longest length

    @classmethod
    def of(
        cls,
        vectors: torch.Tensor,
        ids: torch.Tensor,
        owners: torch.Tensor,
        steps: torch.Tensor,
        targets: torch.Tensor,
    ) -> Items:
        """`targets` has each row's id. Two unknown ids may be different items, and do not match."""
        lengths = torch.zeros_like(targets, dtype=torch.int64)
        lengths = lengths.scatter_add(0, owners, torch.ones_like(owners))
        ends = lengths.cumsum(0)
        ages = ends.index_select(0, owners) - 1 - torch.arange(ids.shape[0], device=ids.device)
        matches = (ids == targets.index_select(0, owners)) & (ids > reserved.UNKNOWN_ID)
        is_empty = ids.index_select(0, ends - 1) == reserved.MISSING_ID
        flags = [own.unsqueeze(1).to(vectors.dtype) for own in (matches, is_empty)]
        return cls(vectors, owners, ages, flags[0], lengths, ends, flags[1], steps)

    def total(self, values: torch.Tensor) -> torch.Tensor:
        """From [entries, n] to each row's sum, [rows, n]."""
        return segments.total(values, self.owners, self.ends - self.lengths)

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        """From [entries, n] to each row's mean, [rows, n]."""
        return self.total(values) / self.lengths.unsqueeze(1)

    def newest(self, values: torch.Tensor) -> torch.Tensor:
        """From [entries, n] to those of each row's newest entry, [rows, n]."""
        return values.index_select(0, self.ends - 1)

    def spread(self, values: torch.Tensor) -> torch.Tensor:
        """From [rows, n] to each entry's row of those, [entries, n]."""
        return segments.spread(values, self.owners, self.ends - self.lengths)
