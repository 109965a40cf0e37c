"""The ETL, pass by pass: parse, count, merge, encode and shuffle."""

import math
import uuid
from collections import Counter
from functools import partial
from itertools import accumulate

from upath import UPath

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.config.data import SPLITS
from ctrflow.data.encoded import Dataset, SplitInfo
from ctrflow.data.layout import InputFile
from ctrflow.errors import UserError
from ctrflow.features.counting import Counted, count_partition
from ctrflow.features.encoding import Encoded, encode_partition, part_name, shuffle_bucket
from ctrflow.features.executor import Executor, open_executor
from ctrflow.features.fitting import save_fitted, save_unfitted, schema_of
from ctrflow.features.job import Job, Partition
from ctrflow.features.parsing import parse_inputs
from ctrflow.features.profile import PROFILE, Tally, profile
from ctrflow.features.splits import plan_splits
from ctrflow.features.vocabularies import fit_vocabularies, shard_counts
from ctrflow.transform.spec import TransformSpec

_BUCKET_PER_PARTITION_BYTE = 4
_CELL_BYTES = 4


def run_etl(config: Config, inputs: dict[str, list[InputFile]], out: UPath) -> Dataset:
    """Write the encoded splits, the transform and the profile into the empty folder `out`."""
    scratch = storage.make_folder(out / f"scratch-{uuid.uuid4().hex[:8]}")
    with open_executor(config.etl) as executor:
        dataset = _run(Job(config, out, scratch, executor.partition_size), executor, inputs)
    storage.remove_tree(scratch)
    dataset.save(out)
    return dataset


def _run(job: Job, executor: Executor, inputs: dict[str, list[InputFile]]) -> Dataset:
    unfitted, joins_digest = save_unfitted(job, inputs)
    parsed = parse_inputs(job, executor, inputs)
    splitter = plan_splits(job, executor, parsed.training)

    shards = shard_counts(job, parsed.distinct_bytes)
    counted = executor.map(
        "counting", partial(count_partition, job, splitter, shards), parsed.partitions
    )
    fitted_on = counted[: len(parsed.training)]
    if not sum(part.rows["train"] for part in fitted_on):
        raise UserError("No row is left to train on. Add rows, or lower data.split.valid.")
    vocabularies = fit_vocabularies(job, executor, shards, parsed.training, fitted_on)
    spec = save_fitted(job, unfitted, joins_digest, fitted_on, vocabularies)

    buckets = _bucket_count(job, spec, fitted_on)
    tasks = list(enumerate(parsed.partitions))
    encoded = executor.map("encoding", partial(encode_partition, job, splitter, buckets), tasks)
    files, tallies = _collect(encoded)
    files["train"] = _shuffle(job, executor, parsed.partitions, encoded)

    by_table = {fitted.table.name: fitted.distinct for fitted in vocabularies}
    distinct = {
        sparse.name: by_table[sparse.table] for sparse in spec.sparse if sparse.table in by_table
    }
    PROFILE.write(job.out / "profile.json", profile(tallies, distinct, parsed.bad_rows))
    sampling = job.config.data.downsample
    return Dataset(
        features=schema_of(job.config, spec),
        splits={
            split: SplitInfo(files=files[split], label_mean=tallies[split].label_mean)
            for split in tallies
        },
        digests=_digests(parsed.partitions, counted),
        logit_offset=math.log(sampling.keep_negatives) if sampling else 0.0,
    )


def _digests(partitions: list[Partition], counted: list[Counted]) -> dict[str, str]:
    sums: Counter[str] = Counter()
    for partition, part in zip(partitions, counted, strict=True):
        sums[partition.origin] += part.digest
    return {origin: f"{total % (1 << 64):016x}" for origin, total in sums.items()}


def _bucket_count(job: Job, spec: TransformSpec, counted: list[Counted]) -> int:
    label_weight_and_key = 4
    row_cells = len(spec.dense) + len(spec.sparse) + label_weight_and_key
    cells = sum(part.rows["train"] * row_cells + part.bag_items for part in counted)
    return 1 + cells * _CELL_BYTES // (job.partition_size * _BUCKET_PER_PARTITION_BYTE)


def _collect(encoded: list[Encoded]) -> tuple[dict[str, dict[str, int]], dict[str, Tally]]:
    files: dict[str, dict[str, int]] = {}
    tallies: dict[str, Tally] = {}
    for split in SPLITS:
        for index, part in enumerate(encoded):
            if tally := part.tallies.get(split):
                tallies.setdefault(split, Tally()).add(tally)
                files.setdefault(split, {})[part_name(index)] = tally.rows
    return files, tallies


def _shuffle(
    job: Job, executor: Executor, partitions: list[Partition], encoded: list[Encoded]
) -> dict[str, int]:
    for partition in partitions:  # frees the disk before the output is written
        partition.parsed(job).unlink()
    rows: Counter[int] = Counter()
    for part in encoded:
        rows += part.bucket_rows
    buckets = sorted(rows)
    first_rows = accumulate((rows[bucket] for bucket in buckets), initial=0)
    scattered = [p for p, part in zip(partitions, encoded, strict=True) if part.bucket_rows]
    tasks = list(zip(buckets, first_rows, strict=False))
    executor.map("shuffling", partial(shuffle_bucket, job, scattered), tasks)
    return {part_name(bucket): rows[bucket] for bucket in buckets}
