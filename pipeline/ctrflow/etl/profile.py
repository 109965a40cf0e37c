"""The data profile: rows and label rate by split, and missing and unknown rates by column."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ctrflow.arrays import to_bags, to_matrix, to_numpy
from ctrflow.dataset.encoded import LabelStats, SplitInfo
from ctrflow.schema.features import WEIGHT, task_column
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.storage import Format, Json
from ctrflow.transform.ids import MISSING_ID, UNKNOWN_ID
from ctrflow.transform.saved import SavedTransform
from ctrflow.transform.spec import Table
from ctrflow.transform.texts import Array

PROFILE = Format("profile", 1)
ALARMING_RISE = 0.5  # of a missing or an unknown rate
SPELLING_MATTERS = "A category is its text: 7 and 007 differ, as do red and Red."
_MIN_VALUES = 50


@dataclass
class ColumnStats:
    rows: int = 0
    weight: float = 0.0
    label: float = 0.0  # the weighted sum
    label_squares: float = 0.0
    powers: dict[str, Array] = field(default_factory=dict)  # by task; see `_powers`
    values: Counter[str] = field(default_factory=Counter)
    missing: Counter[str] = field(default_factory=Counter)
    unknown: Counter[str] = field(default_factory=Counter)
    histograms: dict[str, Array] = field(default_factory=dict)
    unmatched: Counter[int] = field(default_factory=Counter)  # rows, by the join that lacks them

    def add(self, other: "ColumnStats") -> None:
        self.rows += other.rows
        self.weight += other.weight
        self.label += other.label
        self.label_squares += other.label_squares
        self.powers |= {task: own + self.powers.get(task, 0) for task, own in other.powers.items()}
        self.values.update(other.values)
        self.missing.update(other.missing)
        self.unknown.update(other.unknown)
        for name, counts in other.histograms.items():
            self.histograms[name] = self.histograms.get(name, 0) + counts

    def count_numbers(self, name: str, raw: Array, mask: Array | None = None) -> None:
        self.values[name] += len(raw) if mask is None else _count(mask)
        self.missing[name] += _count(np.isnan(raw), mask)

    def count_ids(self, name: str, table: Table, ids: Array, mask: Array | None = None) -> None:
        self.values[name] += len(ids) if mask is None else _count(mask)
        if table.kind != "identity":
            missing = _count(ids == MISSING_ID, mask)
            self.missing[name] += missing
            if table.rows > UNKNOWN_ID + table.buckets or table.buckets == 1:  # not pure hashing
                self.unknown[name] += _count(ids < UNKNOWN_ID + table.buckets, mask) - missing

    @property
    def label_mean(self) -> float:
        return self.label / self.weight if self.weight else 0.0

    @property
    def label_deviation(self) -> float:
        variance = self.label_squares / self.weight - self.label_mean**2 if self.weight else 0.0
        return math.sqrt(max(variance, 0))

    def split_info(self, **files: Any) -> SplitInfo:
        # Rounded, so that the order of the sums leaves no trace in a model.
        mean, deviation = (float(f"{x:.7g}") for x in (self.label_mean, self.label_deviation))
        labels = {task: _label_stats(own) for task, own in self.powers.items()}
        return SplitInfo(
            rows=self.rows, label_mean=mean, label_deviation=deviation, labels=labels, **files
        )

    def unknown_rates(self) -> dict[str, float]:
        return {name: count / max(self.values[name], 1) for name, count in self.unknown.items()}

    def missing_rates(self) -> dict[str, float]:
        return {name: self.missing[name] / count for name, count in self.values.items() if count}

    def surprises(
        self,
        missing: Mapping[str, float],
        unknown: Mapping[str, float],
        usually: str,
        here: str = "",
    ) -> Iterator[str]:
        """Rates far above the usual ones, which would otherwise just give poor scores."""
        for rates, usual, what, hint in (
            (self.missing_rates(), missing, "missing", "Check the files."),
            (self.unknown_rates(), unknown, "unknown to the model", SPELLING_MATTERS),
        ):
            for name, rate in rates.items():
                before = usual.get(name, 0.0)
                if self.values[name] >= _MIN_VALUES and rate - before > ALARMING_RISE:
                    yield (
                        f"{rate:.0%} of column {name}{here} is {what}, against {before:.0%} in "
                        f"{usually}. {hint}"
                    )


def _count(flags: Array, mask: Array | None = None) -> int:
    return int(np.count_nonzero(flags if mask is None else flags & mask))


def _powers(task: TaskSpec, labels: Mapping[str, Array], weights: Array) -> Array:
    """Weighted sums: of the labels' powers from 0 to 3, of the negative ones, and of all rows."""
    own, used = np.nan_to_num(labels[task.name]), np.asarray(task.loss_weights(labels, weights))
    sums = [(used * own**power).sum() for power in range(4)]
    return np.array([*sums, (used * (own < 0)).sum(), weights.sum()])


