"""Which rank holds which part of which table. It is plain data, and needs no torch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ctrflow.config.model import Placement, Sharding, Strategy
from ctrflow.embeddings.rules import state_width
from ctrflow.models.settings import Optimizer
from ctrflow.models.spec import TableShape


@dataclass(frozen=True)
class Slice:
    rank: int
    rows: range
    columns: range  # padded to a multiple of the engine's block

    def size(self, optimizer: Optimizer) -> int:
        """In bytes, with the optimizer's state."""
        width = len(self.columns)
        return 4 * len(self.rows) * (width + state_width(optimizer, width))


@dataclass(frozen=True)
class PlacedTable:
    kind: Placement
    slices: list[Slice]


def deal(sizes: Sequence[int], ranks: int, strategy: Strategy) -> list[int]:
    """The rank of each item."""
    if strategy == "basic":
        return [at % ranks for at in range(len(sizes))]
    owners, loads = [0] * len(sizes), [0] * ranks
    for turn, at in enumerate(sorted(range(len(sizes)), key=lambda at: -sizes[at])):
        lap, seat = divmod(turn, ranks)
        back_and_forth = ranks - 1 - seat if lap % 2 else seat
        owners[at] = back_and_forth if strategy == "memory_balanced" else loads.index(min(loads))
        loads[owners[at]] += sizes[at]
    return owners


def place(
    shapes: Mapping[str, TableShape], ranks: int, sharding: Sharding, block: int = 1
) -> dict[str, PlacedTable]:
    """The engine's kernels work on `block` columns at a time."""
    placed, dealt = {}, []
    for table, shape in shapes.items():
        kind = _kind(table, shape, sharding) if ranks > 1 else "table_wise"
        rows, columns = range(shape.rows), range(math.ceil(shape.width / block) * block)
        slices = []
        if kind == "replicated":
            slices = [Slice(rank, rows, columns) for rank in range(ranks)]
        elif kind == "row_wise":
            share = math.ceil(shape.rows / ranks)
            slices = [Slice(r, rows[r * share : (r + 1) * share], columns) for r in range(ranks)]
        else:
            count = _column_slices(shape, ranks, sharding, block) if kind == "column_wise" else 1
            kind, share = "column_wise" if count > 1 else "table_wise", len(columns) // count
            dealt += [(table, rows, columns[at : at + share]) for at in columns[::share]]
        placed[table] = PlacedTable(kind, slices)
    sizes = [len(rows) * len(columns) for _, rows, columns in dealt]
    owners = deal(sizes, ranks, sharding.strategy)
    for (table, rows, columns), rank in zip(dealt, owners, strict=True):
        while any(sibling.rank == rank for sibling in placed[table].slices):
            rank = (rank + 1) % ranks  # two slices on one rank would gain nothing
        placed[table].slices.append(Slice(rank, rows, columns))
    return placed


def _kind(table: str, shape: TableShape, sharding: Sharding) -> Placement:
    size = 4 * shape.rows * shape.width
    if table in sharding.tables:
        return sharding.tables[table]
    if size > (sharding.row_slice_above or math.inf):
        return "row_wise"
    if size > (sharding.column_slice_above or math.inf):
        return "column_wise"
    return "replicated" if size < (sharding.replicate_below or 0) else "table_wise"


def _column_slices(shape: TableShape, ranks: int, sharding: Sharding, block: int) -> int:
    """The fewest equal slices that get under the threshold; else the most, at one a rank."""
    blocks, size = math.ceil(shape.width / block), 4 * shape.rows * shape.width
    possible = [count for count in range(2, ranks + 1) if blocks % count == 0]
    small_enough = [n for n in possible if size / n <= (sharding.column_slice_above or 0)]
    return min(small_enough, default=max(possible, default=1))
