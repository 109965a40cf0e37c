"""A split's raw rows beside the scores that evaluation saved for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
from upath import UPath

from ctrflow.arrays import to_numpy
from ctrflow.errors import StageError
from ctrflow.evaluation.breakdown import GroupedAuc, Slices, frequent_values
from ctrflow.evaluation.ranking import Scored
from ctrflow.readers.batch_stream import BatchStream, parquet_batches
from ctrflow.readers.stored_parquet import open_stored
from ctrflow.schema.features import ROW_ID
from ctrflow.schema.tasks.spec import Metrics, TaskSpec


@dataclass(frozen=True)
class HeldOut:
    raw_files: list[UPath]
    scores_file: UPath

    def columns(self) -> list[str]:
        with open_stored(self.raw_files[0]) as parquet:
            return list(parquet.schema_arrow.names)

    def raw(self, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        names = None if columns is None else list(dict.fromkeys([*columns, ROW_ID]))
        return parquet_batches(self.raw_files, names)

    def beside(self, raw: Iterable[pa.RecordBatch]) -> Iterator[tuple[Scored, pa.RecordBatch]]:
        stream = BatchStream(raw)
        for saved in parquet_batches([self.scores_file]):
            rows = stream.take(len(saved))
            if not rows[ROW_ID].equals(saved[ROW_ID]):
                raise StageError("The raw and the scored rows differ. Delete etl/, and run again.")
            weights = to_numpy(saved["weight"]) if "weight" in saved.schema.names else None
            yield Scored.of(to_numpy(saved["label"]), to_numpy(saved["score"]), weights), rows

    def break_down(self, task: TaskSpec, group_by: str | None, slices: list[str]) -> Metrics:
        metrics: Metrics = {}
        if group_by and task.is_binary:
            grouped = GroupedAuc()
            for scored, rows in self.beside(self.raw([group_by])):
                grouped.add(scored, text_of(rows[group_by]))
            metrics |= grouped.finish()
        for name in slices:
            sliced = Slices(task, frequent_values(text_of(rows[name]) for rows in self.raw([name])))
            for scored, rows in self.beside(self.raw([name])):
                sliced.add(scored, text_of(rows[name]))
            metrics.setdefault("slices", {})[name] = sliced.finish()
        return metrics


def text_of(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null("")
