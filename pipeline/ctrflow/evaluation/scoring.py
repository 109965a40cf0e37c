"""Scoring a held-out split, with any backend's model."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow.dataset.encoded import Split
from ctrflow.dataset.loader import in_order
from ctrflow.errors import StageError
from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.outcomes import ByTask, scored_by_task
from ctrflow.evaluation.ranking import Scored
from ctrflow.progress import Advance
from ctrflow.readers.batch_stream import BLOCK_ROWS
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import ROW_ID
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json
from ctrflow.transform.texts import Array

Scorer = Callable[[Batch], Array]
Blocks = Iterable[tuple[Batch, Array]]  # rows, and their scores
_BATCH_ROWS = 4096


def scored_blocks(scorer: Scorer, split: Split, advance: Advance | None = None) -> Blocks:
    for block in in_order(split, BLOCK_ROWS):
        starts = range(0, len(block), _BATCH_ROWS)
        scores = np.concatenate([scorer(block.take(slice(at, at + _BATCH_ROWS))) for at in starts])
        if not np.isfinite(scores).all():
            raise StageError("The model's scores are not finite. Lower its learning_rate.")
        if advance:
            advance(len(block))
        yield block, scores


def measure(task: TaskSpec, blocks: Blocks) -> tuple[Metrics, Json]:
    """The metrics, and the points of the plots."""
    measurement = Measurement(task)
    for block, scores in blocks:
        measurement.add(Scored.of(block.labels[task.name], scores, block.weights))
    return measurement.finish()


def saving(
    tasks: Sequence[TaskSpec], blocks: Blocks, path: UPath
) -> Iterator[tuple[Batch, ByTask]]:
    """Passes blocks of [rows, tasks] on, and writes each row's id, labels and scores."""
    with path.open("wb") as stream:
        writer = None
        try:
            for block, scores in blocks:
                by_task, columns = scored_by_task(tasks, block, scores), {ROW_ID: block.row_ids}
                for task, rows in zip(tasks, by_task.values(), strict=True):
                    end = "" if task is tasks[0] else f"_{task.name}"
                    columns |= {f"label{end}": rows.labels, f"score{end}": rows.scores}
                    if block.weights is not None or task.given:
                        columns[f"weight{end}"] = rows.weights
                table = pa.table(columns)
                writer = writer or pq.ParquetWriter(
                    stream, table.schema, use_dictionary=["label"], write_page_checksum=True
                )
                writer.write_table(table)
                yield block, by_task
        finally:
            if writer:
                writer.close()
