"""`evaluation.group_by` and `evaluation.slices` for measured rows.

They belong to the rows. So the first model's pass keeps those columns on disk, and all share them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow.arrays import to_numpy
from ctrflow.config.evaluation import EvaluationConfig
from ctrflow.config.loading import apply_overrides, validate
from ctrflow.errors import UserError
from ctrflow.etl.bulk import Columns
from ctrflow.evaluation.breakdown import text_of
from ctrflow.evaluation.ranking import Scored
from ctrflow.readers.batch_stream import BatchStream, parquet_batches
from ctrflow.storage import Json

_KEYS = {"group_by", "slices"}


@dataclass(frozen=True)
class Breakdown:
    group_by: str | None
    slices: list[str]
    named: frozenset[str]  # the columns that --set names, which the rows must have

    @classmethod
    def of(cls, own: EvaluationConfig | None, overrides: list[str]) -> "Breakdown":
        """`own` is the first model's."""
        raw: Json = {"evaluation": {}}
        apply_overrides(raw, overrides)
        given = validate(EvaluationConfig, raw["evaluation"], "--set evaluation")
        if given.model_fields_set - _KEYS:
            raise UserError("Of evaluation, --set for measure takes only group_by and slices.")
        group_by = own.group_by if own and "group_by" not in raw["evaluation"] else given.group_by
        slices = own.slices if own and "slices" not in raw["evaluation"] else given.slices
        return cls(group_by, slices, frozenset(filter(None, [given.group_by, *given.slices])))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.group_by, *self.slices])))

    def without(self, column: str) -> "Breakdown":
        group_by = None if self.group_by == column else self.group_by
        return Breakdown(group_by, [own for own in self.slices if own != column], self.named)


class KeptColumns:
    """Some columns of the measured rows, as text."""

    def __init__(self, names: list[str], path: Path) -> None:
        self._names, self._path = names, path
        self._writer: pq.ParquetWriter | None = None

    def add(self, columns: Columns) -> None:
        table = pa.table({name: text_of(_with_nulls(columns[name])) for name in self._names})
        self._writer = self._writer or pq.ParquetWriter(self._path, table.schema)
        self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def beside(
        self, blocks: Iterator[Scored], names: list[str]
    ) -> Iterator[tuple[Scored, pa.RecordBatch]]:
        stream = BatchStream(parquet_batches([UPath(self._path)], list(dict.fromkeys(names))))
        return ((rows, stream.take(len(rows.labels))) for rows in blocks)


def _with_nulls(column: pa.Array) -> pa.Array:
    is_number = pa.types.is_floating(column.type)
    return pa.array(to_numpy(column), from_pandas=True) if is_number else column
