"""Scoring a pandas frame with an export. A registered model carries a copy of this module."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..transform.canonical import dense_text, text_of_bytes
from ..transform.checksums import DamagedFileError
from ..transform.kinds.vector import parse_vector
from ..transform.request import RequestTransform
from ..transform.values import currency_of, scalar_text
from .session import Session
from .verification import RANKING_ROLES, ROLES, verify_export

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_BATCH_ROWS = 4096
_LARGEST_EXACT_FLOAT = 2**53


def frame_of_csv(lines: Iterable[str]) -> Any:
    """Of text cells. pandas would pad a short row, and shift the columns under a long one."""
    reader, rows = csv.reader(lines, strict=True), []
    names = [name.removeprefix("\ufeff") for name in next(filter(None, reader), [])]
    names = names[:-1] if names[-1:] == [""] else names
    if len(set(names)) < len(names):
        raise ValueError("its header names a column twice. Keep one of them.")
    for cells in filter(None, reader):
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise ValueError(
                f"line {reader.line_num} has {len(cells)} cells, and the header {len(names)}. "
                "Separate cells by commas, and quote those that hold one."
            )
        rows.append(cells[: len(names)])
    return pd.DataFrame(rows, columns=names, dtype=object)


class FrameScorer:
    def __init__(self, repository: Path) -> None:
        name = min((path.name for path in repository.iterdir() if path.is_dir()), key=len)
        folders = {role: repository / f"{name}{role}" / "1" for role in (*ROLES, *RANKING_ROLES)}
        try:
            verify_export(folders)
        except DamagedFileError as error:
            raise ValueError(
                f"{error} Download the model again, or restore it in MLflow's artifact store."
            ) from None
        self._transform = RequestTransform(folders["_transform"] / "transform")
        self._session = Session(folders["_model"] / "model.onnx")
        self.inputs, self.optional_inputs = self._transform.spec.inputs, self._transform.spec.joined

    def predict(self, frame: Any, params: object = None) -> Any:
        """For each raw row of a pandas frame: its score, or else a frame of all its scores."""
        outputs = self._session.outputs
        scores = np.empty((len(frame), len(outputs)), np.float32)
        readers = {"number": self._numbers, "vector": self._vectors}
        brought = {name: kind for name, kind in self.optional_inputs.items() if name in frame}
        for start in range(0, len(frame), _BATCH_ROWS):
            rows = frame.iloc[start : start + _BATCH_ROWS]
            request = {
                name: readers.get(kind, self._texts)(name, rows[name])
                for name, kind in (self.inputs | brought).items()
            }
            encoded = self._transform.encode(request)
            scores[start : start + _BATCH_ROWS] = self._session.score(encoded)
        return scores[:, 0] if len(outputs) == 1 else pd.DataFrame(scores, frame.index, outputs)

    def _vectors(self, name: str, column: Any) -> Any:
        spec = self._transform.spec
        vectors = np.full((len(column), spec.vector_lengths[name]), np.nan, np.float32)
        for row, cell in enumerate(column.tolist()):
            try:
                if isinstance(cell, list | tuple | np.ndarray):
                    own = np.asarray(cell, np.float32)
                else:
                    text = "" if pd.isna(cell) else self._text(name, cell).strip()
                    own = parse_vector("" if text in spec.missing else text)
            except (TypeError, ValueError):
                raise ValueError(
                    f"column {name} takes lists of numbers, not {cell!r:.60}."
                ) from None
            if own.size and own.shape != vectors.shape[1:]:
                raise ValueError(f"column {name} takes {vectors.shape[1]} numbers, not {own.size}.")
            vectors[row, : own.size] = own
        return vectors

    def _numbers(self, name: str, column: Any) -> Any:
        if column.dtype.kind not in "biuf":
            markers = {"", *self._transform.spec.missing}
            texts = {str(cell).strip() for cell in column.dropna()} - markers
            if len(signs := set(filter(None, map(currency_of, texts)))) > 1:
                raise ValueError(f"column {name} holds {' and '.join(sorted(signs))}. Convert it.")
            numbers = {text: dense_text(text) or text for text in texts}
            column = column.astype(object).map(lambda cell: numbers.get(str(cell).strip()))
        try:
            return column.to_numpy(np.float32, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"column {name} takes numbers: {error}.") from None

    def _texts(self, name: str, column: Any) -> Any:
        is_single = column.dtype.kind == "f" and column.dtype.itemsize == 4
        values = (
            list(column.to_numpy(np.float32, na_value=np.nan)) if is_single else column.tolist()
        )
        cells = zip(values, column.isna().tolist(), strict=True)
        texts = [
            b"" if is_missing else self._text(name, cell).encode() for cell, is_missing in cells
        ]
        return np.array(texts, object)

    def _text(self, name: str, cell: object) -> str:
        if isinstance(cell, list | tuple | np.ndarray):
            separator = self._transform.spec.separators.get(name)
            items = [self._text(name, item) for item in cell]
            if not separator or any(separator in item for item in items):
                raise ValueError(f"column {name} cannot take the list {items}.")
            return separator.join(items)
        if name in self._transform.spec.canonical:
            if isinstance(cell, bytes):
                return text_of_bytes(cell)
            if isinstance(cell, np.float32):  # by its own shortest digits: 0.1, not 0.10000000149
                cell = float(str(cell))
        if isinstance(cell, float) and abs(cell) >= _LARGEST_EXACT_FLOAT:
            raise ValueError(f"column {name} holds a float too large to be an id. Send it as text.")
        return cell.decode() if isinstance(cell, bytes) else scalar_text(cell)
