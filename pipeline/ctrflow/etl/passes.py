"""The ETL, pass by pass: parse, count, merge, encode and shuffle."""

import uuid
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from upath import UPath

from ctrflow import progress, storage
from ctrflow.config import Config
from ctrflow.config.data import SPLITS
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import UserError
from ctrflow.etl import encoding, input_warnings
from ctrflow.etl.cache import Cache
from ctrflow.etl.counting import Counted, count_partition
from ctrflow.etl.executor import Executor, open_executor
from ctrflow.etl.fitting import Fitted, save_fitted, save_unfitted, schema_of
from ctrflow.etl.job import Carry, EtlJob, Extension, Partition, forget_transform, part_name
from ctrflow.etl.numbers import Moments, fit_bins, fit_dense
from ctrflow.etl.nvtabular import engine as nvtabular
from ctrflow.etl.nvtabular.vocabulary import read_vocabulary
from ctrflow.etl.parsing import parse_inputs
from ctrflow.etl.past.passes import sweep_past
from ctrflow.etl.profile import PROFILE, ColumnStats, profile
from ctrflow.etl.shuffling import Buckets, shuffle
from ctrflow.etl.sketch import count_distinct, sketch
from ctrflow.etl.splits import Splitter, plan_splits
from ctrflow.etl.vectors import find_lengths, fit_vector
from ctrflow.etl.vocabularies import fit_vocabularies, save_imported, shard_counts
from ctrflow.readers import kernels, time_habits
from ctrflow.readers.layout import Inputs, canonical_columns
from ctrflow.readers.model_size import rows_by_name
from ctrflow.readers.provenance import record_of
from ctrflow.schema.lineage import Cut, ReadFile
from ctrflow.transform.kinds.counter import MEASURES
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array
from ctrflow.transform.times import Time

_BUCKET_PER_PARTITION_BYTE = 4
_FEW_BUCKETS = 48
_CELL_BYTES = 4
_PAST_CELLS_PER_COLUMN = 12  # which take as much memory as a task sets aside for an input column


def run_etl(
    config: Config,
    inputs: Inputs,
    out: UPath,
    parent: Extension | None = None,
    carry: Carry | None = None,
    cache: Cache | None = None,
) -> Dataset:
    """Write the encoded splits, the transform and the profile into the empty folder `out`."""
    scratch = storage.make_folder(out / f"scratch-{uuid.uuid4().hex[:8]}")
    with open_executor(config.etl) as executor:
        size, train_bytes = (
            _partition_size(config, executor.partition_size),
            sum(f.source.size for f in inputs["train"]),
        )
        uses_kernels = kernels.are_worth_loading(min(size, train_bytes))
        job = EtlJob(config, out, scratch, size, uses_kernels, parent, carry, cache)
        job = replace(job, is_canonical=_is_canonical(parent, carry))
        job = replace(job, time=_time(job, inputs))
        dataset = _run(replace(job, vector_lengths=_vector_lengths(job, inputs)), executor, inputs)
    storage.remove_tree(scratch)
    return dataset


def _partition_size(config: Config, usual: int) -> int:
    """A row's counters and histories may take many times the room of the row itself."""
    if not (past := config.data.past) or config.etl.partition_size:
        return usual
    cells = len(MEASURES) * (len(past.keys) or 8) + 4 * sum(
        h.length for h in past.histories.values()
    )
    columns = len(config.data.inputs) + 1  # with the label
    return max(int(usual / (1 + cells / (_PAST_CELLS_PER_COLUMN * columns))), 1 << 20)


def _time(job: EtlJob, inputs: Inputs) -> Time | None:
    spec, files = job.read_spec, inputs["train"]
    if not (time := spec.time):
        return None
    if (day_first := time_habits.day_first(files, spec, time)) is not None:
        progress.say(
            f"etl: dates in {time.column} have the {'day' if day_first else 'month'} first"
        )
    return replace(
        time, day_first=day_first, since_1970=time_habits.is_since_1970(files, spec, time)
    )


def _is_canonical(parent: Extension | None, carry: Carry | None) -> bool:
    """Ids and the past's keys keep their meaning, so a run reads values as its start did."""
    folder = parent.folder if parent else None
    if not folder and carry and carry.start:
        folder = storage.locate(carry.start.folder) / "etl"
    if not folder or not (folder / "transform/transform.json").is_file():
        return True
    if not (is_canonical := bool(TransformSpec.load(folder / "transform").canonical)):
        progress.say(
            "etl: 17.0 and 17 stay apart, as in the run that this one continues. To join such "
            "spellings, run once with --set daily.rebuild=true."
        )
    return is_canonical


