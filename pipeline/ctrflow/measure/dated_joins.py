"""Joined columns as of each measured row's own day. An export has only the newest side table."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import pyarrow as pa

from ctrflow.arrays import from_texts, from_values, spread, to_texts, with_dictionary
from ctrflow.config import DataConfig
from ctrflow.config.daily import on_day
from ctrflow.etl.bulk import BulkTransform, Columns, crossed
from ctrflow.etl.side_tables import day_column, read_side_table, with_table_days
from ctrflow.readers.dated_tables import days_with_files, inspect_side_table
from ctrflow.readers.layout import InputFile
from ctrflow.readers.sources import Source
from ctrflow.transform.indexed_rows import IndexedRows
from ctrflow.transform.saved import SideTable
from ctrflow.transform.texts import Texts
from ctrflow.transform.times import Time

_BLOCK_BYTES = 8 << 20


@dataclass
class DatedJoins:
    data: DataConfig  # of the model's run
    transform: BulkTransform
    files: dict[int, list[InputFile]]  # by join
    file_days: dict[Source, str]  # of the measured files that lie where dated logs do
    _loaded: dict[int, tuple[set[str], SideTable]] = field(default_factory=dict)

    @classmethod
    def of(cls, data: DataConfig, transform: BulkTransform, sources: list[Source]) -> "DatedJoins":
        dated = (at for at, join in enumerate(data.joins) if join.is_dated)
        files = {at: inspect_side_table(data, at, None) for at in dated}
        file_days: dict[Source, str] = {}
        for pattern in data.train if data.is_dated and isinstance(data.train, list) else ():
            for day in days_with_files(pattern, data.zone):
                path = on_day(pattern, day).rstrip("/")
                own = (s for s in sources if s.path == path or _is_under(s.path, path))
                file_days |= dict.fromkeys(own, day)
        return cls(data, transform, files, file_days)

    def with_days(self, rows: pa.RecordBatch, source: Source, time: Time | None) -> pa.RecordBatch:
        days = {at: sorted({str(file.day) for file in own}) for at, own in self.files.items()}
        return with_table_days(rows, self.file_days.get(source), days, time)

    def known(self, rows: pa.RecordBatch) -> Columns:
        """For rows from `with_days`. A column that they bring themselves stays."""
        known: Columns = {}
        for at in self.files:
            columns, days = self.transform.derive(rows, known=known), rows[day_column(at)]
            keys = crossed([days, *(columns[key] for key in self.data.joins[at].keys)])
            side = self._table(at, set(days.dictionary.take(days.indices.unique()).to_pylist()))
            matches = side.rows(to_texts(keys.dictionary))
            for name, values in side.columns.items():
                if name in rows.schema.names:
                    continue
                if isinstance(values, Texts):
                    texts = from_texts(values).take(matches).cast(pa.string())
                    known[name] = with_dictionary(keys, texts)
                elif isinstance(values, IndexedRows):
                    known[name] = from_values(values.table[spread(values.indices[matches], keys)])
                else:
                    known[name] = pa.array(spread(values[matches], keys))
        return known

    def _table(self, at: int, days: set[str]) -> SideTable:
        """Only the days of the latest block are in memory."""
        if at not in self._loaded or not days <= self._loaded[at][0]:
            spec = self.transform.spec
            files = [file for file in self.files[at] if file.day in days] or self.files[at][:1]
            side = read_side_table(
                self.data, at, files, _BLOCK_BYTES, spec.vector_lengths, spec.canonical, by_day=True
            )
            self._loaded[at] = days, side
        return self._loaded[at][1]


def _is_under(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")
