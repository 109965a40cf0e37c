"""Reading the tables that the logs are joined to. They are saved whole, with the transform."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import plain_text, to_numpy, to_texts, whole
from ctrflow.config import DataConfig
from ctrflow.errors import UserError, quoted
from ctrflow.progress import warn
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import read_strictly
from ctrflow.transform.saved import SideTable
from ctrflow.transform.texts import Array, Texts
from ctrflow.transform.vocabulary import Vocabulary


def read_side_table(data: DataConfig, index: int, files: list[InputFile], size: int) -> SideTable:
    join, spec = data.joins[index], ReadSpec.for_join(data, index)
    blocks = list(read_strictly(files, spec, size))
    for warning in {warning for block in blocks for warning in block.warnings}:
        warn(f"{files[0].source}: {warning}")
    parts = [
        pa.table(
            {
                name: block.rows[name] if kind == "number" else plain_text(block.rows[name])
                for name, kind in spec.columns.items()
            }
        ).filter(pc.field(join.key).is_valid())
        for block in blocks
    ]
    if not sum(map(len, parts)):
        raise UserError(f"{spec.section}: the side table has no rows. Check its path.")
    table = pa.concat_tables(parts).sort_by(join.key)
    keys = whole(table[join.key])
    for key in keys[1:].filter(pc.equal(keys[1:], keys[:-1]))[:1]:
        raise UserError(
            f"{files[0].source}: column {join.key} holds {quoted(key)} more than once, so a join "
            "would repeat rows of the logs. Keep one row for each key."
        )
    return SideTable(
        Vocabulary.of(to_texts(keys)), {name: _with_missing(table[name]) for name in join.take}
    )


def _with_missing(column: pa.ChunkedArray) -> Texts | Array:
    if pa.types.is_floating(column.type):
        return np.append(to_numpy(column), np.float32("nan"))
    return to_texts(pa.concat_arrays([*column.fill_null("").chunks, pa.array([""])]))
