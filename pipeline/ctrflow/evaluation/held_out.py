"""A split's raw rows beside the scores that evaluation saved for them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from upath import UPath

from ctrflow.arrays import from_values, to_numpy
from ctrflow.dataset.joined_vectors import open_vectors, raw_column
from ctrflow.errors import StageError
from ctrflow.evaluation.breakdown import break_down, group_hashes, text_of
from ctrflow.evaluation.comparison import Comparison
from ctrflow.evaluation.outcomes import ByTask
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
        blocks = parquet_batches(self.raw_files, names)
        return map(self._with_vectors, blocks) if columns is None else blocks

    def beside(self, raw: Iterable[pa.RecordBatch]) -> Iterator[tuple[Scored, pa.RecordBatch]]:
        return ((_scored(saved, ""), rows) for saved, rows in self._pairs(raw))

    def scored(self, columns: list[str]) -> Iterator[tuple[Scored, pa.RecordBatch]]:
        return self.beside(self.raw(columns))

    def tasks_beside(
        self, tasks: Sequence[TaskSpec], raw: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[ByTask, pa.RecordBatch]]:
        ends = {task.name: "" if task is tasks[0] else f"_{task.name}" for task in tasks}
        for saved, rows in self._pairs(raw):
            yield {name: _scored(saved, end) for name, end in ends.items()}, rows

    def _pairs(
        self, raw: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        stream = BatchStream(raw)
        for saved in parquet_batches([self.scores_file]):
            rows = stream.take(len(saved))
            if not rows[ROW_ID].equals(saved[ROW_ID]):
                raise StageError("The raw and the scored rows differ. Delete etl/, and run again.")
            yield saved, rows

    def _with_vectors(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Those of a dated side table, which the files hold by number."""
        for name, own in open_vectors(self.raw_files[0].parents[2]).items():
            if raw_column(name) in rows.schema.names:
                vectors = own.table[to_numpy(rows[raw_column(name)])]
                rows = rows.append_column(name, from_values(vectors))
        return rows

    def break_down(self, task: TaskSpec, group_by: str | None, slices: list[str]) -> Metrics:
        return break_down(task, self.scored, group_by, slices)

    def paired_errors(self, task: TaskSpec, rival_scores: UPath, group_by: str | None) -> Metrics:
        """The standard errors of the differences from another model's saved scores."""
        comparison, rival = Comparison(task), replace(self, scores_file=rival_scores)
        pairs = zip(self.scored([group_by] if group_by else []), rival.scored([]), strict=True)
        for (ours, rows), (theirs, _) in pairs:
            groups = group_hashes(text_of(rows[group_by])) if group_by else None
            comparison.add(ours, theirs.scores, groups)
        return {
            key: own for key, own in vars(comparison.finish()).items() if key.endswith("_error")
        }


def _scored(saved: pa.RecordBatch, end: str) -> Scored:
    weights = to_numpy(saved[f"weight{end}"]) if f"weight{end}" in saved.schema.names else None
    return Scored.of(to_numpy(saved[f"label{end}"]), to_numpy(saved[f"score{end}"]), weights)
