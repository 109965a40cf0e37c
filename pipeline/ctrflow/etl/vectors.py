"""Fitting the columns of `data.vectors`: their length, and their mean and deviation."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import to_matrix, to_numpy
from ctrflow.config import DataConfig
from ctrflow.errors import UserError
from ctrflow.readers.layout import InputFile, Inputs, ReadSpec
from ctrflow.readers.reader import FileRange, read_range
from ctrflow.transform.kinds.vector import LONGEST_VECTOR, Vector
from ctrflow.transform.texts import Array

_BLOCK_BYTES, _ROWS_TO_SEE = 1 << 20, 100
_SUMMED_CELLS = 1 << 20


def find_lengths(data: DataConfig, inputs: Inputs, logs: ReadSpec) -> dict[str, int]:
    """The most common one among each column's first vectors."""
    lengths = {}
    for name in data.vectors:
        at = next((at for at, join in enumerate(data.joins) if name in join.take), None)
        spec = logs if at is None else ReadSpec.for_join(data, at)
        counts = Counter[int]()
        for found in _lengths(name, inputs["train" if at is None else f"joins.{at}"], spec):
            counts.update(found[found > 0].tolist())
            if counts.total() >= _ROWS_TO_SEE:
                break
        if not counts:
            raise UserError(
                f"column {name} holds no vector in a row that can be read. Check that its files "
                "have rows, and write vectors like [0.1, -2.5] or 0.1|-2.5. Or remove it from "
                "data.vectors."
            )
        lengths[name] = counts.most_common(1)[0][0]
        if lengths[name] > LONGEST_VECTOR:
            raise UserError(
                f"column {name} holds vectors of {lengths[name]:,} numbers, and the limit is "
                f"{LONGEST_VECTOR:,}. Shorten them, for example with a PCA."
            )
    return lengths


def _lengths(name: str, files: list[InputFile], spec: ReadSpec) -> Iterator[Array]:
    """The tasks are left out, so that a wrong one is reported by the pass that knows its line."""
    for file in files:
        for block in read_range(FileRange(file), replace(spec, tasks={}), _BLOCK_BYTES):
            yield to_numpy(pc.list_value_length(block.rows[name]))


@dataclass(frozen=True)
class VectorSums:
    """Of the training rows that have a vector."""

    rows: int
    sums: Array
    squares: Array

    @classmethod
    def of(cls, column: pa.Array, training: Array, joined: Array | None) -> "VectorSums":
        """With `joined`, the column has the numbers of that table's rows."""
        table = to_matrix(column) if joined is None else joined
        chosen = training if joined is None else to_numpy(column)[training]
        distinct, counts = np.unique(chosen, return_counts=True)
        rows, sums, step = 0, np.zeros((2, table.shape[1])), _SUMMED_CELLS // table.shape[1]
        for start in range(0, len(distinct), step):
            block = table[distinct[start : start + step]].astype(np.float64)
            weights = counts[start : start + step] * ~np.isnan(block[:, 0])
            np.nan_to_num(block, copy=False)
            rows += int(weights.sum())
            sums += [weights @ block, weights @ block**2]
        return cls(rows, *sums)


def fit_vector(parts: Iterable[VectorSums]) -> Vector:
    """Rounded to float32, so that the order of the sums leaves no trace."""
    rows, sums, squares = map(sum, zip(*((p.rows, p.sums, p.squares) for p in parts), strict=True))
    mean, squares = np.divide([sums, squares], max(rows, 1))
    variance = float((squares - mean**2).mean())
    deviation = variance**0.5 if variance > 1e-12 * squares.mean() else 1.0
    mean[np.abs(mean) < 1e-7 * deviation] = 0
    return Vector([float(f"{own:.7g}") for own in mean], float(f"{deviation:.6g}"))
