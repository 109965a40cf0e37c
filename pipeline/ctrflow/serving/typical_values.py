"""The values of each raw column that an export carries, for `predict --explain` to compare with."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ctrflow import progress, storage
from ctrflow.serving import sample
from ctrflow.serving.predictor import Predictor
from ctrflow.serving.repository import Export
from ctrflow.serving.verification import SAMPLE_REQUEST
from ctrflow.transform.spec import ColumnType

_FILE = "typical_values.json"  # the export's format version covers it
_VALUES, _SAMPLED_ROWS, _READ_ROWS = 32, 4096, 2_000_000


def write_typical_values(
    export: Export, inputs: Mapping[str, ColumnType], raw: Iterable[pa.RecordBatch], rows: int
) -> None:
    """From the `rows` raw validation rows."""
    rows, random = min(rows, _READ_ROWS), np.random.default_rng(0)
    chosen = np.sort(random.choice(rows, min(rows, _SAMPLED_ROWS), replace=False))
    parts, first = [], 0
    for block in raw:
        inside = chosen[(chosen >= first) & (chosen < first + len(block))]
        parts.append(block.select(list(inputs)).take(inside - first))
        if (first := first + len(block)) >= rows:
            break
    table = pa.Table.from_batches(parts)
    columns = {name: _typical(table[name], kind) for name, kind in inputs.items()}
    storage.write_json(export.folder() / _FILE, {"columns": columns})


def read_typical_values(predictor: Predictor) -> pa.RecordBatch:
    """Each column stands alone, so a row of them means nothing."""
    folder = predictor.export.folder()
    if (folder / _FILE).is_file():
        return predictor.read_frame(storage.read_json(folder / _FILE)["columns"])
    request = json.loads((folder / SAMPLE_REQUEST).read_bytes())
    columns = sample.columns_of(request, predictor.transform.spec.vector_lengths)
    rows = predictor.read_frame({name: columns[name] for name in predictor.info.inputs})
    progress.warn(
        f"this export is older than --explain, so the {len(rows)} rows of its sample request stand "
        "for typical values, and the effects are rough. A newly exported model has better ones."
    )
    return rows


def _typical(column: pa.ChunkedArray, kind: ColumnType) -> list[Any]:
    """Evenly spaced in sorted order: quantiles of numbers, and categories by their shares."""
    places = (2 * np.arange(_VALUES) + 1) * len(column) // (2 * _VALUES)
    if kind == "vector":
        vectors = column.take(places).to_pylist()
        return [own if own and np.isfinite(np.array(own, float)).all() else None for own in vectors]
    if kind == "number":
        numbers = np.sort(column.to_numpy())[places]
        return [float(own) if np.isfinite(own) else None for own in numbers]
    counts = Counter(texts := column.cast(pa.string()).fill_null("").to_pylist())
    texts.sort(key=lambda text: (-counts[text], text))
    return [texts[at] for at in places]
