"""Runs the ONNX model in Triton's Python backend, for servers without the ONNX Runtime one."""

import json
import os
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        path, options = Path(__file__).parent / "model.onnx", onnxruntime.SessionOptions()
        threads = (
            json.loads(args["model_config"]).get("parameters", {}).get("intra_op_thread_count")
        )
        options.intra_op_num_threads = int(threads["string_value"]) if threads else 0
        # Idle threads that spin would take the cores from the server and the other steps.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self.session = onnxruntime.InferenceSession(
            str(path / path.name if path.is_dir() else path), options, ["CPUExecutionProvider"]
        )
        self.names = [output.name for output in self.session.get_outputs()]

    def execute(self, requests: list[Any]) -> list[Any]:
        """Triton batches only requests whose tensors have the same widths."""
        parts = [{tensor.name(): tensor.as_numpy() for tensor in own.inputs()} for own in requests]
        tensors = {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}
        try:
            scores = self.session.run(None, tensors)
        except Exception as error:  # ONNX Runtime's errors share no other base
            if len(requests) > 1:
                return [self.execute([own])[0] for own in requests]
            return [triton.InferenceResponse([], triton.TritonError(str(error)))]
        ends = accumulate((len(next(iter(own.values()))) for own in parts), initial=0)
        return [
            triton.InferenceResponse(list(map(triton.Tensor, self.names, (s[a:b] for s in scores))))
            for a, b in pairwise(ends)
        ]
