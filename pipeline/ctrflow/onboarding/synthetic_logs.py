"""Criteo-shaped logs with skewed ids, missing values and a planted signal.

The signal is the same for every seed, so files of different seeds can train and test one model.
"""

from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import csv

from ctrflow import keyed
from ctrflow.transform.texts import Array

LABEL = "label"
DENSE = [f"I{number}" for number in range(1, 14)]
CATEGORICAL = [f"C{number}" for number in range(1, 27)]
COLUMNS = [LABEL, *DENSE, *CATEGORICAL]
# Those of Criteo's Kaggle set.
CARDINALITIES = (
    1460, 583, 10131227, 2202608, 305, 24, 12517, 633, 3, 93145, 5683, 8351593, 3194,
    27, 14992, 5461306, 10, 5652, 2173, 4, 7046547, 18, 15, 286181, 105, 142572,
)  # fmt: skip

_ROWS_PER_STEP = 1 << 16
_SKEW = 1.1  # the exponent of the ids' power law
_WORLD = 0
_BASE_LOGIT = -1.5
_CATEGORY_EFFECTS = {"C1": 0.5, "C2": 0.5, "C5": 0.6, "C6": 0.6, "C14": 0.5, "C22": 0.4, "C25": 0.5}
_DENSE_EFFECTS = {"I1": 0.5, "I3": -0.4, "I6": 0.3}
_INTERACTION, _INTERACTION_EFFECT = ("C17", "C23"), 0.7
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def write_logs(
    stream: IO[bytes], rows: int, seed: int, split: str
) -> Iterator[tuple[Array, Array]]:
    """Write tab-separated rows, and yield each step's labels and true click probabilities."""
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for start in range(0, rows, _ROWS_PER_STEP):
        random = keyed.generator(seed, "synthetic", split, start)
        table, probabilities = _draw(random, min(_ROWS_PER_STEP, rows - start))
        buffer = pa.BufferOutputStream()
        csv.write_csv(table, buffer, options)
        stream.write(buffer.getvalue())
        yield table[LABEL].to_numpy(), probabilities.astype(np.float32)


def _draw(random: np.random.Generator, rows: int) -> tuple[pa.Table, Array]:
    columns, logits, factors = {}, np.full(rows, _BASE_LOGIT), np.ones(rows)
    for index, name in enumerate(DENSE):
        centre = 1 + index % 5
        counts = np.floor(np.exp(random.normal(centre, 1.2, rows))).astype(np.int64)
        missing = random.random(rows) < (0.0, 0.05, 0.2, 0.4)[index % 4]
        counts -= 2 * (name == "I2")  # as in the real logs, one column goes below zero
        columns[name] = pa.array(counts, mask=missing)
        if effect := _DENSE_EFFECTS.get(name):
            logits += effect * (np.log1p(np.where(missing, 0, counts)) - centre)
    for index, (name, size) in enumerate(zip(CATEGORICAL, CARDINALITIES, strict=True)):
        ranks = _power_law(random, rows, size)
        missing = random.random(rows) < (0.0, 0.0, 0.03, 0.0, 0.0, 0.12, 0.0, 0.4)[index % 8]
        columns[name] = _hex_ids(ranks, missing, name)
        if name in _CATEGORY_EFFECTS or name in _INTERACTION:
            effects = np.where(missing, 0, keyed.uniform(ranks, _WORLD, name) - 0.5) * 12**0.5
            logits += _CATEGORY_EFFECTS.get(name, 0) * effects
            factors *= effects if name in _INTERACTION else 1
    probabilities = 1 / (1 + np.exp(-logits - _INTERACTION_EFFECT * factors))
    labels = (random.random(rows) < probabilities).astype(np.int8)
    return pa.table({LABEL: labels, **columns}), probabilities


def _power_law(random: np.random.Generator, rows: int, size: int) -> Array:
    tail = (size + 1) ** (1 - _SKEW)
    ranks: Array = (1 - random.random(rows) * (1 - tail)) ** (1 / (1 - _SKEW))
    return ranks.astype(np.int64).clip(max=size)


def _hex_ids(ranks: Array, missing: Array, column: str) -> pa.Array:
    # An odd multiplier permutes 32-bit numbers, so ids look hashed and stay distinct.
    ids = ranks.astype(np.uint32) * np.uint32(0x9E3779B1) + np.uint32(keyed.key(0, column) >> 32)
    digits = _HEX[(ids[:, None] >> np.arange(28, -1, -4, dtype=np.uint32)) & 15]
    valid = pa.py_buffer(np.packbits(~missing, bitorder="little"))
    fixed = pa.Array.from_buffers(pa.binary(8), len(ids), [valid, pa.py_buffer(digits)])
    return fixed.cast(pa.string())
