"""Every registered model carries a copy of this, as its MLflow loader.

It uses the export's own transform code, so that the model needs no ctrflow where it is served.
"""

import hashlib
import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

_BATCH_ROWS = 4096
_LARGEST_EXACT_FLOAT = 2**53


class Scorer:
    def __init__(self, repository: Path) -> None:
        (onnx,) = repository.glob("*_model/*/model.onnx")
        (code,) = repository.glob("*_transform/*/ctrflow_transform")
        package = _import(code)
        self._scalar_text = importlib.import_module(f"{package}.values").scalar_text
        request = importlib.import_module(f"{package}.request")
        self._transform = request.RequestTransform(code.parent / "transform")
        self._session = onnxruntime.InferenceSession(
            onnx / onnx.name if onnx.is_dir() else onnx, providers=["CPUExecutionProvider"]
        )

    def predict(self, frame: Any, params: object = None) -> Any:
        """One score for each raw row of a pandas frame."""
        kinds, scores = self._transform.spec.inputs, np.empty(len(frame), np.float32)
        for start in range(0, len(frame), _BATCH_ROWS):
            rows = frame.iloc[start : start + _BATCH_ROWS]
            request = {
                name: (self._numbers if kind == "number" else self._texts)(name, rows[name])
                for name, kind in kinds.items()
            }
            (output,) = self._session.run(None, self._transform(request))
            scores[start : start + _BATCH_ROWS] = output[:, 0]
        return scores

    def _numbers(self, name: str, column: Any) -> Any:
        if column.dtype.kind not in "biuf":
            markers = {"", *self._transform.spec.missing}
            column = column.map(lambda cell: None if str(cell).strip() in markers else cell)
        try:
            return column.to_numpy(np.float32, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"column {name} takes numbers: {error}.") from None

    def _texts(self, name: str, column: Any) -> Any:
        cells = zip(column.tolist(), column.isna().tolist(), strict=True)
        texts = [
            b"" if is_missing else self._text(name, cell).encode() for cell, is_missing in cells
        ]
        return np.array(texts, object)

    def _text(self, name: str, cell: object) -> str:
        if isinstance(cell, list | tuple | np.ndarray):
            features = self._transform.spec.sparse
            separator: str | None = next((f.separator for f in features if f.name == name), None)
            items = [self._text(name, item) for item in cell]
            if not separator or any(separator in item for item in items):
                raise ValueError(f"column {name} cannot take the list {items}.")
            return separator.join(items)
        if isinstance(cell, float) and abs(cell) >= _LARGEST_EXACT_FLOAT:
            raise ValueError(f"column {name} holds a float too large to be an id. Send it as text.")
        return cell.decode() if isinstance(cell, bytes) else str(self._scalar_text(cell))


def _import(package: Path) -> str:
    """Under a name of its own, since models of different releases may share a process."""
    name = f"{package.name}_{hashlib.sha256(os.fsencode(package)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, package / "__init__.py")
    assert spec is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return name


def _load_pyfunc(folder: str) -> Scorer:
    return Scorer(Path(folder) / "model_repository")
