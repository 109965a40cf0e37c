"""Running an export's ONNX model, in memory that follows the items of the lists."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..transform.bags import Bags
from ..transform.inputs import Inputs, as_tensors, take
from ..transform.ranking import REPEATS
from ..transform.texts import Array

_MOST_CELLS = 1 << 18  # of one column's matrix in a call, unless a single row has more


class Session:
    def __init__(self, onnx: Path, cores: int | None = None) -> None:
        import onnxruntime  # the other stages need only the paths

        options = onnxruntime.SessionOptions()
        # Idle threads that spin would take the cores from Arrow's parsing between two calls.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if cores and cores < (os.cpu_count() or 1):  # ONNX Runtime knows nothing of a CPU quota
            options.intra_op_num_threads = cores
        self._session: Any = onnxruntime.InferenceSession(
            onnx / onnx.name if onnx.is_dir() else onnx, options, providers=["CPUExecutionProvider"]
        )
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]
        self._takes_repeats = any(own.name == REPEATS for own in self._session.get_inputs())

    def run(self, tensors: dict[str, Array]) -> Array:
        """[rows, outputs]. The first is `score`."""
        if self._takes_repeats and REPEATS not in tensors:
            rows = len(next(iter(tensors.values())))
            tensors = tensors | {REPEATS: np.zeros((rows, 1), np.int64)}
        return np.hstack(self._session.run(None, tensors))

    def score(self, inputs: Inputs) -> Array:
        """Rows with lists of like length go together, padded, which every release's model takes."""
        lists = [values for values in inputs.values() if isinstance(values, Bags)]
        if all(bags.is_cheap_to_pad and len(bags.ids) <= _MOST_CELLS for bags in lists):
            return self.run(as_tensors(inputs, Bags.padded))
        longest = np.max([bags.lengths for bags in lists], axis=0)
        scores = np.empty((len(longest), len(self.outputs)), np.float32)
        for group in _groups(longest):
            scores[group] = self.run(as_tensors(take(inputs, group), Bags.padded))
        return scores


def _groups(lengths: Array) -> Iterator[Array]:
    """Of rows whose lengths round up to the same power of two."""
    powers = np.ceil(np.log2(lengths)).astype(np.int64)
    for power in np.unique(powers).tolist():
        rows, step = np.flatnonzero(powers == power), max(_MOST_CELLS >> power, 1)
        yield from (rows[start : start + step] for start in range(0, len(rows), step))
