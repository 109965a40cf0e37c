"""Scoring raw files of any size into a file of scores."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv
from upath import UPath

from ctrflow import progress, storage
from ctrflow.config.files import FileOptions
from ctrflow.errors import UserError
from ctrflow.etl.profile import ColumnStats
from ctrflow.readers.absent_columns import check_absent
from ctrflow.readers.batch_stream import BatchStream
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import inspect_files, inspect_source, read_strictly
from ctrflow.resources import usable_cores
from ctrflow.serving.carried import read_carried
from ctrflow.serving.effects import Explainer
from ctrflow.serving.predictor import Predictor
from ctrflow.transform.texts import Array

_BLOCK_BYTES = 8 << 20
_EXPLAINED_BYTES = 256 << 10  # since each block is scored hundreds of times
_Scored = tuple[list[Array], ColumnStats]  # a block's scores, by output


def score_files(
    predictor: Predictor,
    data: str,
    output: UPath,
    options: FileOptions,
    keep: list[str],
    explainer: Explainer | None = None,
) -> int:
    """Write each row's scores, in input order, and return the count. On an error, write nothing."""
    if output.suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"-o {output}: end the name with .csv or .parquet.")
    files, spec = _inspect(predictor, storage.absolute(data), options)
    check_absent(files, spec, is_training=False)
    if any(_same_file(file.source.path, output) for file in files):
        raise UserError(f"-o {output} is one of the inputs. Choose another name.")
    rows, seen, schema, carried = 0, ColumnStats(), pa.schema([]), None
    if keep:
        schema, kept = read_carried(files, keep, spec)
        for field in schema if output.suffix.lower() == ".csv" else ():
            if pa.types.is_nested(field.type) or "binary" in str(field.type):
                raise UserError(
                    f"--keep {field.name}: CSV cannot hold {field.type}. Use -o FILE.parquet."
                )
        carried = BatchStream(kept)
    for name in (*predictor.outputs.values(), *(explainer.names if explainer else ())):
        schema = schema.append(pa.field(f"__{name}__" if name in keep else name, pa.float32()))

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        blocks = _blocks(predictor, files, spec, _EXPLAINED_BYTES if explainer else _BLOCK_BYTES)
        for scores, stats in _scored(predictor, blocks, explainer):
            seen.add(stats)
            rows += len(scores[0])
            columns = carried.take(len(scores[0])).columns if carried else []
            yield pa.record_batch([*columns, *scores], schema)

    with storage.replacing(output) as stream:
        _write(stream, output.suffix.lower(), schema, batches())
    predictor.warn_of_surprises(seen)
    return rows


def _blocks(
    predictor: Predictor, files: list[InputFile], spec: ReadSpec, size: int
) -> Iterator[pa.RecordBatch]:
    rows, warnings = 0, set[str]()
    with progress.track("predict", sum(file.source.size for file in files)) as advance:
        for file in files:
            own = spec.with_those_of(file.layout.header, predictor.transform.spec.joined)
            inspected, done = file if own == spec else inspect_source(file.source, own), 0
            for block in read_strictly([inspected], own, size):
                for warning in block.warnings - warnings:
                    progress.warn(f"{file.source}: {warning}")
                warnings |= block.warnings
                if len(block.rows):
                    yield block.rows
                rows, before = rows + len(block.rows), done
                done = int(block.share_read * file.source.size)
                advance(done - before, f"{rows:,} rows")
            advance(file.source.size - done, f"{rows:,} rows")


def _scored(
    predictor: Predictor, blocks: Iterator[pa.RecordBatch], explainer: Explainer | None
) -> Iterator[_Scored]:
    """In order. Each core scores a block, and only one more is read ahead."""

    def score(rows: pa.RecordBatch) -> _Scored:
        scores = list(predictor.score(rows, seen := ColumnStats()).values())
        return scores + (explainer.effects(rows) if explainer else []), seen

    cores, pending = usable_cores(), deque[Future[_Scored]]()
    with ThreadPoolExecutor(cores, thread_name_prefix="ctrflow-predict") as threads:
        for rows in blocks:
            pending.append(threads.submit(score, rows))
            if len(pending) > cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _inspect(
    predictor: Predictor, data: str, options: FileOptions
) -> tuple[list[InputFile], ReadSpec]:
    """Read the files as the training files were read, or else as they are detected."""
    spec = predictor.read_spec(options)
    zone = spec.time.zone.name if spec.time and spec.time.zone else "UTC"
    try:
        return inspect_files([data], spec, "DATA", zone), spec
    except UserError:
        if options != predictor.info.file_options or not (options.separator or options.skip_lines):
            raise
    spec = predictor.read_spec(FileOptions(columns=options.columns, missing=options.missing))
    return inspect_files([data], spec, "DATA", zone), spec


def _same_file(path: str, output: UPath) -> bool:
    if storage.is_local(output) and output.exists() and "://" not in path:
        return os.path.samefile(path, output.path)
    return path == str(output)


def _write(
    stream: IO[bytes], suffix: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> None:
    if suffix == ".csv":
        stream.write(",".join(map(_csv_name, schema.names)).encode() + b"\n")
        writer = csv.CSVWriter(stream, schema, write_options=csv.WriteOptions(include_header=False))
    else:
        repeating = [field.name for field in schema if field.type != pa.float32()]
        writer = pq.ParquetWriter(stream, schema, use_dictionary=repeating)
    with writer:
        for batch in batches:
            writer.write_batch(batch)


def _csv_name(name: str) -> str:
    """Arrow would put every name in quotes."""
    return '"' + name.replace('"', '""') + '"' if set(name) & set(',"\r\n') else name
