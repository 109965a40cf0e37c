"""The `etl` section: how columns become features, and on what resources."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from ctrflow.settings import Column, Columns, Count, Section, Size, Url, as_list

PADDING_AND_MISSING_IDS = 2


class CategoricalOptions(Section):
    min_count: Count = Field(2, description="A value seen less often in training is unknown.")
    max_size: Count | None = Field(None, description="The most rows of a table, reserved ids too.")
    buckets: Count = Field(1, description="How many ids the unknown values are hashed over.")
    hash_only: bool = Field(False, description="Keep no vocabulary: hash every value to a bucket.")
    vocabulary_from: Url | None = Field(
        None, description="A saved NVTabular workflow, whose vocabularies and ids are kept."
    )


class DenseOptions(Section):
    fill: float = Field(0.0, description="The raw value that replaces a missing one.")
    min: float | None = Field(None, description="Raw values below this are raised to it.")
    max: float | None = Field(None, description="Raw values above this are lowered to it.")
    log: bool = Field(True, description="Take log(1 + |x|), and keep the sign.")
    standardize: bool = Field(True, description="Subtract the mean and divide by the deviation.")
    bins: Annotated[int, Field(ge=2, le=65536)] | None = Field(
        None, description="Also add the categorical column `COLUMN_bin`, of this many quantiles."
    )


class ColumnOptions(CategoricalOptions, DenseOptions):
    """Overrides for one column or shared table: only the keys that are given count."""


class EtlConfig(CategoricalOptions):
    dense: DenseOptions = Field(DenseOptions(), description="Applied in the order listed.")
    shared: dict[Column, Annotated[Columns, Field(min_length=2)]] = Field(
        {}, description="Tables that several columns share, with one vocabulary."
    )
    columns: dict[Column, ColumnOptions] = Field(
        {}, description="Other settings for single columns or shared tables."
    )
    also_write: Annotated[list[Literal["split_binary", "hugectr"]], BeforeValidator(as_list)] = (
        Field([], description="Copies of the encoded data for NVIDIA's trainers.")
    )
    engine: Literal["ctrflow", "nvtabular"] = Field("ctrflow", description="What fits and encodes.")
    nvtabular_python: Url | None = Field(
        None, description="NVTabular's interpreter. By default, the one of `make nvtabular`."
    )
    workers: Count | None = Field(None, description="Local threads. By default, one a core.")
    scheduler: Url | None = Field(None, description="The address of a Dask cluster to use instead.")
    memory_limit: Size = Field(
        2 << 30, description="For all local threads together, or for each thread of a cluster."
    )
    partition_size: Size | None = Field(
        None, description="Input bytes a task. By default it follows from `memory_limit`."
    )
    cache: bool = Field(
        True, description="Keep parsed files for the next day's run, or the next attempt."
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
