"""Putting the transform together, from the config and from what the passes measured."""

import hashlib
import re
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ctrflow import progress, storage
from ctrflow.config import Config
from ctrflow.config.schema import Schema, SparseFeature
from ctrflow.data.layout import InputFile, kinds
from ctrflow.errors import quoted
from ctrflow.features.counting import Counted
from ctrflow.features.job import Job
from ctrflow.features.numbers import Moments, fit_bins, fit_dense
from ctrflow.features.side_tables import read_side_table
from ctrflow.features.vocabularies import FittedTable
from ctrflow.transform.saved import join_folder
from ctrflow.transform.spec import Join, Sparse, Table, Time, TransformSpec


def save_unfitted(job: Job, inputs: dict[str, list[InputFile]]) -> tuple[TransformSpec, str]:
    """Returns the spec and a digest of the side tables."""
    data = job.config.data
    spec = TransformSpec(
        inputs=kinds(data, data.inputs),
        missing=data.missing,
        joins=[Join(join.key, kinds(data, join.take)) for join in data.joins],
        time=Time(data.time.column, data.time.format, data.time.derived) if data.time else None,
        crosses=data.crosses,
    )
    with storage.local_draft(job.unfitted_folder) as folder:
        spec.save(folder)
        for index in range(len(data.joins)):
            side = read_side_table(data, index, inputs[f"joins.{index}"], job.partition_size)
            side.save(join_folder(folder, index))
        return spec, _digest_files(folder / "joins")


def save_fitted(
    job: Job,
    unfitted: TransformSpec,
    joins_digest: str,
    counted: list[Counted],
    vocabularies: list[FittedTable],
) -> TransformSpec:
    config = job.config
    bins = {
        name: fit_bins(config, column, np.concatenate([part.samples[column] for part in counted]))
        for name, column in config.binned.items()
    }
    spec = replace(
        unfitted,
        dense=[
            fit_dense(config, name, sum((part.moments[name] for part in counted), Moments()))
            for name in config.data.dense
        ],
        bins=bins,
        sparse=[
            Sparse(name, config.etl.table_of(name), config.data.multi_valued.get(name))
            for name in (*config.data.single_valued, *bins, *config.data.multi_valued)
        ],
        tables=[fitted.table for fitted in vocabularies]
        + [Table(name, edges.rows, "bins") for name, edges in bins.items()],
    )
    digests = [fitted.digest for fitted in vocabularies]
    spec = replace(spec, fingerprint=storage.fingerprint(asdict(spec), digests, joins_digest))
    if spec.joins:
        storage.copy_tree(job.unfitted_folder / "joins", job.transform_folder / "joins")
    with storage.local_draft(job.transform_folder) as folder:
        spec.save(folder)
    for fitted in vocabularies:
        _warn_of_odd_values(config, fitted)
    return spec


def schema_of(config: Config, spec: TransformSpec) -> Schema:
    return Schema(
        label=config.data.label.column,
        task=config.data.label.task,
        dense=[dense.name for dense in spec.dense],
        sparse=[
            SparseFeature(name=sparse.name, table=sparse.table, multi_valued=bool(sparse.separator))
            for sparse in spec.sparse
        ],
        tables={table.name: table.rows for table in spec.tables},
        transform=spec.fingerprint,
    )


def _warn_of_odd_values(config: Config, fitted: FittedTable) -> None:
    name, sample = fitted.table.name, fitted.sample
    if sample and all(re.fullmatch(r"-?\d+\.0", value) for value in sample):
        progress.warn(
            f"column {name} holds values like {quoted(sample[0])}, which differs from "
            f"{quoted(sample[0][:-2])}. If they are integers, list it under data.integer."
        )
    if not sample and fitted.distinct:
        progress.warn(
            f"no value of column {name} occurs {config.etl.categorical_options(name).min_count} "
            "times in training, so it tells the model nothing. Drop it, or lower etl.min_count."
        )


def _digest_files(folder: Path) -> str:
    hasher = hashlib.sha256()
    for path in sorted(folder.rglob("*.npy")):
        with path.open("rb") as stream:
            hasher.update(hashlib.file_digest(stream, "sha256").digest())
    return hasher.hexdigest()
