"""Candidates in process, by `rank` or else by `predict`. Arguments: MODEL LOGS ITEMS REQUESTS."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from request_transform import CONTEXT, REQUESTS, as_candidates, read_requests, summary

import ctrflow


def call_of(model: Any, request: dict[str, np.ndarray]) -> Callable[[], object]:
    """Both get a dict of arrays and lists, which is the quickest form for either."""
    rows = {
        name: [cell.decode() for cell in own[:, 0]] if own.dtype == object else own[:, 0]
        for name, own in as_candidates(request).items()
    }
    if not hasattr(model, "rank"):
        return lambda: np.argsort(-model.predict(rows))
    context = {name: rows.pop(name)[0] for name in CONTEXT}
    return lambda: model.rank(context, rows)


def main(folder: str, logs: str, items: str, count: str) -> None:
    model, seconds = ctrflow.load_model(folder), []
    calls = [call_of(model, own) for own in read_requests(logs, int(items), REQUESTS)]
    for number in range(len(calls) + int(count)):
        started = time.perf_counter()
        calls[number % len(calls)]()
        seconds.append(time.perf_counter() - started)
    print(summary(timed := seconds[len(calls) :], sum(timed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
