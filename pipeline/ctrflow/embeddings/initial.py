"""Initial rows, which follow from the seed, the table and the block of rows alone."""

from collections.abc import Iterable

import numpy as np

from ctrflow import keyed
from ctrflow.artifacts.chunks import Shard
from ctrflow.models.spec import ModelSpec

_BLOCK_ROWS = 1 << 16


def initialise(shards: Iterable[Shard], spec: ModelSpec, seed: int) -> None:
    """Uniform in ±1/√rows, by the whole table's rows."""
    shapes, largest = spec.tables, spec.architecture.network_class.tables.largest_first_weight
    for shard in shards:
        table, rows, columns = shard.region.table, shard.region.rows, shard.region.columns
        bound = min(shapes[table].rows ** -0.5, largest)
        for start in range(rows.start - rows.start % _BLOCK_ROWS, rows.stop, _BLOCK_ROWS):
            own = range(max(start, rows.start), min(start + _BLOCK_ROWS, rows.stop))
            random = keyed.generator(seed, "table", table, start)
            block = random.random((own.stop - start, shapes[table].width), np.float32)
            block -= 0.5
            block *= np.float32(2 * bound)
            shard.write("weight", own, block[own.start - start :, columns.start : columns.stop])
