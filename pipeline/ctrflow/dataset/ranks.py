"""The processes that share a loader's work, and the form in which they send each other rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from safetensors.numpy import load, save

from ctrflow.schema.batch import Batch
from ctrflow.transform.bags import Bags
from ctrflow.transform.features import Values
from ctrflow.transform.indexed_rows import IndexedRows

_OPTIONAL = "weights", "row_ids", "positions"


class Ranks(Protocol):
    rank: int
    size: int
    shares: int  # of a batch: one for each rank, or one that all ranks get

    def exchange(self, parts: Sequence[bytes]) -> Iterable[bytes]:
        """From a part for each share, to every rank's part for this one's."""


class OneRank:
    rank, size, shares = 0, 1, 1

    def exchange(self, parts: Sequence[bytes]) -> Iterable[bytes]:
        return parts


def to_bytes(batch: Batch) -> bytes:
    """Arrays alone. A pickle would run whatever the network delivers."""
    arrays = {name: own for name in _OPTIONAL if (own := getattr(batch, name)) is not None}
    arrays |= {f"label/{task}": own for task, own in batch.labels.items()}
    for name, values in batch.inputs.items():
        if isinstance(values, Bags):
            arrays |= {f"input/{name}": values.ids, f"offsets/{name}": values.offsets}
        else:
            arrays[f"input/{name}"] = values.indices if isinstance(values, IndexedRows) else values
    return save({name: np.ascontiguousarray(own) for name, own in arrays.items()})


def from_bytes(data: bytes, like: Batch) -> Batch:
    """`like` is of the same split, and has what its rows share."""
    arrays = load(data)

    def values(name: str, kind: Values) -> Values:
        own = arrays[f"input/{name}"]
        if isinstance(kind, Bags):
            return Bags(own, arrays[f"offsets/{name}"])
        return replace(kind, indices=own) if isinstance(kind, IndexedRows) else own

    return Batch(
        like.places,
        {name: values(name, kind) for name, kind in like.inputs.items()},
        {task: arrays[f"label/{task}"] for task in like.labels},
        arrays.get("weights"),
        arrays.get("row_ids"),
        arrays.get("positions"),
    )
