"""The held-out rows as the champion reads them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import from_texts, plain_text, to_numpy
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import UserError, listed
from ctrflow.evaluation.held_out import HeldOut
from ctrflow.readers.batch_stream import BatchStream
from ctrflow.readers.canonical import canonical_values
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import FileRange, inspect_source, read_range
from ctrflow.runs.run import Run
from ctrflow.schema.features import ROW_ID
from ctrflow.transform.spec import ColumnType, TransformSpec
from ctrflow.transform.texts import Texts

if TYPE_CHECKING:
    from ctrflow.serving.predictor import Predictor

_BLOCK_BYTES = 8 << 20


def is_canonical(run: Run) -> bool:
    return bool(TransformSpec.load(run.folder / "etl/transform").canonical)


def rows_for(champion: "Predictor", run: Run, held_out: HeldOut) -> Iterator[pa.RecordBatch]:
    """The raw rows, with any column that only the champion reads, or that it takes as written."""
    inputs, theirs = champion.info.inputs, champion.transform.spec
    ours = ReadSpec.for_training(run.config.data, run.config.kept_columns)
    ours = ours.with_lengths(Dataset.load(run.folder / "etl").features.vectors)
    ours = ours if is_canonical(run) else ours.as_written()
    files = run.plan.inputs.get("valid") or run.plan.inputs["train"]
    names = [name for name in inputs if name not in held_out.columns()]
    if files and files[0].layout.format != "split_binary":
        names += sorted((ours.canonical & inputs.keys()) - {*theirs.canonical, *names})
    elif names:
        raise UserError(f"They lack {listed(names)}.")
    more = BatchStream(_read_again(files, ours, champion, names, held_out))
    spellings = _joined_spellings(champion, held_out.columns())
    for rows in held_out.raw():
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        if names:
            columns |= zip(names, more.take(len(rows)).columns, strict=True)
        for name, (canonical, written) in spellings.items():
            if (own := columns[name]).type == written.type:
                columns[name] = pc.coalesce(written.take(pc.index_in(own, canonical)), own)
        yield pa.record_batch(columns)


def _joined_spellings(
    champion: "Predictor", names: list[str]
) -> dict[str, tuple[pa.Array, pa.Array]]:
    """The values of an earlier transform's side tables: canonical, and as they are stored."""
    spec, spellings = champion.transform.spec, {}
    for side in champion.transform.side_tables:
        for name, values in side.columns.items():
            if isinstance(values, Texts) and name in names and name not in spec.canonical:
                written = from_texts(values).unique().cast(pa.string())
                canonical = canonical_values(
                    written, spec.separators.get(name), is_sequence=name in spec.sequences
                )
                spellings[name] = canonical, written
    return spellings


def _read_again(
    files: list[InputFile],
    ours: ReadSpec,
    champion: "Predictor",
    names: list[str],
    held_out: HeldOut,
) -> Iterator[pa.RecordBatch]:
    """With the ETL's columns too, so that the same rows are bad, and the places agree."""
    theirs = champion.read_spec(ours.options)
    texts: dict[str, ColumnType] = dict.fromkeys(names, "text")
    spec = replace(
        ours,
        columns=texts | ours.columns,
        separators=theirs.lists | ours.separators,
        canonical=ours.canonical.difference(names) | theirs.canonical.intersection(names),
    )
    chosen = (to_numpy(rows[ROW_ID]) for rows in held_out.raw([]))
    places, first = np.empty(0, np.int64), 0
    for file in files:
        file.source.check_unchanged()
        for block in read_range(FileRange(inspect_source(file.source, spec)), spec, _BLOCK_BYTES):
            end = first + len(block.rows)
            while (not len(places) or places[-1] < end) and (ids := next(chosen, None)) is not None:
                places = np.concatenate([places, ids])
            rows, places = block.rows.take(places[places < end] - first), places[places >= end]
            yield pa.record_batch({name: _plain(rows[name]) for name in names})
            first = end


def _plain(column: pa.Array) -> pa.Array:
    return plain_text(column) if pa.types.is_dictionary(column.type) else column
