"""Initial rows, which follow from the seed, the table and the block of rows alone."""

import numpy as np

from ctrflow.data import keyed
from ctrflow.transform.texts import Array

BLOCK_ROWS = 1 << 16


def initial_block(seed: int, table: str, rows: int, width: int, start: int) -> Array:
    """The block that begins at `start`, uniform in ±1/√rows."""
    shape = (min(BLOCK_ROWS, rows - start), width)
    block = keyed.generator(seed, "table", table, start).random(shape, np.float32)
    return (block * 2 - 1) * np.float32(rows**-0.5)
