"""Training on synthetic batches, to try tables of any size without data."""

from upath import UPath

from ctrflow import storage
from ctrflow.config import Config, DataConfig
from ctrflow.config.data import SPLITS
from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.synthetic_batches import SyntheticSplit
from ctrflow.errors import UserError
from ctrflow.etl.pre_encoded.identity import save_identity_transform, scan, unusable_settings
from ctrflow.etl.profile import PROFILE, profile
from ctrflow.readers.layout import Inputs

_ROWS_TO_MEASURE = 100_000  # the training rows' click rate is taken from these


def inspect_synthetic(config: Config) -> Inputs:
    if unusable := unusable_settings(config, {"valid", "test"}):
        raise UserError(
            f"data.train.table_rows asks for batches that are encoded already, so {min(unusable)} "
            "cannot take effect. Remove it."
        )
    return {split: [] for split in _rows(config.data)}


def adopt_synthetic(config: Config, out: UPath) -> Dataset:
    table_rows, tables = config.data.synthetic_table_rows, len(config.data.categorical)
    schema = save_identity_transform(config, (table_rows * tables)[:tables], out)
    splits, digests, stats = {}, {}, {}
    for split, rows in _rows(config.data).items():
        measured = min(rows, _ROWS_TO_MEASURE) if split == "train" else rows
        batches = SyntheticSplit(measured, config.seed, split, schema)
        stats[split], digest = scan(batches, "synthetic", schema, split, out)
        stats[split].rows, digests[split] = rows, storage.fingerprint(digest, rows)[:16]
        splits[split] = stats[split].split_info(synthetic_seed=config.seed)
    PROFILE.write(out / "profile.json", profile(stats, {}, bad_rows=0))
    return Dataset(features=schema, splits=splits, digests=digests)


def _rows(data: DataConfig) -> dict[str, int]:
    given = {split: getattr(data, split) for split in SPLITS}
    rows = {split: source.synthetic for split, source in given.items() if source}
    return {"train": rows["train"], "valid": min(rows["train"] // 10 + 1, _ROWS_TO_MEASURE)} | rows
