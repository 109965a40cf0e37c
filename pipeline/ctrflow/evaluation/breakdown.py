"""Metrics by a raw column's values: for each slice, and within groups."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import to_numpy, to_texts
from ctrflow.evaluation.lists import list_metrics
from ctrflow.evaluation.ranking import Ranking, Scored
from ctrflow.evaluation.sorting import SortedRecords
from ctrflow.evaluation.sums import Sums
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.transform.texts import Array

MOST_SLICES = 30
_MOST_COUNTED = 100_000
_SLICE_BITS = (MOST_SLICES + 1).bit_length()

# For the names of some columns: blocks of rows, each with those columns' values.
Beside = Callable[[list[str]], Iterable[tuple[Scored, pa.RecordBatch]]]


def break_down(task: TaskSpec, beside: Beside, group_by: str | None, slices: list[str]) -> Metrics:
    """A pass a column, so that memory does not grow with their number."""
    metrics: Metrics = {}
    groups = [group_by] if group_by and task.is_binary else []
    if groups:
        grouped = GroupedAuc()
        for scored, rows in beside(groups):
            grouped.add(scored, text_of(rows[group_by]))
        metrics |= grouped.finish()
    for name in slices:
        sliced = Slices(task, frequent_values(text_of(rows[name]) for _, rows in beside([name])))
        for scored, rows in beside([name, *groups]):
            sliced.add(scored, *(text_of(rows[own]) for own in (name, *groups)))
        metrics.setdefault("slices", {})[name] = sliced.finish()
    return metrics


def text_of(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null("")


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
        self._grouped: GroupedAuc | None = None

    def add(self, rows: Scored, column: pa.Array, groups: pa.Array | None = None) -> None:
        found = pc.index_in(column, pa.array(self._values, pa.string()))
        slices = to_numpy(found.fill_null(len(self._values)))
        self.add_numbered(rows, slices, None if groups is None else group_hashes(groups))

    def add_numbered(self, rows: Scored, slices: Array, groups: tuple[Array, Array] | None) -> None:
        """`slices` has each row's place among the values, and `groups` is from `group_hashes`."""
        self._sums.add(rows, slices)
        if self._task.is_binary:
            self._ranking.add(rows, slices)
        if self._task.is_binary and groups:
            self._grouped = self._grouped or GroupedAuc()
            keys = slices.astype(np.uint64) << np.uint64(64 - _SLICE_BITS)
            self._grouped.add_hashed(rows, keys | groups[0] >> np.uint64(_SLICE_BITS), groups[1])

    def finish(self) -> list[Metrics]:
        aucs: dict[int, float] = {}
        for slices, areas, _ in self._ranking.aucs():
            aucs |= zip(slices.tolist(), areas.tolist(), strict=True)
        grouped = self._grouped.by_slice() if self._grouped else []
        return [
            {"value": value}
            | ({"auc": aucs.get(at)} if self._task.is_binary else {})
            | (grouped[at] if grouped else {})
            | self._sums.metrics(at)
            for at, value in enumerate([*self._values, None])
            if self._sums.total("weight", at)
        ]


class GroupedAuc:
    """The mean of each group's AUC, by its rows' weight. A group needs a value and both labels.

    NDCG and MRR come with it, since they need the same order.
    """

    def __init__(self) -> None:
        self._by_hash = SortedRecords()

    def add(self, rows: Scored, column: pa.Array) -> None:
        self.add_hashed(rows, *group_hashes(column))

    def add_hashed(self, rows: Scored, hashes: Array, has_value: Array) -> None:
        rows = rows.take(has_value)
        fields = {"label": rows.labels > 0, "score": rows.scores, "weight": rows.weights}
        self._by_hash.add(hashes[has_value], **fields)

    def finish(self) -> Metrics:
        ranking, _ = self.ranked()
        return _mean_aucs(ranking, np.array([np.inf]))[0] | list_metrics(ranking)

    def by_slice(self) -> list[Metrics]:
        """For hashes whose first bits are a slice's number."""
        return _mean_aucs(*self.ranked())

    def ranked(self) -> tuple[Ranking, Array]:
        """The rows within their groups, and the number of each slice's last group.

        A group's number does not depend on the scores.
        """
        ranking, last_hash, counts = Ranking(), None, np.zeros(1 << _SLICE_BITS, np.int64)
        for block in self._by_hash.blocks():  # a group's number fits beside a score; its hash not
            hashes = block["key"]
            is_new = np.concatenate([[hashes[0] != last_hash], hashes[1:] != hashes[:-1]])
            numbers = counts.sum() + np.cumsum(is_new)
            ranking.add(Scored(block["label"], block["score"], block["weight"]), numbers)
            slices = (hashes[is_new] >> np.uint64(64 - _SLICE_BITS)).astype(np.int64)
            last_hash, counts = hashes[-1], counts + np.bincount(slices, minlength=len(counts))
        return ranking, np.cumsum(counts)


def _mean_aucs(ranking: Ranking, last_groups: Array) -> list[Metrics]:
    sums = np.zeros((6, len(last_groups)))
    for numbers, areas, weights in ranking.aucs():
        parts = np.searchsorted(last_groups, numbers.astype(np.int64))
        terms = None, weights, weights * areas, *(weights**2 * areas**power for power in range(3))
        sums += [np.bincount(parts, own, len(last_groups)) for own in terms]
    return [_mean_auc(*own) for own in sums.T.tolist()]


def _mean_auc(groups: float, weight: float, weighted: float, *moments: float) -> Metrics:
    """With its standard error, which takes the groups as independent."""
    mean = error = None
    if groups:
        mean = weighted / weight
        spread = max(moments[2] - 2 * mean * moments[1] + mean**2 * moments[0], 0)
        error = (spread * groups / (groups - 1)) ** 0.5 / weight if groups > 1 else None
    return {"grouped_auc": mean, "grouped_auc_error": error, "groups": int(groups)}


def group_hashes(column: pa.Array) -> tuple[Array, Array]:
    """Each row's 64-bit hash, and whether it has a value."""
    texts = to_texts(column)
    return texts.hashes(), texts.lengths > 0
