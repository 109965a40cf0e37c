"""Runs the ONNX model in Triton's Python backend, for servers without the ONNX Runtime one."""

import os
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        path = Path(__file__).parent / "model.onnx"
        self.session = onnxruntime.InferenceSession(
            str(path / path.name if path.is_dir() else path), providers=["CPUExecutionProvider"]
        )
        self.names = [output.name for output in self.session.get_outputs()]

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.respond(request) for request in requests]

    def respond(self, request: Any) -> Any:
        tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        try:
            scores = self.session.run(None, tensors)
        except Exception as error:  # ONNX Runtime's errors share no other base
            return triton.InferenceResponse([], triton.TritonError(str(error)))
        return triton.InferenceResponse(list(map(triton.Tensor, self.names, scores)))
