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
        inputs.append(api.InferInput(name, [len(values), 1], "BYTES" if is_text else "FP32"))
        inputs[-1].set_data_from_numpy(array[:, None])
    with api.InferenceServerClient(address) as client:
        output = client.get_model_metadata(model)
        name = output["outputs"][0]["name"] if protocol == "http" else output.outputs[0].name
        try:
            return client.infer(model, inputs).as_numpy(name)[:, 0].tolist()
        except InferenceServerException as error:
            return str(error)


with api.InferenceServerClient(address) as client:
    deadline = time.monotonic() + 60
    while not client.is_model_ready(model) and time.monotonic() < deadline:
        time.sleep(0.1)
with open(path) as stream, ThreadPoolExecutor(4) as threads:
    print(json.dumps(list(threads.map(ask, json.load(stream)))))
