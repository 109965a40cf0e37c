"""Reading the tables that the logs are joined to. They are saved whole, with the transform."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import from_plain_text, plain_text, to_matrix, to_numpy, to_texts, whole
from ctrflow.config import DataConfig
from ctrflow.errors import UserError, quoted
from ctrflow.etl.bulk import crossed
from ctrflow.progress import warn
from ctrflow.readers.blocks import refuse_mixed_currencies
from ctrflow.readers.cells import SECONDS
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import read_strictly
from ctrflow.transform.indexed_rows import IndexedRows
from ctrflow.transform.saved import SideTable
from ctrflow.transform.spec import CROSS_SEPARATOR
from ctrflow.transform.texts import Array, Texts
from ctrflow.transform.times import Time
from ctrflow.transform.vocabulary import Vocabulary

_KEY, _FILE = "__key__", "__file__"


def read_side_table(
    data: DataConfig,
    index: int,
    files: list[InputFile],
    size: int,
    lengths: Mapping[str, int],
    canonical: list[str],
    *,
    by_day: bool = False,
) -> SideTable:
    """With `by_day`, each key begins with the day of its file. `lengths` are the vectors'."""
    join, spec, parts = data.joins[index], ReadSpec.for_join(data, index).with_lengths(lengths), []
    spec = replace(spec, canonical=frozenset(canonical))
    vectors: dict[str, _DistinctVectors] = defaultdict(_DistinctVectors)
    currencies: dict[tuple[str, str], InputFile] = {}
    for number, file in enumerate(files):
        blocks = list(read_strictly([file], spec, size))
        for warning in {warning for block in blocks for warning in block.warnings}:
            warn(f"{file.source}: {warning}")
        currencies |= {found: file for block in blocks for found in block.currencies}
        refuse_mixed_currencies(currencies)
        for rows in (block.rows for block in blocks):
            day = [from_plain_text(pa.repeat(str(file.day), len(rows)))] if by_day else []
            columns = {_KEY: plain_text(crossed([*day, *(rows[key] for key in join.keys)]))}
            for name in join.take:
                if (kind := spec.columns[name]) == "vector":
                    columns[name] = pa.array(vectors[name].numbers(to_matrix(rows[name])))
                else:
                    columns[name] = rows[name] if kind == "number" else plain_text(rows[name])
            columns[_FILE] = pa.repeat(number, len(rows))
            parts.append(pa.table(columns).filter(pc.field(_KEY).is_valid()))
    if not sum(map(len, parts)):
        raise UserError(f"{spec.section}: the side table has no rows. Check its path.")
    table = pa.concat_tables(parts).sort_by(_KEY)
    keys = whole(table[_KEY])
    for at in np.flatnonzero(to_numpy(pc.equal(keys[1:], keys[:-1])))[:1] + 1:
        values = keys[at].as_py().split(CROSS_SEPARATOR)[by_day:]
        raise UserError(
            f"{files[table[_FILE][at].as_py()].source}: column {' and '.join(join.keys)} holds "
            f"{' and '.join(map(quoted, values))} more than once, so a join would repeat rows of "
            "the logs. Keep one row for each key."
        )
    return SideTable(
        Vocabulary.of(to_texts(keys)),
        {
            name: vectors[name].indexed(to_numpy(table[name]), lengths[name])
            if name in vectors
            else _with_missing(table[name])
            for name in join.take
        },
    )


class _DistinctVectors:
    """A dated table repeats most of its vectors every day."""

    def __init__(self) -> None:
        self._numbers: dict[bytes, int] = {}

    def numbers(self, vectors: Array) -> Array:
        found = (self._numbers.setdefault(own.tobytes(), len(self._numbers)) for own in vectors)
        return np.fromiter(found, np.int32, len(vectors))

    def indexed(self, numbers: Array, length: int) -> IndexedRows:
        """In the order of the keys that first have them, with the missing one last."""
        used, firsts, places = np.unique(numbers, return_index=True, return_inverse=True)
        order, vectors = np.argsort(firsts), list(self._numbers)
        missing = np.full(length, np.nan, np.float32).tobytes()
        table = np.frombuffer(b"".join([*(vectors[at] for at in used[order]), missing]), np.float32)
        indices = np.append(np.argsort(order)[places], len(used)).astype(np.int32)
        return IndexedRows(table.reshape(-1, length), indices)


def day_column(index: int) -> str:
    return f"__day_{index}__"


def with_table_days(
    rows: pa.RecordBatch, day: str | None, table_days: dict[int, list[str]], time: Time | None
) -> pa.RecordBatch:
    """For each dated join, the day of the newest table that is not later than the row.

    A row has the `day` of its file, or else that of its time in the time zone.
    """
    for index, days in table_days.items():
        starts = np.array(days, "datetime64[s]").astype(np.int64)
        own = (
            np.full(len(rows), np.datetime64(day, "s").astype(np.int64))
            if day
            else to_numpy(rows[SECONDS])
        )
        if not day and time and time.zone:
            own = time.zone.steady(own)
        places = np.searchsorted(starts, own, "right").astype(np.int32)
        rows = rows.append_column(
            day_column(index), pa.DictionaryArray.from_arrays(places, ["none", *days])
        )
    return rows


def _with_missing(column: pa.ChunkedArray) -> Texts | Array:
    if pa.types.is_floating(column.type):
        return np.append(to_numpy(column), np.float32("nan"))
    return to_texts(pa.concat_arrays([*column.fill_null("").chunks, pa.array([""])]))
