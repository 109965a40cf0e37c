"""Scoring raw rows with an export, without Triton and without torch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctrflow.config.files import FileOptions
from ctrflow.config.outcomes import BLEND, MAIN
from ctrflow.errors import UserError, listed, nearest
from ctrflow.etl.bulk import BulkColumns, BulkTransform, Columns
from ctrflow.etl.profile import ColumnStats
from ctrflow.progress import warn
from ctrflow.readers.frames import read_frame
from ctrflow.readers.layout import ReadSpec
from ctrflow.resources import usable_cores
from ctrflow.serving.ranker import Ranked, Ranker
from ctrflow.serving.repository import Export
from ctrflow.serving.session import Session
from ctrflow.serving.signature import output_names
from ctrflow.transform.bags import Bags
from ctrflow.transform.features import Values
from ctrflow.transform.inputs import pack
from ctrflow.transform.kinds.vector import first_components
from ctrflow.transform.texts import Array

_BATCH_ROWS = 4096


class Predictor:
    def __init__(self, folder: Path, keep_alive: object = None, threads: int | None = None) -> None:
        """`keep_alive` owns the folder, if that is a temporary download.

        One call uses `threads`, by default all cores.
        """
        self.export = export = Export.find(folder)
        export.verify()
        self.info = export.read_info()
        self.transform = BulkTransform(export.transform)
        self._session = Session(export.onnx, threads or usable_cores())
        self.outputs = output_names(
            self.info.model.features, has_blend=bool(self.info.options.blend)
        )
        self._keep_alive, self.features = keep_alive, self.transform.spec.features
        spec, most_items = self.read_spec(self.info.file_options), self.info.options.max_batch_size
        self._ranker = Ranker(export, self._session, spec, most_items)

    def read_spec(self, options: FileOptions) -> ReadSpec:
        spec = self.transform.spec
        return ReadSpec(
            columns=spec.inputs,
            options=options,
            separators=spec.separators,
            lengths=spec.vector_lengths
            | {name: own.length for name, own in spec.sequences.items()},
            time=spec.time,
            limited=frozenset(spec.inputs),
            canonical=frozenset(spec.canonical),
            unneeded=tuple(self.info.training_only_columns),
        )

    def predict(self, frame: Any, task: str | None = None) -> Array:
        output, seen = self._output(task), ColumnStats()
        scores = self.score_frame(frame, seen)
        self.warn_of_surprises(seen)
        return scores[output]

    def rank(self, context: Any, items: Any, top: int | None, task: str | None) -> Ranked:
        output = self._output(task or (BLEND if self.info.options.blend else None))
        return self._ranker.rank(context, items, top, list(self.outputs).index(output))

    def _output(self, task: str | None) -> str:
        main, *others = self.outputs
        if task not in (None, MAIN, *self.outputs):
            hint = nearest(str(task), others) or f" It has {listed([MAIN, *others])}."
            raise UserError(f"The model has no task {task}.{hint}")
        return task if task in others else main

    def score_frame(
        self, frame: Any, seen: ColumnStats, known: Columns | None = None
    ) -> dict[str, Array]:
        """`known` has joined columns, counters and histories as of the rows' own time."""
        return self.score(self.read_frame(frame), seen, known)

    def read_frame(self, frame: Any) -> pa.RecordBatch:
        return read_frame(frame, self.read_spec(self.info.file_options), self.transform.spec.joined)

    def score(
        self, rows: pa.RecordBatch, seen: ColumnStats, known: Columns | None = None
    ) -> dict[str, Array]:
        """By the keys of `outputs`."""
        transform = self.transform
        columns = transform.derive(rows, seen.unmatched, known)
        raw = BulkColumns(transform, columns | (known or transform.look_back(columns)))
        values = transform.values(raw)
        past = set(transform.spec.past_features)
        for feature in (own for own in transform.spec.features if own.name not in past):
            if feature.table:
                ids = own.ids if isinstance(own := values[feature.name], Bags) else own
                seen.count_ids(feature.name, transform.tables[feature.table], np.asarray(ids))
            elif feature.kind == "vector":
                seen.count_numbers(feature.name, first_components(raw.vectors(feature.name)))
            else:
                seen.count_numbers(feature.name, raw.numbers(feature.name))
        return self.score_values(values, len(rows))

    def score_values(self, values: dict[str, Values], rows: int) -> dict[str, Array]:
        """From each feature's encoded values."""
        transform, scores = self.transform, np.empty((len(self.outputs), rows), np.float32)
        for start in range(0, rows, _BATCH_ROWS):
            span = slice(start, start + _BATCH_ROWS)
            part = {name: own[span] for name, own in values.items()}
            scores[:, span] = self._session.score(pack(transform.places, part)).T
        return dict(zip(self.outputs, scores, strict=True))

    def warn_of_surprises(self, seen: ColumnStats) -> None:
        for text in self.surprises(seen):
            warn(text)

    def surprises(self, seen: ColumnStats) -> Iterator[str]:
        yield from seen.surprises(self.info.missing_rates, self.info.unknown_rates, "validation")
        for at, count in (+seen.unmatched).items():
            join = self.transform.spec.joins[at]
            yield (
                f"the model's side table lacks the {listed(join.keys)} of {count:,} row(s), so "
                f"{listed(join.columns)} count as missing there. `ctrflow refresh` renews it."
            )
