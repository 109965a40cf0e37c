"""Putting the transform together, from the config and from what an engine measured."""

from dataclasses import dataclass, field, replace

from ctrflow import progress, storage
from ctrflow.config import Config, DataConfig
from ctrflow.config.daily import today
from ctrflow.dataset.joined_vectors import save_vectors
from ctrflow.etl import input_warnings
from ctrflow.etl.job import EtlJob
from ctrflow.etl.side_tables import day_column, read_side_table
from ctrflow.etl.vocabularies import FittedTable
from ctrflow.etl.vocabulary_files import digest_files
from ctrflow.readers.layout import Inputs, canonical_columns, column_types, listings, outcomes_of
from ctrflow.readers.zones import time_of
from ctrflow.schema.features import Schema, SparseFeature
from ctrflow.transform.kinds.counter import counter_name
from ctrflow.transform.kinds.dense import Dense
from ctrflow.transform.kinds.id import Bins
from ctrflow.transform.kinds.vector import Vector
from ctrflow.transform.past import Past
from ctrflow.transform.saved import JOINS
from ctrflow.transform.spec import Join, Sparse, Table, TransformSpec

_SERVED = "served"  # the newest table of each dated join, which the transform keeps


@dataclass(frozen=True)
class Fitted:
    dense: list[Dense]
    bins: dict[str, Bins]
    tables: list[FittedTable]  # in the config's order; their vocabularies are saved already
    extends: str | None = None
    past: Past | None = None
    vectors: dict[str, Vector] = field(default_factory=dict)

    @classmethod
    def identity(cls, dense: list[str], table_rows: dict[str, int]) -> "Fitted":
        """For data that is encoded already."""
        tables = [Table(name, rows, "identity") for name, rows in table_rows.items()]
        return cls(list(map(Dense, dense)), {}, [FittedTable(table, None) for table in tables])


def save_unfitted(job: EtlJob, inputs: Inputs) -> str:
    """Save what the derived columns need. Returns a digest of the side tables."""
    data, spec = job.config.data, _unfitted_spec(job.config.data, is_canonical=job.is_canonical)
    reading = job.partition_size, job.vector_lengths, spec.canonical
    with storage.local_draft(job.unfitted_folder) as folder:
        for index, join in enumerate(data.joins):
            files = inputs[f"joins.{index}"]
            day = max(
                (f.day for f in files if f.day and f.day <= today(data.zone)), default=files[-1].day
            )
            newest = [file for file in files if file.day == day]
            side = read_side_table(data, index, newest, *reading)
            if join.is_dated:  # one table for all days, with the day as a further key
                side.save(folder / _SERVED / str(index))
                spec.joins[index] = replace(spec.joins[index], key=[day_column(index), *join.keys])
                side = read_side_table(data, index, files, *reading, by_day=True)
            side.save(folder / JOINS / str(index))
        spec.save(folder)
        return digest_files(sorted((folder / JOINS).rglob("*.npy")))


def save_fitted(job: EtlJob, fitted: Fitted, joins_digest: str) -> TransformSpec:
    spec = fitted_spec(job.config, fitted, joins_digest, is_canonical=job.is_canonical)
    spec = replace(spec, time=spec.time and job.time)  # what the logs showed changes no id
    for index, join in enumerate(job.config.data.joins):
        source = job.unfitted_folder / (_SERVED if join.is_dated else JOINS) / str(index)
        storage.copy_tree(source, job.transform_folder / JOINS / str(index))
    with storage.local_draft(job.transform_folder) as folder:
        spec.save(folder)
    if spec.vectors:
        save_vectors(job.out, spec, job.load_transform(job.unfitted_folder).joined_vectors)
    for table in fitted.tables:
        for warning in input_warnings.of_values(job.config.etl, table):
            progress.warn(warning)
    return spec


def fitted_spec(
    config: Config, fitted: Fitted, joins_digest: str = "", *, is_canonical: bool = True
) -> TransformSpec:
    spec = replace(
        _unfitted_spec(config.data, is_canonical=is_canonical),
        extends=fitted.extends,
        past=fitted.past,
        dense=fitted.dense,
        bins=fitted.bins,
        vectors=fitted.vectors,
        sparse=[
            Sparse(name, config.table_of(name), config.data.separators.get(name))
            for name in (*config.data.single_valued, *fitted.bins, *config.data.separators)
        ],
        tables=[table.table for table in fitted.tables]
        + [Table(name, bins.rows, "bins") for name, bins in fitted.bins.items()],
    )
    digests = [table.digest for table in fitted.tables]
    return replace(spec, fingerprint=storage.fingerprint(spec.as_json(), digests, joins_digest))


def schema_of(data: DataConfig, spec: TransformSpec) -> Schema:
    lists = spec.sequences | dict(spec.past.histories if spec.past else {})
    orders = {name: {"of": own.of, "length": own.length} for name, own in lists.items()}
    return Schema(
        label=data.label.column,
        task=data.label.task,
        dense=[own.name for own in spec.features if own.kind == "dense"],
        sparse=[
            SparseFeature(
                name=own.name,
                table=own.table,
                multi_valued=own.kind == "bag",
                **orders.get(own.name, {}),
            )
            for own in spec.features
            if own.table
        ],
        tables={table.name: table.rows for table in spec.tables},
        transform=spec.fingerprint,
        counters=list(map(counter_name, spec.past.counters)) if spec.past else [],
        vectors=spec.vector_lengths,
        outcomes=outcomes_of(data),
        position=data.position,
    )


def _unfitted_spec(data: DataConfig, *, is_canonical: bool) -> TransformSpec:
    time = data.time
    return TransformSpec(
        inputs=column_types(data, data.inputs),
        missing=data.missing,
        joins=[Join(join.key, column_types(data, join.take)) for join in data.joins],
        time=time_of(time) if time and time.features else None,
        crosses=data.crosses,
        sequences=listings(data),
        canonical=canonical_columns(data) if is_canonical else [],
    )
