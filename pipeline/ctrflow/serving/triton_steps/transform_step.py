"""Triton's Python backend runs this: raw columns in, the model's tensors out."""

import struct
import sys
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE))
sys.dont_write_bytecode = True  # Triton reloads a version whose folder changes

from ctrflow_transform.batches import BatchTransform  # noqa: E402
from ctrflow_transform.verification import verify_transform  # noqa: E402


def texts_of(tensor: Any) -> Any:
    """A BYTES tensor has each text after its length."""
    data, length_at, texts, end = bytes(tensor), struct.Struct("<I").unpack_from, [], 0
    size = len(data)
    while end < size:
        start = end + 4
        end = start + length_at(data, end)[0]
        texts.append(data[start:end])
    return np.array(texts, object)


# Triton calls this for each input, in this step's own process. Its own takes four times as long,
# which is more than the whole transform.
triton.deserialize_bytes_tensor = texts_of


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        verify_transform(HERE / "transform")
        self.transform = BatchTransform(HERE)

    def execute(self, requests: list[Any]) -> list[Any]:
        columns = [{raw.name(): raw.as_numpy() for raw in own.inputs()} for own in requests]
        return list(map(response, self.transform(columns)))


def response(answer: Any) -> Any:
    if isinstance(answer, ValueError):
        error = triton.TritonError(str(answer), triton.TritonError.INVALID_ARG)
        return triton.InferenceResponse([], error)
    tensors = [triton.Tensor(f"__{name}__", values) for name, values in answer.items()]
    return triton.InferenceResponse(tensors)
