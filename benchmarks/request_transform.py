"""ctrflow's request-time transform on single requests. Arguments: TRANSFORM LOGS ROWS..."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

REQUESTS = 30
CONTEXT = [*(f"I{at}" for at in range(1, 7)), *(f"C{at}" for at in range(1, 14))]  # 19 of 39


def read_requests(logs: str, rows: int, count: int) -> Iterator[dict[str, np.ndarray]]:
    """Of Criteo text, as Triton hands them over."""
    with open(logs, "rb") as stream:
        for _ in range(count):
            lines = [line.rstrip(b"\n").split(b"\t") for line in islice(stream, rows)]
            cells = np.array(lines, object)
            numbers = np.where(cells[:, 1:14] == b"", b"nan", cells[:, 1:14]).astype(np.float32)
            yield {f"I{at + 1}": numbers[:, [at]] for at in range(13)} | {
                f"C{at + 1}": cells[:, [14 + at]] for at in range(26)
            }


def as_candidates(request: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """All rows get the first one's context."""
    return {n: own[:1].repeat(len(own), 0) if n in CONTEXT else own for n, own in request.items()}


def summary(seconds: list[float], elapsed: float) -> str:
    """The median, the 99th percentile, and the requests a second."""
    return json.dumps([*np.percentile(seconds, [50, 99]), len(seconds) / elapsed])


def main(folder: str, logs: str, *sizes: str) -> None:
    from ctrflow.transform.request import RequestTransform

    transform, result = RequestTransform(Path(folder)), {}
    for size in map(int, sizes):
        seconds = []
        for request in read_requests(logs, size, REQUESTS):
            started = time.perf_counter()
            transform(request)
            seconds.append(time.perf_counter() - started)
        result[size] = statistics.median(seconds)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
