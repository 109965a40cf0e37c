"""The past as of one period, memory-mapped. A request looks its keys up in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from .bags import Bags
from .checksums import read_sealed
from .kinds.counter import COUNT, LABELS, SQUARES, baseline, measure_names, measures, sums_at
from .kinds.history import windows
from .past import Past, key_hashes
from .texts import Array, load_array

SNAPSHOT = "past"  # its folder, in an export's transform
INFO, FORMAT, VERSION = "past.json", "ctrflow.past", 1
TOTALS = "totals"


def series_names(past: Past) -> list[str]:
    """The folders of the counters, and then of the histories."""
    counts = {"counters": len(past.counters), "histories": len(past.histories)}
    return [f"{kind}/{at}" for kind, count in counts.items() for at in range(count)]


@dataclass(frozen=True)
class _Series:
    """Records in the order of their keys. `starts` says where each value of the top bits begins."""

    records: Array
    starts: Array

    @classmethod
    def load(cls, folder: Path) -> "_Series":
        return cls(load_array(folder / "folded.npy"), load_array(folder / "starts.npy"))

    def ranges(self, keys: Array) -> tuple[Array, Array]:
        """Of each key's records, by bisecting a bucket whose size does not grow with the keys."""
        bits = (len(self.starts) - 1).bit_length() - 1
        buckets = np.tile((keys >> np.uint64(64 - bits)).astype(np.int64), 2)
        wanted, is_stop = np.tile(keys, 2), np.arange(2 * len(keys)) >= len(keys)
        low, high, stored = self.starts[buckets], self.starts[buckets + 1], self.records["key"]
        while len(open_ := np.flatnonzero(low < high)):
            middle = (low[open_] + high[open_]) >> 1
            found, due = stored[middle], wanted[open_]
            is_before = (found < due) | (is_stop[open_] & (found == due))
            low[open_[is_before]] = middle[is_before] + 1
            high[open_[~is_before]] = middle[~is_before]
        return low[: len(keys)], low[len(keys) :]

    def counts(self, keys: Array) -> Array:
        starts, stops = self.ranges(keys)
        counts = np.zeros(len(keys), COUNT)
        counts[starts < stops] = self.records.take(starts[starts < stops])
        return counts


class Snapshot:
    def __init__(self, folder: Path, past: Past) -> None:
        self._past, self.period = past, read_sealed(folder / INFO, FORMAT, VERSION, 1)["period"]
        self._series = [_Series.load(folder / name) for name in series_names(past)]
        totals = _Series.load(folder / TOTALS).counts(np.array([LABELS, SQUARES]))
        self._baseline = baseline(*np.split(sums_at(past, totals, self._periods(2)), 2))

    def look_up(self, hashes: Mapping[str, Array]) -> dict[str, Array | Bags]:
        """From the hashes of the key columns: each measure, and each history's item hashes."""
        past, found = self._past, dict[str, Array | Bags]()
        counts = [
            series.counts(key_hashes([hashes[name] for name in key]))
            for key, series in zip(past.counters, self._series, strict=False)
        ]
        if counts:  # all at once, since a small request's time goes into the calls
            joined = np.concatenate(counts)
            values = measures(past, joined, self._periods(len(joined)), self._baseline)
            spans = pairwise(accumulate(map(len, counts), initial=0))
            for key, (start, stop) in zip(past.counters, spans, strict=True):
                found.update(zip(measure_names(key), values[:, start:stop], strict=True))
        of_histories = self._series[len(past.counters) :]
        for (name, history), series in zip(past.histories.items(), of_histories, strict=True):
            ranges = series.ranges(key_hashes([hashes[column] for column in history.by]))
            found[name] = windows(series.records["item"], *ranges)
        return found

    def _periods(self, count: int) -> Array:
        return np.full(count, self.period, np.int64)
