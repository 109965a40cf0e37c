"""`etl.engine: nvtabular`: NVTabular fits and encodes, in an interpreter of its own.

Reading, deriving, splitting and shuffling stay ours, so both engines see the same rows and write
the same files. NVTabular orders equal counts at random; its ids are renumbered to our order.
"""

import json
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ctrflow import storage
from ctrflow.arrays import plain_text, spread, to_bags, to_numpy, whole
from ctrflow.config import DataConfig, EtlConfig
from ctrflow.errors import StageError, UserError
from ctrflow.etl import spill
from ctrflow.etl.bulk import BulkTransform, Columns, split_bags
from ctrflow.etl.counting import Counted
from ctrflow.etl.executor import Executor
from ctrflow.etl.fitting import Fitted
from ctrflow.etl.job import EtlJob, Partition
from ctrflow.etl.numbers import standardized, unfitted_dense
from ctrflow.etl.nvtabular.vocabulary import Imported, read_vocabulary
from ctrflow.etl.splits import Splitter
from ctrflow.etl.vocabularies import BY_RANK, save_imported
from ctrflow.readers.sources import find_sources
from ctrflow.transform.ids import MISSING_ID, UNKNOWN_ID

_FIRST_VALUE_ID = UNKNOWN_ID + 1


def find_interpreter(configured: str | None) -> Path:
    default = storage.cache() / "nvtabular/bin/python"
    python = Path(configured or default)
    if not python.is_file():
        raise UserError(
            f"etl.engine is nvtabular, but {python} does not exist. Run `make nvtabular` in a "
            "ctrflow checkout, or set etl.nvtabular_python to an interpreter that has NVTabular."
        )
    return python


def fit(
    job: EtlJob,
    executor: Executor,
    splitter: Splitter,
    partitions: list[Partition],
    counted: list[Counted],
) -> Fitted:
    config, folder, names = job.config, Path(job.scratch.path), _aliases(job.config.data)
    staged = executor.map("staging", partial(_stage, job, splitter), partitions)
    members = {
        table: [names[column] for column in config.etl.shared.get(table, [table])]
        for table in config.vocabulary_tables
    }
    description = {
        "folder": str(folder),
        "fit": [
            f"{folder}/{p.name}.fit" for p, used in zip(partitions, staged, strict=True) if used
        ],
        "encode": [[f"{folder}/{p.name}.raw", f"{folder}/{p.name}.ids"] for p in partitions],
        "part_size": 4 * job.partition_size,
        "tables": [
            {"columns": columns, **config.etl.categorical_options(table).model_dump()}
            for table, columns in members.items()
        ],
        "dense": [
            {"column": names[name], **config.etl.dense_options(name).model_dump()}
            for name in config.data.dense
        ],
    }
    (folder / "job.json").write_text(json.dumps(description))
    _run_worker(find_interpreter(config.etl.nvtabular_python), folder / "job.json")
    statistics = json.loads((folder / "statistics.json").read_text())
    dense = [
        standardized(unfitted_dense(config.etl, name), *statistics.get(names[name], (0.0, 1.0)))
        for name in config.data.dense
    ]
    tables = [
        save_imported(job, table, _renumber(job, index, members[table]), counted)
        for index, table in enumerate(members)
    ]
    return Fitted(dense, {}, tables)


def encoded_features(
    job: EtlJob, transform: BulkTransform, partition: Partition, raw: Columns
) -> Columns:
    """What NVTabular made of a partition, under the columns' own names and with our ids."""
    names, spec = _aliases(job.config.data), transform.spec
    rows = pq.read_table(f"{job.scratch.path}/{partition.name}.ids").slice(0, partition.rows)
    features = {
        dense.name: whole(rows[names[dense.name]]).cast(pa.float32(), False) for dense in spec.dense
    }
    for sparse in spec.sparse:
        ours = np.load(_renumbering(job, list(transform.tables).index(sparse.table)), "r")
        column = whole(rows[names[sparse.name]])
        if not sparse.separator:
            features[sparse.name] = pa.array(ours[to_numpy(column)])
            continue
        bags, cells = to_bags(column), raw[sparse.name]
        ids = ours[bags.ids]
        # Inside a list, NVTabular takes a null for an unknown value.
        items, lengths = split_bags(cells.dictionary, sparse.separator)
        is_missing = to_numpy(pc.equal(items, ""))[np.cumsum(lengths) - 1]
        ids[bags.offsets[:-1][spread(is_missing, cells)]] = MISSING_ID
        features[sparse.name] = pa.ListArray.from_arrays(bags.offsets.astype(np.int32), ids)
    return features


