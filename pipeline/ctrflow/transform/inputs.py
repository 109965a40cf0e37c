"""The model's inputs: the features' values, packed as each kind says."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from .bags import Bags
from .features import FeatureSpec, Place, Values
from .texts import Array

Places = dict[str, Place]  # by feature
Inputs = dict[str, Values]  # by input


def places_of(features: Iterable[FeatureSpec]) -> Places:
    places, counts = {}, Counter[str]()
    for feature in features:
        places[feature.name] = feature.place(counts[feature.kind])
        counts[feature.kind] += 1
    return places


def pack(places: Places, values: Mapping[str, Values], rows: int | None = None) -> Inputs:
    """From each feature's values. A matrix's column of one value is repeated to `rows`."""
    columns: dict[str, list[Array]] = {}
    whole: Inputs = {}
    for name, place in places.items():
        if not isinstance(own := values[name], np.ndarray) or place.column is None:
            whole[place.input] = own
        else:
            columns.setdefault(place.input, []).append(own)
    return {name: _matrix(own, rows or len(own[0])) for name, own in columns.items()} | whole


def unpack(inputs: Inputs, place: Place) -> Values:
    values = inputs[place.input]
    is_column = isinstance(values, np.ndarray) and place.column is not None
    return np.asarray(values)[:, place.column] if is_column else values


def take(inputs: Inputs, rows: Array | slice) -> Inputs:
    # `take` is the quicker way to pick rows of a matrix.
    return {
        name: own.take(rows, 0)
        if isinstance(own, np.ndarray) and not isinstance(rows, slice)
        else own[rows]
        for name, own in inputs.items()
    }


def as_tensors(inputs: Inputs, matrix_of: Callable[[Bags], Array]) -> dict[str, Array]:
    """As the ONNX model takes them."""
    tensors = {
        name: matrix_of(v) if isinstance(v, Bags) else np.asarray(v) for name, v in inputs.items()
    }
    return {
        name: own.astype(np.int64, copy=False) if own.dtype.kind == "i" else own
        for name, own in tensors.items()
    }


def _matrix(columns: Sequence[Array], rows: int) -> Array:
    # Stacking as rows and transposing once is several times faster than stacking as columns.
    # The spare cells keep the rows from competing for the same places in the CPU's cache.
    stacked = np.empty((len(columns), rows + 16), np.result_type(*columns))[:, :-16]
    for at, column in enumerate(columns):
        stacked[at] = column
    return np.ascontiguousarray(stacked.T)
