"""Metrics on the rows whose user or item is new: those for which a large table has no id."""

from collections.abc import Iterator

from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.ranking import Scored
from ctrflow.evaluation.scoring import Blocks
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.transform.ids import UNKNOWN_ID
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array

_MOST_COLUMNS = 4


class ColdStart:
    def __init__(self, task: TaskSpec, transform: TransformSpec) -> None:
        """For the request's own columns with the largest vocabularies."""
        tables = {own.name: own for own in transform.tables if own.kind == "vocabulary"}
        columns = {
            own.name: table
            for own in transform.sparse
            if own.name in transform.inputs and not own.separator
            if (table := tables.get(own.table)) and table.rows > UNKNOWN_ID + table.buckets
        }
        largest = sorted(columns, key=lambda name: -columns[name].rows)[:_MOST_COLUMNS]
        self._task, self._buckets = task, {name: columns[name].buckets for name in largest}
        self._measured: dict[str, Measurement] = {}

    def passing(self, blocks: Blocks) -> Iterator[tuple[Batch, Array]]:
        for block, scores in blocks:
            rows = Scored.of(block.labels[self._task.name], scores, block.weights)
            for name, buckets in self._buckets.items():
                ids = block.ids[:, block.places[name].column]
                if (is_new := (ids >= UNKNOWN_ID) & (ids < UNKNOWN_ID + buckets)).any():
                    self._measured.setdefault(name, Measurement(self._task)).add(rows.take(is_new))
            yield block, scores

    def finish(self) -> dict[str, Metrics]:
        return {name: own.finish()[0] for name, own in self._measured.items()}
