"""Runs in Triton's environment. Arguments: ADDRESS MODEL LOGS ROWS REQUESTS.

Sends one request after another over gRPC, and prints the median and 99th percentile in seconds.
"""

import json
import sys
import time
from contextlib import suppress

import numpy as np
from request_transform import read_requests
from tritonclient import grpc

WARM_UP_REQUESTS, DISTINCT_REQUESTS, SECONDS_TO_START = 10, 30, 120


def tensors(request: dict[str, np.ndarray]) -> list[grpc.InferInput]:
    return [
        grpc.InferInput(
            name, list(values.shape), "BYTES" if values.dtype == object else "FP32"
        ).set_data_from_numpy(values)
        for name, values in request.items()
    ]


def main(address: str, model: str, logs: str, rows: str, count: str) -> None:
    requests = list(map(tensors, read_requests(logs, int(rows), DISTINCT_REQUESTS)))
    client, deadline, seconds = (
        grpc.InferenceServerClient(address),
        time.time() + SECONDS_TO_START,
        [],
    )
    while time.time() < deadline:
        with suppress(grpc.InferenceServerException):
            if client.is_model_ready(model):
                break
        time.sleep(0.2)
    for number in range(WARM_UP_REQUESTS + int(count)):
        started = time.perf_counter()
        client.infer(model, requests[number % len(requests)])
        seconds.append(time.perf_counter() - started)
    print(json.dumps(np.percentile(seconds[WARM_UP_REQUESTS:], [50, 99]).tolist()))


if __name__ == "__main__":
    main(*sys.argv[1:])
