"""The sample request that an export carries, in the JSON of Triton's HTTP protocol."""

from collections.abc import Mapping

import numpy as np

from ctrflow.serving.verification import SAMPLE_REQUEST as SAMPLE_REQUEST
from ctrflow.storage import Json
from ctrflow.transform.texts import Array

SAMPLE_ROWS = 8


def as_sample(request: Mapping[str, Array]) -> dict[str, Array]:
    """The first rows. JSON has no NaN, so a missing number becomes 0."""
    first = {name: values[:SAMPLE_ROWS] for name, values in request.items()}
    return {name: v if v.dtype == object else np.nan_to_num(v) for name, v in first.items()}


def as_ranking(request: Mapping[str, Array], context: list[str]) -> dict[str, Array]:
    """The first row's context with all rows' items, as `NAME_rank` takes them."""
    return {name: (own[:1] if name in context else own).ravel() for name, own in request.items()}


def to_json(request: Mapping[str, Array]) -> Json:
    def tensor(name: str, values: Array) -> Json:
        is_text = values.dtype == object
        data = [cell.decode() if is_text else float(str(cell)) for cell in values.reshape(-1)]
        kind = "BYTES" if is_text else "FP32"
        return {"name": name, "datatype": kind, "shape": list(values.shape), "data": data}

    return {"inputs": [tensor(name, values) for name, values in request.items()]}


def columns_of(sample: Json, vectors: Mapping[str, int]) -> dict[str, list[object]]:
    return {
        name: np.reshape(own["data"], own["shape"]).tolist() if name in vectors else own["data"]
        for name, own in ((tensor["name"], tensor) for tensor in sample["inputs"])
    }