def _vector_lengths(job: EtlJob, inputs: Inputs) -> dict[str, int]:
    if job.parent:
        return TransformSpec.load(job.parent.folder / "transform").vector_lengths
    return find_lengths(job.config.data, inputs, job.read_spec)


def _run(job: EtlJob, executor: Executor, inputs: Inputs) -> Dataset:
    config = job.config
    joins_digest = save_unfitted(job, inputs)
    parsed = parse_inputs(job, executor, inputs)
    splitter = plan_splits(job, executor, parsed.training)

    sweep = sweep_past(job, executor, splitter, parsed.partitions, inputs)

    is_native = config.etl.engine == "ctrflow" and not config.data.model_size
    shards = shard_counts(job, parsed.distinct_bytes) if is_native else {}
    counted, sketches = _count(job, executor, splitter, shards, parsed.partitions)
    fitted_on = counted[: len(parsed.training)]
    if not sum(part.rows["train"] for part in fitted_on):
        raise UserError("No row is left to train on. Add rows, or lower data.split.valid.")

    featurize: encoding.Featurize = encoding.apply_transform
    if is_native:
        fitted = _fit(job, executor, inputs, shards, parsed.training, fitted_on)
    elif config.data.model_size:
        sizes = rows_by_name(inputs["model_size"][0].source, config.data.categorical)
        fitted = Fitted.identity(config.data.dense, sizes)
    else:
        fitted = nvtabular.fit(job, executor, splitter, parsed.partitions, fitted_on)
        featurize = nvtabular.encoded_features
    spec = save_fitted(job, replace(fitted, past=sweep.past if sweep else None), joins_digest)

    for partition in parsed.training:  # frees the disk before the rows are scattered
        partition.counts(job).unlink(missing_ok=True)
    buckets = Buckets(_bucket_count(job.partition_size, spec, fitted_on))
    input_rows = {origin: spans[-1].stop for origin, spans in parsed.spans.items()}
    encode = partial(
        encoding.encode_partition, job, splitter, sweep, featurize, buckets, input_rows
    )
    encoded = executor.map("encoding", encode, list(enumerate(parsed.partitions)))
    forget_transform()
    files, stats = _collect(encoded)
    _check_labels(config.data.label.column, stats)
    for partition in parsed.partitions:  # frees the disk before the output is written
        partition.parsed(job).unlink()
    scattered = [part.scattered for part in encoded if part.scattered]
    files["train"] = shuffle(job, executor, buckets, scattered)

    distinct = _distinct_values(fitted, sketches)
    by_input: dict[str, ColumnStats] = {}
    for partition, part in zip(parsed.partitions, encoded, strict=True):
        if partition.origin != "test":
            by_input.setdefault(partition.day or partition.origin, ColumnStats()).add(part.whole)
    unmatched = [parsed.unmatched[at] for at in range(len(config.data.joins))]
    content = profile(stats, distinct, parsed.bad_rows, by_input)
    PROFILE.write(
        job.out / "profile.json", content | ({"unmatched_rows": unmatched} if unmatched else {})
    )
    for at, rows in parsed.unmatched.items():
        keys, share = " and ".join(config.data.joins[at].keys), rows / sum(input_rows.values())
        progress.say(f"etl: data.joins.{at} lacks the {keys} of {rows:,} row(s), {share:.1%}")
    splits = {split: own.split_info(files=files[split]) for split, own in stats.items()}
    for warning in (
        *input_warnings.of_tasks(config.data, splits["train"].labels),
        *input_warnings.of_rates(config.data, config.etl, stats),
    ):
        progress.warn(warning)
    read = _read_files(inputs, parsed.spans, splitter)
    if job.cache:
        job.cache.finish(parsed.keys)
    return Dataset(
        features=schema_of(config.data, spec),
        splits=splits,
        digests=_digests(parsed.partitions, counted),
        logit_offset=config.data.logit_offset,
        read=read,
    )


def _count(
    job: EtlJob,
    executor: Executor,
    splitter: Splitter,
    shards: dict[str, int],
    partitions: list[Partition],
) -> tuple[list[Counted], dict[str, Array]]:
    """The sketches are merged as they come, since those of all partitions would fill the memory."""
    counted, count = [], partial(count_partition, job, splitter, shards)
    sketches: dict[str, Array] = {}
    for part in executor.stream("counting", count, partitions):
        for name, own in part.tally.sketches.items():
            sketches[name] = sketch(np.concatenate([own, sketches.get(name, own)]))
        part.tally.sketches.clear()
        counted.append(part)
    return counted, sketches


