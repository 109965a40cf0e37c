"""The settings that NVIDIA's tools and formats have no room for."""

from collections.abc import Iterator

from ctrflow.config.data import DataConfig
from ctrflow.config.etl import RESOURCE_KEYS, EtlConfig

_LISTS = ("sequences", "vectors")


def check_exchange(data: DataConfig, etl: EtlConfig, tables: list[str]) -> None:
    for setting, obstacle in _conflicts(data, etl, tables):
        raise ValueError(f"{setting} cannot be used with {obstacle}. Remove one of them.")


def _conflicts(data: DataConfig, etl: EtlConfig, tables: list[str]) -> Iterator[tuple[str, str]]:
    changed = data.changed_keys()
    if data.model_size:
        obstacle = "data.model_size, which says that the columns are encoded already"
        for key in sorted(etl.changed_keys() - RESOURCE_KEYS - {"also_write"}):
            yield f"etl.{key}", obstacle
        for key in sorted(changed & {"multi_valued", "crosses", "joins", "past", *_LISTS}):
            yield f"data.{key}", obstacle
        if data.derived:
            yield "data.time.features", obstacle
    for layout in etl.also_write:
        for key in sorted(changed & {"multi_valued", "weight", "tasks", "position", *_LISTS}):
            yield f"data.{key}", f"etl.also_write: {layout}"
        if data.histories:
            yield "data.past.histories", f"etl.also_write: {layout}"
        if layout == "split_binary" and not data.label.spec.is_binary:
            yield "data.label.task", f"etl.also_write: {layout}"
    for table in tables:
        for key in etl.categorical_options(table).changed_keys() - {"vocabulary_from"}:
            if etl.categorical_options(table).vocabulary_from:
                yield f"etl.{key}", f"etl.vocabulary_from, which fixes the ids of {table}"
    if etl.engine == "nvtabular":
        yield from ((key, "etl.engine: nvtabular") for key in _not_in_nvtabular(data, etl, tables))


def _not_in_nvtabular(data: DataConfig, etl: EtlConfig, tables: list[str]) -> Iterator[str]:
    yield from (f"data.{key}" for key in ("past", *_LISTS) if getattr(data, key))
    if etl.scheduler:
        yield "etl.scheduler"
    if any(etl.dense_options(name).bins for name in data.dense):
        yield "etl.dense.bins"
    for options in map(etl.categorical_options, tables):
        # Its hash differs between CPU and GPU, and cannot be repeated at request time.
        for key in sorted(options.changed_keys() & {"hash_only", "buckets", "vocabulary_from"}):
            yield f"etl.{key}"
        if options.max_size and options.min_count > 1:
            yield "etl.max_size, unless etl.min_count is 1,"
