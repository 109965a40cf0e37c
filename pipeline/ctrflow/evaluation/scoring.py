"""Scoring a held-out split, with any backend's model."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow.config.data import Task
from ctrflow.config.schema import ROW_ID
from ctrflow.data.batch import Batch
from ctrflow.data.encoded import Split
from ctrflow.data.loader import in_order
from ctrflow.errors import StageError
from ctrflow.evaluation.metrics import Metrics, compute_metrics
from ctrflow.progress import Advance
from ctrflow.transform.texts import Array

Scorer = Callable[[Batch], Array]
_BATCH_ROWS = 4096


def evaluate_split(
    scorer: Scorer, split: Split, task: Task, advance: Advance | None = None
) -> tuple[Metrics, pa.Table]:
    """The metrics, and each row's id, label and score."""
    parts: dict[str, list[Array]] = {ROW_ID: [], "label": [], "score": [], "weight": []}
    for batch in in_order(split, _BATCH_ROWS):
        values = (batch.row_ids, batch.labels, scorer(batch), batch.weights)
        for part, column in zip(parts.values(), values, strict=True):
            if column is not None:
                part.append(column)
        if advance:
            advance(len(batch))
    columns = {name: np.concatenate(part) for name, part in parts.items() if part}
    if not np.isfinite(columns["score"]).all():
        raise StageError("The model's scores are not finite. Lower its learning_rate.")
    metrics = compute_metrics(task, columns["label"], columns["score"], columns.get("weight"))
    return metrics, pa.table(columns)


def write_scores(path: UPath, scores: pa.Table) -> None:
    with path.open("wb") as stream:
        pq.write_table(scores, stream, use_dictionary=["label"])


def first_rows(paths: list[UPath], most: int) -> pa.Table:
    """Up to `most` rows from the start of some Parquet files."""
    parts: list[pa.RecordBatch] = []
    for path in paths:
        with path.open("rb") as stream:
            parts.append(next(pq.ParquetFile(stream).iter_batches(most - sum(map(len, parts)))))
        if sum(map(len, parts)) == most:
            break
    return pa.Table.from_batches(parts)
