"""Writing what the ETL would, for rows that are encoded already and stay where they are."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow import progress, storage
from ctrflow.config import Config
from ctrflow.config.etl import RESOURCE_KEYS
from ctrflow.dataset.encoded import CHUNK_ROWS, Split, check_ids
from ctrflow.dataset.loader import in_order
from ctrflow.errors import UserError
from ctrflow.etl.fitting import Fitted, fitted_spec, schema_of
from ctrflow.etl.profile import ColumnStats
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import ROW_ID, Schema


def unusable_settings(config: Config, usable_data_keys: set[str]) -> list[str]:
    usable = {"train", "label", "dense", "categorical", *usable_data_keys}
    found = [f"data.{key}" for key in config.data.changed_keys() - usable]
    found += [f"etl.{key}" for key in config.etl.changed_keys() - RESOURCE_KEYS]
    found += [f"evaluation by column {name}" for name in config.kept_columns]
    return found + [f"data.label.{key}" for key in config.data.label.changed_keys() - {"column"}]


def save_identity_transform(config: Config, table_rows: list[int], out: UPath) -> Schema:
    tables = dict(zip(config.data.categorical, table_rows, strict=True))
    spec = fitted_spec(config, Fitted.identity(config.data.dense, tables))
    with storage.local_draft(out / "transform") as folder:
        spec.save(folder)
    return schema_of(config.data, spec)


def scan(
    rows: Split, origin: str, schema: Schema, split: str, out: UPath
) -> tuple[ColumnStats, str]:
    """Check and count the rows, keep the held-out ones raw, and return their digest too."""
    hasher, tally = hashlib.sha256(), ColumnStats()
    with progress.track(f"etl: checking {split}", rows.rows) as advance:
        for part, batch in enumerate(in_order(rows, 4 * CHUNK_ROWS)):
            check_ids(batch, schema, origin)
            labels = batch.labels[schema.label]
            is_bad = (labels * (1 - labels) != 0) | ~np.isfinite(batch.dense).all(1)
            for row in np.flatnonzero(is_bad):
                raise UserError(
                    f"{origin}, row {tally.rows + row + 1} has a label other than 0 or 1, or a "
                    "number that is not finite. Write the data again."
                )
            for values in (labels, batch.dense, batch.ids):
                hasher.update(values.tobytes())
            clicks = float(np.count_nonzero(labels))
            tally.add(ColumnStats(len(batch), len(batch), clicks, clicks))
            if batch.row_ids is not None:
                _keep_raw(out / "raw" / split / f"part-{part:06d}.parquet", batch, schema)
            advance(len(batch))
    return tally, hasher.hexdigest()[:16]


def _keep_raw(path: UPath, batch: Batch, schema: Schema) -> None:
    """Under an identity transform, a raw category is its id as text."""
    ids = [pa.array(column).cast(pa.string()) for column in batch.ids.T]
    columns = [batch.labels[schema.label].astype(np.int8), *batch.dense.T, *ids, batch.row_ids]
    storage.make_folder(path.parent)
    with path.open("wb") as stream:
        names = [schema.label, *schema.dense, *schema.single_valued, ROW_ID]
        pq.write_table(pa.table(columns, names), stream, write_page_checksum=True)
