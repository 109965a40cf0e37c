"""Metrics by a raw column's values: for each slice, and AUC within groups."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import to_numpy, to_texts
from ctrflow.evaluation.ranking import Ranking, Scored
from ctrflow.evaluation.sorting import SortedRecords
from ctrflow.evaluation.sums import Sums
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.transform.texts import Array

MOST_SLICES = 30
_MOST_COUNTED = 100_000


def frequent_values(blocks: Iterable[pa.Array]) -> list[str]:
    """The values that get a slice of their own. Rare ones are forgotten while counting."""
    counts = pa.table({"values": pa.array([], pa.string()), "counts": pa.array([], pa.int64())})
    for block in blocks:
        both = pa.concat_tables([counts, pa.Table.from_struct_array(pc.value_counts(block))])
        totals = both.group_by("values").aggregate([("counts", "sum")])
        counts = pa.table([totals["values"], totals["counts_sum"]], counts.column_names)
        counts = counts.sort_by([("counts", "descending"), ("values", "ascending")])[:_MOST_COUNTED]
    values: list[str] = counts["values"][:MOST_SLICES].to_pylist()
    return values


class Slices:
    """One for each of some values, where "" is the missing one, and one for all others."""

    def __init__(self, task: TaskSpec, values: list[str]) -> None:
        self._task, self._values = task, values
        self._sums, self._ranking = Sums(task, len(values) + 1), Ranking()

    def add(self, rows: Scored, column: pa.Array) -> None:
        found = pc.index_in(column, pa.array(self._values, pa.string()))
        slices = to_numpy(found.fill_null(len(self._values)))
        self._sums.add(rows, slices)
        if self._task.is_binary:
            self._ranking.add(rows, slices)

    def finish(self) -> list[Metrics]:
        aucs: dict[int, float] = {}
        for slices, areas, _ in self._ranking.aucs():
            aucs |= zip(slices.tolist(), areas.tolist(), strict=True)
        return [
            {"value": value}
            | ({"auc": aucs.get(at)} if self._task.is_binary else {})
            | self._sums.metrics(at)
            for at, value in enumerate([*self._values, None])
            if self._sums.total("weight", at)
        ]


class GroupedAuc:
    """The mean of each group's AUC, by its rows' weight. A group needs a value and both labels."""

    def __init__(self) -> None:
        self._by_hash = SortedRecords()

    def add(self, rows: Scored, column: pa.Array) -> None:
        self.add_hashed(rows, *group_hashes(column))

    def add_hashed(self, rows: Scored, hashes: Array, has_value: Array) -> None:
        rows = rows.take(has_value)
        fields = {"label": rows.labels > 0, "score": rows.scores, "weight": rows.weights}
        self._by_hash.add(hashes[has_value], **fields)

    def finish(self) -> Metrics:
        groups, weighted, weight = 0, 0.0, 0.0
        for _, areas, weights in self.by_group():
            groups += len(areas)
            weighted, weight = weighted + float(areas @ weights), weight + float(weights.sum())
        return {"grouped_auc": weighted / weight if groups else None, "groups": groups}

    def by_group(self) -> Iterator[tuple[Array, Array, Array]]:
        """Numbers, AUCs and weights. A group's number does not depend on the scores."""
        ranking, last_hash, last_number = Ranking(), None, 0
        for block in self._by_hash.blocks():  # a group's number fits beside a score; its hash not
            hashes = block["key"]
            is_new = np.concatenate([[hashes[0] != last_hash], hashes[1:] != hashes[:-1]])
            numbers = last_number + np.cumsum(is_new)
            ranking.add(Scored(block["label"], block["score"], block["weight"]), numbers)
            last_hash, last_number = hashes[-1], numbers[-1]
        return ranking.aucs()


def group_hashes(column: pa.Array) -> tuple[Array, Array]:
    """Each row's 64-bit hash, and whether it has a value."""
    texts = to_texts(column)
    return texts.hashes(), texts.lengths > 0