def _aliases(data: DataConfig) -> dict[str, str]:
    """NVTabular makes file names of column names."""
    names = [*data.dense, *data.single_valued, *data.multi_valued]
    return {name: f"column{index}" for index, name in enumerate(names)}


def _stage(job: EtlJob, splitter: Splitter, partition: Partition) -> bool:
    """Write a partition for NVTabular. Returns whether it has training rows."""
    data, etl, rows = job.config.data, job.config.etl, spill.read(partition.parsed(job))
    table = pa.table(
        {alias: _column(data, etl, name, rows[name]) for name, alias in _aliases(data).items()}
    )
    # NVTabular fails on a column that is all null, so one more row goes along, and is dropped.
    filler = {field.name: _filler(field.type) for field in table.schema}
    padded = pa.concat_tables([table, pa.Table.from_pylist([filler], table.schema)])
    pq.write_table(padded, f"{job.scratch.path}/{partition.name}.raw", row_group_size=len(padded))
    training = splitter.masks(partition, rows).get("train")
    if training is None or not training.any():
        return False
    pq.write_table(table.filter(training), f"{job.scratch.path}/{partition.name}.fit")
    return True


def _filler(kind: pa.DataType) -> object:
    return ["-"] if pa.types.is_list(kind) else "-" if pa.types.is_string(kind) else 0.0


def _column(data: DataConfig, etl: EtlConfig, name: str, column: pa.Array) -> pa.Array:
    if separator := data.multi_valued.get(name):
        items, lengths = split_bags(column.dictionary, separator)
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        lists = pa.ListArray.from_arrays(offsets, pc.if_else(pc.equal(items, ""), None, items))
        return lists.take(column.indices)
    if name not in data.dense:
        return plain_text(column)
    dense = unfitted_dense(etl, name)
    if dense.log and (replace(dense, log=False).unscaled(to_numpy(column)) < 0).any():
        raise UserError(
            f"column {name} has negative values, and NVTabular lacks the signed etl.dense.log. Set "
            "etl.dense.min: 0, or etl.dense.log: false."
        )
    return pa.array(to_numpy(column).astype(np.float64), from_pandas=True)


def _run_worker(python: Path, description: Path) -> None:
    command: list[str | Path] = [python, "-I", Path(__file__).with_name("worker.py"), description]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if "No module named 'nvtabular'" in done.stderr:
        raise UserError(f"{python} has no NVTabular. Install it, or change etl.nvtabular_python.")
    if done.returncode:
        raise StageError("NVTabular failed:\n" + "\n".join(done.stderr.splitlines()[-25:]))


def _renumber(job: EtlJob, index: int, columns: list[str]) -> Imported:
    path = job.scratch / f"categories/unique.{'_'.join(columns)}.parquet"
    theirs = read_vocabulary(find_sources([str(path)], "NVTabular") if path.exists() else [])
    order = to_numpy(pc.sort_indices(theirs.entries, BY_RANK)).astype(np.int64)
    ours = np.arange(_FIRST_VALUE_ID + len(order), dtype=np.int32)
    ours[_FIRST_VALUE_ID + order] = ours[_FIRST_VALUE_ID:].copy()
    np.save(_renumbering(job, index), ours)
    return replace(theirs, entries=theirs.entries.take(order))


def _renumbering(job: EtlJob, table: int) -> str:
    return f"{job.scratch.path}/{table}.renumbering.npy"
