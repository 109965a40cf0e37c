"""The last step of a ranking request: the items' scores in, the best ones' places out."""

from typing import Any

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.respond({own.name(): own for own in request.inputs()}) for request in requests]

    def respond(self, inputs: dict[str, Any]) -> Any:
        """`items` is one of their columns. If it is empty, the model has scored a blank row."""
        top = int(inputs["top"].as_numpy()[0]) if "top" in inputs else None
        if top is not None and top < 0:
            message, code = f"top is {top}. Send 0 or more.", triton.TritonError.INVALID_ARG
            return triton.InferenceResponse([], triton.TritonError(message, code))
        scores = inputs["unranked"].as_numpy()[: None if all(inputs["items"].shape()) else 0, 0]
        places = np.argsort(-scores, kind="stable")[:top]
        return triton.InferenceResponse(
            [
                triton.Tensor("places", places.astype(np.int32)),
                triton.Tensor("scores", scores[places]),
            ]
        )
