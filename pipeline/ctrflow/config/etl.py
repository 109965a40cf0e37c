"""The `etl` section: how columns become features, and on what resources."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ctrflow.settings import Column, Columns, Count, Section, Size, Url, as_list

PADDING_AND_MISSING_IDS = 2


class CategoricalOptions(Section):
    min_count: Count = Field(
        2,
        description="A value that occurs less often than this in the training rows gets the "
        "unknown id. Such rows are what trains that id.",
    )
    max_size: Count | None = Field(
        None,
        description="The largest number of rows in an embedding table, including the reserved "
        "ids. The most frequent values are kept.",
    )
    buckets: Count = Field(1, description="How many ids the unknown values are hashed over.")
    hash_only: bool = Field(False, description="Keep no vocabulary: hash every value to a bucket.")
    vocabulary_from: Url | None = Field(
        None,
        description="A saved NVTabular workflow, whose `categories/unique.COLUMN.parquet` give "
        "the values, ids and counts. Hash buckets keep their number, but use ctrflow's hash.",
    )


class DenseOptions(Section):
    """A value is read as float32, and these steps apply in order. The result is always finite."""

    fill: float = Field(
        0.0,
        description="The raw value that replaces a missing one. Put it outside the column's range "
        "if the model should tell the two apart.",
    )
    min: float | None = Field(
        None,
        description="Raw values below this are raised to it. `0` reproduces NVTabular's usual "
        "preprocessing of Criteo.",
    )
    max: float | None = Field(None, description="Raw values above this are lowered to it.")
    log: bool = Field(True, description="Take log(1 + |x|), and keep the sign.")
    standardize: bool = Field(
        True, description="Subtract the mean and divide by the sample deviation."
    )
    bins: Annotated[int, Field(ge=2, le=65536)] | None = Field(
        None,
        description="Also add the categorical column `COLUMN_bin`. Its edges are this many "
        "quantiles of about 200,000 raw values, and equal edges are merged.",
    )


class ColumnOptions(CategoricalOptions, DenseOptions):
    """Overrides for one column or shared table: only the keys that are given count."""


class EtlConfig(CategoricalOptions):
    """Id 0 is padding, 1 is missing, and the next `buckets` ids are for unknown values.

    The known values follow, most frequent first, with ties in the order of their UTF-8 bytes.
    """

    dense: DenseOptions = Field(DenseOptions(), description="How dense columns are scaled.")
    shared: dict[Column, Annotated[Columns, Field(min_length=2)]] = Field(
        {},
        description="Tables that several columns share, by name. Those columns are counted "
        "together.",
    )
    columns: dict[Column, ColumnOptions] = Field(
        {}, description="Other settings for single columns or shared tables."
    )
    also_write: Annotated[list[Literal["split_binary", "hugectr"]], BeforeValidator(as_list)] = (
        Field(
            [],
            description="[Copies of the encoded data](formats.md#nvidias-formats) for NVIDIA's "
            "trainers. It refuses multi-valued columns, sequences, histories, vectors, weights, "
            "tasks and position. The copies do not record shared tables or a sampling correction.",
        )
    )
    engine: Literal["ctrflow", "nvtabular"] = Field(
        "ctrflow",
        description="The library that fits and encodes. `nvtabular` needs a local `--out`, and is "
        "not bound by `memory_limit`. It refuses counters, histories, sequences, vectors, warm "
        "starts, `buckets`, `hash_only`, `bins`, `vocabulary_from`, `scheduler`, `max_size` with "
        "a `min_count` above 1, and the log of negative values. Where `max_size` cuts among equal "
        "counts, it may keep other values.",
    )
    nvtabular_python: Url | None = Field(
        None,
        description="NVTabular's interpreter. By default it is that of `make nvtabular`, which "
        "needs Python 3.11. For a GPU, name one that has RAPIDS.",
    )
    workers: Count | None = Field(
        None, description="The number of local threads. By default there is one for each core."
    )
    scheduler: Url | None = Field(
        None, description="The address of a Dask cluster to run on, in place of local threads."
    )
    memory_limit: Size = Field(
        2 << 30,
        description="The memory that the whole process aims to stay under, or on a cluster each "
        "thread. It sets the number of threads and the sizes of blocks, and is not enforced. It "
        "leaves 128 MB for vocabularies, side tables and the pages of Parquet input, and any more "
        "comes on top. A vocabulary takes 16 to 24 bytes plus the text for each value, and is "
        "memory-mapped. Under a limit below 2 GB, vocabularies that exceed the 128 MB are read "
        "16 MB at a time, which is slower. Building a vocabulary still takes 8 to 16 bytes a "
        "value, and the items of histories are looked up in the whole of it.",
    )
    partition_size: Size | None = Field(
        None,
        description="The bytes of input that one task reads. By default it follows from "
        "`memory_limit`.",
    )
    cache: bool = Field(
        True,
        description="Keep parsed files for the next day's run, or for the next attempt after a "
        "kill. The latter needs a local `--out` or dated input. A file is parsed again if its "
        "content, `data`, `etl.shared`, the block size or ctrflow's code changes, or if its entry "
        "is damaged. Joins, and rows that are downsampled or held out, are always counted anew. "
        "Turning it off frees that disk space before the shuffle.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.workers and self.scheduler:
            raise ValueError("workers has no effect beside scheduler. Remove one.")
        if self.nvtabular_python and self.engine != "nvtabular":
            raise ValueError("nvtabular_python has no effect without engine: nvtabular.")
        if self.memory_limit < 400 << 20:
            raise ValueError("memory_limit must be at least 400MB.")
        return self

    def categorical_options(self, table: str) -> CategoricalOptions:
        shared = {key: getattr(self, key) for key in CategoricalOptions.model_fields}
        return CategoricalOptions(**shared | self._overrides(table))

    def dense_options(self, column: str) -> DenseOptions:
        return DenseOptions(**self.dense.model_dump() | self._overrides(column))

    def table_of(self, column: str) -> str:
        return next((table for table, members in self.shared.items() if column in members), column)

    def _overrides(self, name: str) -> dict[str, Any]:
        return self.columns[name].model_dump(exclude_unset=True) if name in self.columns else {}


# These change how fast the ETL runs, and never its result.
RESOURCE_KEYS = {
    "workers",
    "scheduler",
    "memory_limit",
    "partition_size",
    "nvtabular_python",
    "cache",
}
