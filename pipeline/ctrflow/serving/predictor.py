"""Scoring raw rows with an export, without Triton and without torch."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ctrflow.arrays import to_numpy
from ctrflow.config.files import FileOptions
from ctrflow.dataset.encoded import to_bags
from ctrflow.etl.bulk import BulkTransform
from ctrflow.etl.profile import ColumnStats
from ctrflow.progress import warn
from ctrflow.readers.frames import read_frame
from ctrflow.readers.layout import ReadSpec
from ctrflow.resources import usable_cores
from ctrflow.serving.repository import Export
from ctrflow.serving.session import Session
from ctrflow.transform.bags import Bags
from ctrflow.transform.request import Encoded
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
        self._keep_alive = keep_alive

    def wanted(self, options: FileOptions) -> ReadSpec:
        spec = self._transform.spec
        return ReadSpec(
            columns=spec.inputs,
            options=options,
            separators={
                sparse.name: sparse.separator for sparse in spec.sparse if sparse.separator
            },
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
        return self.score(read_frame(frame, self.wanted(self.info.file_options)), seen)

    def score(self, rows: pa.RecordBatch, seen: ColumnStats) -> Array:
        spec, scores = self._transform.spec, np.empty(len(rows), np.float32)
        raw = self._transform.derive(rows)
        encoded = pa.record_batch(self._transform.encode(raw))
        for column in spec.dense:
            seen.count_numbers(column.name, to_numpy(raw[column.name]))
        for start in range(0, len(rows), _BATCH_ROWS):
            part = encoded.slice(start, _BATCH_ROWS)
            singles, lists = [], []
            for feature in spec.sparse:
                if feature.separator:
                    bags = to_bags(part[feature.name])
                    lists.append(Bags(ids := bags.ids, bags.lengths))
                else:
                    singles.append(ids := to_numpy(part[feature.name]))
                seen.count_ids(feature.name, self._transform.tables[feature.table], ids)
            dense = [to_numpy(part[column.name]) for column in spec.dense]
            scores[start : start + _BATCH_ROWS] = self._session.score(
                Encoded(dense, singles, lists)
            )
        return scores

    def warn_of_surprises(self, seen: ColumnStats) -> None:
        for text in seen.surprises(self.info.missing_rates, self.info.unknown_rates, "validation"):
            warn(text)
