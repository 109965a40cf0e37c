"""Runs in Triton's environment: sends the requests of a JSON file, and prints the answers."""

import importlib
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from tritonclient.utils import InferenceServerException

protocol, address, model, path = sys.argv[1:]
api = importlib.import_module(f"tritonclient.{protocol}")


def ask(request):
    inputs = []
    for name, values in request.items():
        is_text = isinstance(values[0], str)
        array = np.array([v.encode() for v in values], object) if is_text else np.float32(values)
        array = array.reshape(len(values), -1)
        inputs.append(api.InferInput(name, list(array.shape), "BYTES" if is_text else "FP32"))
        inputs[-1].set_data_from_numpy(array)
    with api.InferenceServerClient(address) as client:
        about = client.get_model_metadata(
            model, **({"as_json": True} if protocol == "grpc" else {})
        )
        try:
            answer = client.infer(model, inputs)
            scores = {
                o["name"]: answer.as_numpy(o["name"])[:, 0].tolist() for o in about["outputs"]
            }
            return scores if len(scores) > 1 else scores.popitem()[1]
        except InferenceServerException as error:
            return str(error)


with api.InferenceServerClient(address) as client:
    deadline = time.monotonic() + 60
    while not client.is_model_ready(model) and time.monotonic() < deadline:
        time.sleep(0.1)
with open(path) as stream, ThreadPoolExecutor(4) as threads:
    print(json.dumps(list(threads.map(ask, json.load(stream)))))
