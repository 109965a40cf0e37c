"""Scoring raw rows with an export, without Triton and without torch."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctrflow.config.files import FileOptions
from ctrflow.etl.bulk import BulkColumns, BulkTransform
from ctrflow.etl.profile import ColumnStats
from ctrflow.progress import warn
from ctrflow.readers.frames import read_frame
from ctrflow.readers.layout import ReadSpec
from ctrflow.resources import usable_cores
from ctrflow.serving.repository import Export
from ctrflow.serving.session import Session
from ctrflow.transform.bags import Bags
from ctrflow.transform.inputs import pack
from ctrflow.transform.texts import Array

_BATCH_ROWS = 4096


class Predictor:
    def __init__(self, folder: Path, keep_alive: object = None) -> None:
        """`keep_alive` owns the folder, if that is a temporary download."""
        export = Export.find(folder)
        export.verify()
        self.info = export.read_info()
        self._transform = BulkTransform(export.transform)
        self._session = Session(export.onnx, usable_cores())
        self._keep_alive, self.features = keep_alive, self._transform.spec.features

    def read_spec(self, options: FileOptions) -> ReadSpec:
        spec = self._transform.spec
        return ReadSpec(
            columns=spec.inputs,
            options=options,
            separators=spec.separators,
            time=(spec.time.column, spec.time.format) if spec.time else None,
            limited=frozenset(spec.inputs),
            unneeded=tuple(self.info.training_only_columns),
        )

    def predict(self, frame: Any) -> Array:
        seen = ColumnStats()
        scores = self.score_frame(frame, seen)
        self.warn_of_surprises(seen)
        return scores

    def score_frame(self, frame: Any, seen: ColumnStats) -> Array:
        return self.score(read_frame(frame, self.read_spec(self.info.file_options)), seen)

    def score(self, rows: pa.RecordBatch, seen: ColumnStats) -> Array:
        transform, scores = self._transform, np.empty(len(rows), np.float32)
        raw = BulkColumns(transform, transform.derive(rows))
        values = transform.values(raw)
        for feature in transform.spec.features:
            if feature.table:
                ids = own.ids if isinstance(own := values[feature.name], Bags) else own
                seen.count_ids(feature.name, transform.tables[feature.table], ids)
            else:
                seen.count_numbers(feature.name, raw.numbers(feature.name))
        for start in range(0, len(rows), _BATCH_ROWS):
            span = slice(start, start + _BATCH_ROWS)
            part = {name: own[span] for name, own in values.items()}
            scores[span] = self._session.score(pack(transform.places, part))
        return scores

    def warn_of_surprises(self, seen: ColumnStats) -> None:
        for text in seen.surprises(self.info.missing_rates, self.info.unknown_rates, "validation"):
            warn(text)