def _label_stats(powers: Array) -> LabelStats:
    weight, *sums, negatives, all_rows = powers.tolist()
    mean, second, third = (own / (weight or 1) for own in sums)
    variance = max(second - mean**2, 0)
    skewness = (third - 3 * mean * variance - mean**3) / variance**1.5 if variance else 0
    share = weight / (all_rows or 1)
    numbers = {"share": share, "mean": mean, "deviation": variance**0.5, "skewness": skewness}
    rounded = {key: float(f"{own:.6g}") for key, own in numbers.items()}
    return LabelStats(**rounded, has_negatives=negatives > 0)


def column_stats(
    transform: SavedTransform,
    tasks: Sequence[TaskSpec],
    encoded: pa.RecordBatch,
    raw: Mapping[str, pa.Array],
    mask: Array,
    joined: Mapping[str, Array],
) -> ColumnStats:
    """`joined` has the tables of the vectors that the rows give by number."""
    task, *others = tasks
    labels = to_numpy(encoded[task.name])[mask].astype(np.float64)
    has_weights = WEIGHT in encoded.schema.names
    weights = to_numpy(encoded[WEIGHT])[mask] if has_weights else np.ones(len(labels))
    known = task.known(labels)
    sums = (float((weights * labels**power)[known].sum()) for power in range(3))
    result = ColumnStats(len(labels))
    result.weight, result.label, result.label_squares = sums
    by_task = {task.name: labels}
    by_task |= {o.name: to_numpy(encoded[task_column(o.name)])[mask].astype(float) for o in others}
    for own in others if task.is_binary else tasks:
        result.powers[own.name] = _powers(own, by_task, weights.astype(np.float64))
    for name in transform.spec.vectors:
        firsts = (
            joined[name][to_numpy(raw[name]), 0] if name in joined else to_matrix(raw[name])[:, 0]
        )
        result.count_numbers(name, firsts, mask)
    for dense in transform.spec.dense:
        result.count_numbers(dense.name, to_numpy(raw[dense.name]), mask)
    for feature in transform.spec.sparse:
        column, table = encoded[feature.name], transform.tables[feature.table]
        if feature.separator:
            result.count_ids(feature.name, table, to_bags(column.filter(mask)).ids)
        else:
            result.count_ids(feature.name, table, to_numpy(column), mask)
    return result


def profile(
    stats: dict[str, ColumnStats],
    distinct: dict[str, int],
    bad_rows: int,
    inputs: dict[str, ColumnStats] | None = None,
) -> Json:
    """`inputs` are by day or by input, if they differ from the splits."""

    def describe(split: ColumnStats) -> Json:
        columns: Json = {
            name: {"missing_rate": split.missing[name] / count}
            for name, count in split.values.items()
        }
        for name, rate in split.unknown_rates().items():
            columns[name]["unknown_rate"] = rate
        for name in columns.keys() & split.histograms.keys():
            columns[name]["histogram"] = split.histograms[name].tolist()
        return {"rows": split.rows, "label_rate": split.label_mean, "columns": columns}

    splits = {name: describe(split) for name, split in stats.items()}
    by_input = {name: describe(own) for name, own in (inputs or stats).items()}
    return {"splits": splits, "inputs": by_input, "distinct_values": distinct, "bad_rows": bad_rows}
