"""Tables of one width lie end to end, so that one gather serves all their columns."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class TableGroup:
    width: int
    tables: dict[str, range]  # where each table's rows lie
    singles: dict[int, int]  # from each column of `Batch.ids` that it serves to its table's offset
    bags: dict[int, int]  # likewise for `Batch.bags`

    @property
    def rows(self) -> int:
        return sum(map(len, self.tables.values()))

    def ids(self, batch: Batch) -> Array:
        """The single-valued ids row by row, then each multi-valued column's."""
        has_all = len(self.singles) == batch.ids.shape[1]
        own = batch.ids if has_all else batch.ids[:, list(self.singles)]
        singles = (own + np.array(list(self.singles.values()), np.int64)).reshape(-1)
        items = [batch.bags[at].ids + np.int64(offset) for at, offset in self.bags.items()]
        return np.concatenate([singles, *items]) if items else singles


def groups_of(spec: ModelSpec) -> list[TableGroup]:
    groups, shapes, singles = [], spec.tables, len(spec.features.single_valued)
    for width in dict.fromkeys(shape.width for shape in shapes.values()):
        rows = {table: shape.rows for table, shape in shapes.items() if shape.width == width}
        ends = zip(rows, accumulate(rows.values()), strict=True)
        tables = {table: range(end - rows[table], end) for table, end in ends}
        offsets = [
            (at, tables[feature.table].start)
            for at, feature in enumerate(spec.features.sparse)
            if feature.table in tables
        ]
        own_singles = {at: offset for at, offset in offsets if at < singles}
        own_bags = {at - singles: offset for at, offset in offsets if at >= singles}
        groups.append(TableGroup(width, tables, own_singles, own_bags))
    return groups


def feature_order(groups: list[TableGroup]) -> list[int]:
    """Each vector's place in the schema, when the groups' vectors stand side by side."""
    singles = sum(len(group.singles) for group in groups)
    return [at for group in groups for at in (*group.singles, *(singles + b for b in group.bags))]
