"""A fitted NVTabular workflow on single requests. Arguments: WORKFLOW LOGS ROWS...

Prints the median seconds of two ways. One is `Workflow.transform` on a data frame. The other is
what Merlin's Triton backend does: NumPy columns, with the C++ operators where there are any.
"""

import json
import statistics
import sys
import time
import warnings
from collections.abc import Iterator

warnings.simplefilter("ignore")

import nvtabular  # noqa: E402
import pandas as pd  # noqa: E402
from merlin.dag import postorder_iter_nodes  # noqa: E402
from nvtabular import ops  # noqa: E402
from nvtabular_etl import CATEGORICAL, DENSE, TYPES  # noqa: E402

REQUESTS = 30


def median_seconds(transform, requests: Iterator) -> float:
    seconds = []
    for request in requests:
        started = time.perf_counter()
        transform(request)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def compiled(workflow: nvtabular.Workflow):
    nodes = {type(node.op): node for node in postorder_iter_nodes(workflow.output_node)}
    categorify, fill, normalize = (
        nodes[op] for op in (ops.Categorify, ops.FillMissing, ops.Normalize)
    )
    ids, filled = (n.op.inference_initialize(n.input_columns, {}) for n in (categorify, fill))
    columns = fill.input_columns

    def transform(request: dict) -> dict:
        dense = filled.transform(columns, {name: request[name] for name in DENSE})
        dense = nodes[ops.LogOp].op.transform(columns, {n: v.clip(0) for n, v in dense.items()})
        dense = normalize.op.transform(columns, dense)
        return dense | ids.transform(categorify.input_columns, {n: request[n] for n in CATEGORICAL})

    return transform


def read_frames(logs: str, rows: int) -> Iterator[pd.DataFrame]:
    """Each is parsed when it is asked for, so it is in the CPU's cache as a server's request is."""
    options = {"sep": "\t", "names": list(TYPES), "dtype": TYPES, "nrows": rows * REQUESTS}
    return (frame.reset_index(drop=True) for frame in pd.read_csv(logs, chunksize=rows, **options))


def as_arrays(frame: pd.DataFrame) -> dict:
    return {
        name: (own.fillna("") if name in CATEGORICAL else own).to_numpy(copy=True)
        for name, own in frame.items()
    }


def main(folder: str, logs: str, *sizes: str) -> None:
    workflow, result = nvtabular.Workflow.load(folder), {}
    with_cpp = compiled(workflow)
    for size in map(int, sizes):
        result[size] = {
            "workflow": median_seconds(workflow.transform, read_frames(logs, size)),
            "cpp": median_seconds(with_cpp, map(as_arrays, read_frames(logs, size))),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
