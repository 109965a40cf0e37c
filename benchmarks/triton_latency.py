"""Runs in Triton's environment. Arguments: ADDRESS MODEL LOGS ROWS REQUESTS CLIENTS.

Each client sends one request after another over gRPC. The requests are serialised beforehand, since
the clients share the server's cores. All rows of a request have one context.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
from request_transform import CONTEXT, REQUESTS, as_candidates, read_requests, summary
from tritonclient.grpc import service_pb2
from tritonclient.utils import serialize_byte_tensor

SECONDS_TO_START = 120


def serialised(model: str, columns: dict[str, np.ndarray]) -> bytes:
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, values in as_candidates(columns).items():
        if model.endswith("_rank"):
            values = (values[:1] if name in CONTEXT else values).ravel()
        is_text = values.dtype == object
        request.inputs.add(name=name, datatype="BYTES" if is_text else "FP32", shape=values.shape)
        data = serialize_byte_tensor(values).item() if is_text else values.tobytes()
        request.raw_input_contents.append(data)
    return bytes(request.SerializeToString())


def main(address: str, model: str, logs: str, rows: str, count: str, clients: str) -> None:
    requests = [serialised(model, own) for own in read_requests(logs, int(rows), REQUESTS)]
    infer = grpc.insecure_channel(address).unary_unary("/inference.GRPCInferenceService/ModelInfer")
    for request in requests:
        infer(request, SECONDS_TO_START, wait_for_ready=True)

    def ask(number: int) -> float:
        started = time.perf_counter()
        infer(requests[number % len(requests)])
        return time.perf_counter() - started

    with ThreadPoolExecutor(int(clients)) as threads:
        started = time.perf_counter()
        seconds = list(threads.map(ask, range(int(count))))
        print(summary(seconds, time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
