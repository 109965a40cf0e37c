"""What the past takes from a block of logs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import reduce

import numpy as np
import pyarrow as pa

from ctrflow.arrays import row_hashes, spread, to_numpy
from ctrflow.config import DataConfig
from ctrflow.errors import UserError, quoted
from ctrflow.etl.bulk import hashes_of
from ctrflow.readers.cells import CLICK_SPELLINGS, SECONDS, TARGET
from ctrflow.transform.past import Past, key_hashes
from ctrflow.transform.texts import GOLDEN, Array, mix

UNDATED = 0


@dataclass(frozen=True)
class Rows:
    seconds: Array
    labels: Array
    weights: Array  # how many rows each stands for. With 0 it is not counted
    hashes: dict[str, Array]  # by column
    conditions: dict[str, Array]
    day: int = UNDATED  # the ordinal of its file's day

    @classmethod
    def of(
        cls,
        past: Past,
        columns: Mapping[str, pa.Array],
        data: DataConfig,
        origin: str | None,
        day: str | None = None,
    ) -> "Rows":
        """Without an `origin`, they only ask for their features, and need no label."""
        seconds, histories = to_numpy(columns[SECONDS]), past.histories.values()
        names = {*past.key_columns, *(own.of for own in histories)}
        hashes = {name: hashes_of(columns[name]) for name in names}
        wanted = {own.where for own in histories if own.where}
        if origin is None:
            zeros = np.zeros(len(seconds))
            return cls(seconds, zeros, zeros, hashes, dict.fromkeys(wanted, zeros > 0))
        labels, weights = to_numpy(columns[TARGET]).astype(np.float64), np.ones(len(seconds))
        if data.downsample and origin in data.downsample.already_done:
            weights[labels == 0] /= data.downsample.keep_negatives
        conditions = {
            name: labels > 0 if name == data.label.column else _is_true(name, columns[name])
            for name in wanted
        }
        return cls(seconds, labels, weights, hashes, conditions, day_number(day))

    @classmethod
    def concatenate(cls, parts: list["Rows"]) -> "Rows":
        """Without their conditions and days."""
        arrays = zip(*((own.seconds, own.labels, own.weights) for own in parts), strict=True)
        seconds, labels, weights = map(np.concatenate, arrays)
        hashes = {n: np.concatenate([own.hashes[n] for own in parts]) for n in parts[0].hashes}
        return cls(seconds, labels, weights, hashes, {})

    def keys(self, columns: Iterable[str]) -> Array:
        return key_hashes([self.hashes[name] for name in columns])


def day_number(day: str | None) -> int:
    return date.fromisoformat(day).toordinal() if day else UNDATED


def identities(columns: Mapping[str, pa.Array], inputs: Iterable[str], data: DataConfig) -> Array:
    """A hash of each row's time and of what a request brings, however its file spells the time."""

    def bits(column: pa.Array) -> Array:
        if pa.types.is_dictionary(column.type):
            return hashes_of(column)
        if pa.types.is_fixed_size_list(column.type):
            return row_hashes(column)
        return np.nan_to_num(to_numpy(column), nan=-0.5).astype(np.float64).view(np.uint64)

    others = sorted(set(inputs) - {data.time.column if data.time else ""})
    parts = (bits(columns[name]) for name in (SECONDS, *others))
    return reduce(lambda so_far, own: mix(so_far * GOLDEN ^ own), parts, np.zeros(1, np.uint64))


def _is_true(name: str, column: pa.Array) -> Array:
    if not pa.types.is_dictionary(column.type):
        return to_numpy(column) > 0

    def is_true(text: str) -> bool:
        try:
            return float(CLICK_SPELLINGS.get(text.lower(), text or 0)) > 0
        except ValueError:
            raise UserError(
                f"column {name} holds {quoted(text)}, but a history's `where` takes numbers, or "
                "true and false. Name another column in data.past.histories."
            ) from None

    used = column.dictionary.take(distinct := column.indices.unique())
    flags = np.zeros(len(column.dictionary), bool)
    flags[to_numpy(distinct)] = [is_true(text) for text in used.to_pylist()]
    return spread(flags, column)
