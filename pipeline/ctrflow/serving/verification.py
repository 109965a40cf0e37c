"""Checking an export's files, before anything reads them."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from ..transform.checksums import DamagedFileError, blaming, read_sealed, sha256_of, verify_files
from ..transform.request import RequestTransform
from ..transform.spec import FORMAT, VERSION
from ..transform.texts import Array
from ..transform.verification import verify_transform
from .session import Session

INFO, SAMPLE_REQUEST = "ctrflow.json", "sample_request.json"
INFO_FORMAT, INFO_VERSION = "export", 4
TOLERANCE = 1e-5  # between served and offline scores, unless the model's own rounding needs more
ROLES = ("_transform", "_model", "")  # what follows the ensemble's name in each model's
RANKING_ROLES = ("_top", "_rank")  # the last step and the ensemble that `export.rank` adds
SAMPLE_RANKING = "sample_ranking.json"

# Release 1's exports list no checksums, but all carry the same code. How its SHA-256 begins:
_FIRST_TRANSFORM_CODE = {
    "ctrflow_transform/__init__.py": "488a705119383d60",
    "ctrflow_transform/request.py": "5eb6373b9a66e4b2",
    "ctrflow_transform/saved.py": "2afddac72479b1f0",
    "ctrflow_transform/spec.py": "bb94e69693b0c9d0",
    "ctrflow_transform/texts.py": "107bb3b8dfcbc74b",
    "ctrflow_transform/values.py": "92ab7d33f815c235",
    "ctrflow_transform/vocabulary.py": "a9c2fdc8aaef3f50",
    "model.py": "75ffdb2c46656702",
}
_FIRST_MODEL_CODE = {"model.py": "109bc8d9632df2aa"}


def read_info(path: Any) -> dict[str, Any]:
    return read_sealed(path, f"ctrflow.{INFO_FORMAT}", INFO_VERSION, first_sealed=2)


def tolerance_for(columns: int) -> float:
    """For an export that does not say how much its model rounds. Sums round as a random walk."""
    return TOLERANCE * max(math.sqrt(columns) / 4, 1)


def verify_export(folders: dict[str, Path]) -> None:
    """`folders` are those of one version, by role. Configs lie outside, and may be rewritten."""
    info, transform = read_info(folders[""] / INFO), folders["_transform"] / "transform"
    if not info.get("checksums"):
        _verify_without_checksums(folders, info)
        return
    read_sealed(transform / "transform.json", FORMAT, VERSION, VERSION + 1)  # newer is not damaged
    for role, checksums in info["checksums"].items():
        verify_files(folders[role], checksums)


def _verify_without_checksums(folders: dict[str, Path], info: dict[str, Any]) -> None:
    """Of the ONNX model, only what the sample's scores pass through can be checked."""
    verify_transform(folders["_transform"] / "transform")
    transform = RequestTransform(folders["_transform"] / "transform")
    spec, onnx = transform.spec, folders["_model"] / "model.onnx"
    with blaming(folders[""] / INFO):
        features = info["model"]["features"]
        if features["transform"] != spec.fingerprint or info["inputs"] != spec.inputs:
            raise DamagedFileError(folders[""] / INFO, "is damaged, or of another transform")
        due = np.array(info["sample_scores"], np.float64)
        limit = tolerance_for(len(spec.dense) + len(spec.sparse)) * max(np.abs(due).max(), 1)
        model_code = _FIRST_MODEL_CODE if info["options"]["backend"] == "python" else {}
    for role, code in (("_transform", _FIRST_TRANSFORM_CODE), ("_model", model_code)):
        for name, start in code.items():
            if not sha256_of(folders[role] / name).startswith(start):
                raise DamagedFileError(folders[role] / name)
    with blaming(folders[""] / SAMPLE_REQUEST):
        rows = transform.encode(read_sample(folders[""] / SAMPLE_REQUEST))
    if not onnx.exists():
        raise DamagedFileError(onnx, "is missing")
    try:
        scores = Session(onnx).score(rows)[:, 0]
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base
        raise DamagedFileError(onnx, f"is damaged: {str(error).strip().rstrip('.')}") from None
    if scores.shape != due.shape or not (np.abs(scores - due) <= limit).all():
        problem = f"is damaged, or else {SAMPLE_REQUEST} or {INFO}: the sample's scores differ"
        raise DamagedFileError(onnx, problem)


def read_sample(path: Path) -> dict[str, Array]:
    def values(tensor: dict[str, Any]) -> Array:
        if tensor["datatype"] == "BYTES":
            return np.array([text.encode() for text in tensor["data"]], object)
        if tensor["datatype"] != "FP32":
            raise DamagedFileError(path)
        return np.array(tensor["data"], np.float32)

    tensors = json.loads(path.read_bytes())["inputs"]
    return {tensor["name"]: values(tensor).reshape(tensor["shape"]) for tensor in tensors}
