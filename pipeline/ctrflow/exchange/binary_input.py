"""Training on split-binary files where they lie. They are checked once, and not copied."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow import progress, storage
from ctrflow.config import Config
from ctrflow.config.etl import RESOURCE_KEYS
from ctrflow.config.schema import ROW_ID, Schema
from ctrflow.data import split_binary
from ctrflow.data.batch import Batch
from ctrflow.data.encoded import CHUNK_ROWS, Dataset, check_ids
from ctrflow.data.layout import InputFile, Inputs, Layout
from ctrflow.data.loader import in_order
from ctrflow.data.model_size import read_table_rows
from ctrflow.data.sources import Source, pin_file
from ctrflow.errors import UserError
from ctrflow.features.fitting import Fitted, fitted_spec, schema_of
from ctrflow.features.profile import PROFILE, Tally, profile

_USABLE_DATA_KEYS = {"train", "label", "dense", "categorical", "downsample"}


def inspect_split_binary(config: Config, patterns: list[str]) -> Inputs:
    """Pin the files, and check their sizes against the config and `model_size.json`."""
    _refuse_other_settings(config, patterns)
    root, data = storage.locate(patterns[0]), config.data
    sizes = pin_file(root / "model_size.json")
    tables = list(read_table_rows(sizes).values())
    if len(tables) != len(data.categorical):
        raise UserError(
            f"{sizes} has {len(tables)} tables, but data.categorical names "
            f"{len(data.categorical)}. Name each cat_N.bin, in order."
        )
    widths = {split_binary.LABELS: (1, "")}
    if data.dense or (root / "train" / split_binary.NUMBERS).is_file():
        widths[split_binary.NUMBERS] = (2 * len(data.dense), "data.dense names each of its columns")
    for index, rows in enumerate(tables):
        advice = f"entry {index + 1} of {sizes} is its largest id (they are matched by position)"
        widths[split_binary.id_file(index)] = (split_binary.id_type(rows).itemsize, advice)
    inputs = {"model_size": [InputFile(sizes, Layout("other"))]}
    for split, folder in split_binary.FOLDERS.items():
        files = [pin_file(root / folder / name) for name in widths]
        if not (rows := files[0].size):
            raise UserError(f"{files[0]} has no rows. Write the data again.")
        for file, (width, advice) in zip(files, widths.values(), strict=True):
            if file.size != rows * width:
                raise UserError(
                    f"{file} has {file.size:,} bytes, but {rows:,} rows of {width} take "
                    f"{rows * width:,}. Check that it is whole, and that {advice}."
                )
        inputs[split] = [InputFile(file, Layout("split_binary")) for file in files]
    return inputs


def adopt_split_binary(config: Config, inputs: Inputs, out: UPath) -> Dataset:
    """Write what the ETL would, but for the encoded rows."""
    rows = read_table_rows(inputs["model_size"][0].source).values()
    tables = dict(zip(config.data.categorical, rows, strict=True))
    spec = fitted_spec(config, Fitted.identity(config, tables))
    with storage.local_draft(out / "transform") as folder:
        spec.save(folder)
    schema, splits, digests, tallies = schema_of(config, spec), {}, {}, {}
    for split in split_binary.FOLDERS:
        files = [file.source for file in inputs[split]]
        tallies[split], digests[split] = _scan(files, schema, split, out)
        splits[split] = tallies[split].split_info(binary_files=files)
    PROFILE.write(out / "profile.json", profile(tallies, {}, bad_rows=0))
    offset = config.data.logit_offset
    return Dataset(features=schema, splits=splits, digests=digests, logit_offset=offset)


def _refuse_other_settings(config: Config, patterns: list[str]) -> None:
    data = config.data
    unusable = [f"data.{key}" for key in data.changed_keys() - _USABLE_DATA_KEYS]
    unusable += [f"etl.{key}" for key in config.etl.changed_keys() - RESOURCE_KEYS]
    unusable += [f"data.label.{key}" for key in data.label.changed_keys() - {"column"}]
    if data.downsample and data.downsample.already_done != ["train"]:
        unusable.append("data.downsample, unless already_done is [train],")
    if unusable or len(patterns) > 1:
        raise UserError(
            "data.train is split-binary data, which is used as it is, so "
            f"{min(unusable, default='a second path')} cannot take effect. Remove it."
        )


def _scan(files: list[Source], schema: Schema, split: str, out: UPath) -> tuple[Tally, str]:
    rows = split_binary.BinarySplit(files, schema, held_out=split != "train")
    origin, hasher, tally = files[0].path.rpartition("/")[0], hashlib.sha256(), Tally()
    with progress.track(f"etl: checking {split}", rows.rows) as advance:
        for part, batch in enumerate(in_order(rows, 4 * CHUNK_ROWS)):
            check_ids(batch, schema, origin)
            is_bad = (batch.labels * (1 - batch.labels) != 0) | ~np.isfinite(batch.dense).all(1)
            for row in np.flatnonzero(is_bad):
                raise UserError(
                    f"{origin}, row {tally.rows + row + 1} has a label other than 0 or 1, or a "
                    "number that is not finite. Write the data again."
                )
            for values in (batch.labels, batch.dense, batch.ids):
                hasher.update(values.tobytes())
            clicks = float(np.count_nonzero(batch.labels))
            tally.add(Tally(len(batch), len(batch), clicks, clicks))
            if batch.row_ids is not None:
                _keep_raw(out / "raw" / split / f"part-{part:06d}.parquet", batch, schema)
            advance(len(batch))
    return tally, hasher.hexdigest()[:16]


def _keep_raw(path: UPath, batch: Batch, schema: Schema) -> None:
    """Under an identity transform, a raw category is its id as text."""
    ids = [pa.array(column).cast(pa.string()) for column in batch.ids.T]
    columns = [batch.labels.astype(np.int8), *batch.dense.T, *ids, batch.row_ids]
    storage.make_folder(path.parent)
    with path.open("wb") as stream:
        names = [schema.label, *schema.dense, *schema.single_valued, ROW_ID]
        pq.write_table(pa.table(columns, names), stream)
