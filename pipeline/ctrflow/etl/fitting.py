"""Putting the transform together, from the config and from what an engine measured."""

from dataclasses import asdict, dataclass, replace

from ctrflow import progress, storage
from ctrflow.config import Config, DataConfig
from ctrflow.config.data import Label
from ctrflow.etl import input_warnings
from ctrflow.etl.job import EtlJob
from ctrflow.etl.side_tables import read_side_table
from ctrflow.etl.vocabularies import FittedTable
from ctrflow.etl.vocabulary_files import digest_files
from ctrflow.readers.layout import Inputs, column_types
from ctrflow.schema.features import Schema, SparseFeature
from ctrflow.transform.kinds.dense import Dense
from ctrflow.transform.kinds.id import Bins
from ctrflow.transform.saved import JOINS
from ctrflow.transform.spec import Join, Sparse, Table, Time, TransformSpec


@dataclass(frozen=True)
class Fitted:
    dense: list[Dense]
    bins: dict[str, Bins]
    tables: list[FittedTable]  # in the config's order; their vocabularies are saved already
    extends: str | None = None

    @classmethod
    def identity(cls, dense: list[str], table_rows: dict[str, int]) -> "Fitted":
        """For data that is encoded already."""
        tables = [Table(name, rows, "identity") for name, rows in table_rows.items()]
        return cls(list(map(Dense, dense)), {}, [FittedTable(table, None) for table in tables])


def save_unfitted(job: EtlJob, inputs: Inputs) -> str:
    """Save what the derived columns need. Returns a digest of the side tables."""
    data = job.config.data
    with storage.local_draft(job.unfitted_folder) as folder:
        _unfitted_spec(data).save(folder)
        for index in range(len(data.joins)):
            side = read_side_table(data, index, inputs[f"joins.{index}"], job.partition_size)
            side.save(folder / JOINS / str(index))
        return digest_files(sorted((folder / JOINS).rglob("*.npy")))


def save_fitted(job: EtlJob, fitted: Fitted, joins_digest: str) -> TransformSpec:
    spec = fitted_spec(job.config, fitted, joins_digest)
    if spec.joins:
        storage.copy_tree(job.unfitted_folder / JOINS, job.transform_folder / JOINS)
    with storage.local_draft(job.transform_folder) as folder:
        spec.save(folder)
    for table in fitted.tables:
        for warning in input_warnings.of_values(job.config.etl, table):
            progress.warn(warning)
    return spec


def fitted_spec(config: Config, fitted: Fitted, joins_digest: str = "") -> TransformSpec:
    spec = replace(
        _unfitted_spec(config.data),
        extends=fitted.extends,
        dense=fitted.dense,
        bins=fitted.bins,
        sparse=[
            Sparse(name, config.etl.table_of(name), config.data.multi_valued.get(name))
            for name in (*config.data.single_valued, *fitted.bins, *config.data.multi_valued)
        ],
        tables=[table.table for table in fitted.tables]
        + [Table(name, bins.rows, "bins") for name, bins in fitted.bins.items()],
    )
    digests = [table.digest for table in fitted.tables]
    return replace(spec, fingerprint=storage.fingerprint(asdict(spec), digests, joins_digest))


def schema_of(label: Label, spec: TransformSpec) -> Schema:
    return Schema(
        label=label.column,
        task=label.task,
        dense=[dense.name for dense in spec.dense],
        sparse=[
            SparseFeature(name=sparse.name, table=sparse.table, multi_valued=bool(sparse.separator))
            for sparse in spec.sparse
        ],
        tables={table.name: table.rows for table in spec.tables},
        transform=spec.fingerprint,
    )


def _unfitted_spec(data: DataConfig) -> TransformSpec:
    time = data.time
    return TransformSpec(
        inputs=column_types(data, data.inputs),
        missing=data.missing,
        joins=[Join(join.key, column_types(data, join.take)) for join in data.joins],
        time=Time(time.column, time.format, time.derived) if time and time.features else None,
        crosses=data.crosses,
    )