def _fit(
    job: EtlJob,
    executor: Executor,
    inputs: Inputs,
    shards: dict[str, int],
    partitions: list[Partition],
    counted: list[Counted],
) -> Fitted:
    config = job.config
    tables = {t.table.name: t for t in fit_vocabularies(job, executor, shards, partitions, counted)}
    for name in set(config.vocabulary_tables) - set(tables):
        files = [file.source for file in inputs[f"vocabulary.{name}"]]
        is_canonical = job.is_canonical and config.columns_in(name)[0] in canonical_columns(
            config.data
        )
        tables[name] = save_imported(
            job, name, read_vocabulary(files, is_canonical=is_canonical), counted
        )
    ordered = [tables[name] for name in config.vocabulary_tables]
    if job.parent:  # the weights were learned on these scales
        parent = job.load_transform(job.parent.folder / "transform").spec
        return Fitted(
            parent.dense, parent.bins, ordered, parent.fingerprint, vectors=parent.vectors
        )
    dense = [
        fit_dense(config.etl, name, sum((part.tally.moments[name] for part in counted), Moments()))
        for name in config.data.dense
    ]
    bins = {
        name: fit_bins(config.etl, column, np.concatenate([p.samples[column] for p in counted]))
        for name, column in config.binned.items()
    }
    vectors = {name: fit_vector(p.vectors[name] for p in counted) for name in config.data.vectors}
    return Fitted(dense, bins, ordered, vectors=vectors)


def _check_labels(column: str, stats: dict[str, ColumnStats]) -> None:
    for split, own in stats.items():
        if not own.weight:
            raise UserError(f"Every {split} row has a weight of 0. Check data.weight.")
    if not stats["train"].label_deviation:
        progress.warn(
            "all training rows have the same label, so there is nothing to learn. Check column "
            f"{column} and data.label."
        )


def _distinct_values(fitted: Fitted, sketches: dict[str, Array]) -> dict[str, int]:
    estimated = {name: count_distinct(own) for name, own in sketches.items()}
    exact = {own.table.name: own.distinct for own in fitted.tables if own.distinct is not None}
    return exact | estimated


def _digests(partitions: list[Partition], counted: list[Counted]) -> dict[str, str]:
    sums: Counter[str] = Counter()
    for partition, part in zip(partitions, counted, strict=True):
        sums[partition.origin] += part.digest
    return {origin: f"{total % (1 << 64):016x}" for origin, total in sums.items()}


def _read_files(
    inputs: Inputs, spans: dict[str, list[range]], splitter: Splitter
) -> dict[str, list[ReadFile]]:
    start, by = min(splitter.cuts.values(), default=None), splitter.data.split.by
    cut = None if start is None else Cut(by=by, seed=splitter.seed, start=start)
    return {
        origin: [
            record_of(file, span, cut if origin == "train" else None)
            for file, span in zip(inputs[origin], spans[origin], strict=True)
            if span
        ]
        for origin in spans
    }


def _bucket_count(partition_size: int, spec: TransformSpec, counted: list[Counted]) -> int:
    label_weight_and_key = 4
    row_cells = len(spec.features) + label_weight_and_key
    row_cells += sum(own for name, own in spec.vector_lengths.items() if name in spec.inputs)
    row_cells += sum(own.length for own in spec.past.histories.values()) if spec.past else 0
    cells = sum(part.rows["train"] * row_cells + part.tally.bag_items for part in counted)
    # While they are few, smaller ones fit the CPU's cache and share out better among the threads.
    small = cells * _CELL_BYTES // partition_size
    return 1 + max(small // _BUCKET_PER_PARTITION_BYTE, min(small, _FEW_BUCKETS))


def _collect(
    encoded: list[encoding.EncodedPartition],
) -> tuple[dict[str, dict[str, int]], dict[str, ColumnStats]]:
    files: dict[str, dict[str, int]] = {}
    stats: dict[str, ColumnStats] = {}
    for split in SPLITS:
        for index, part in enumerate(encoded):
            if own := part.stats.get(split):
                stats.setdefault(split, ColumnStats()).add(own)
                files.setdefault(split, {})[part_name(index)] = own.rows
    return files, stats
