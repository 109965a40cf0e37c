"""The ETL's entry: raw logs go through its passes, and encoded inputs are adopted as they are."""

from upath import UPath

from ctrflow import storage
from ctrflow.config import Config, DataConfig
from ctrflow.dataset.encoded import Dataset
from ctrflow.etl.cache import Cache
from ctrflow.etl.job import Carry, Extension
from ctrflow.etl.passes import run_etl
from ctrflow.etl.past.state import NEWEST, StateInfo
from ctrflow.etl.pre_encoded.split_binary import adopt_split_binary
from ctrflow.etl.pre_encoded.synthetic_batches import adopt_synthetic
from ctrflow.readers.layout import Inputs


def encode_inputs(
    config: Config,
    inputs: Inputs,
    out: UPath,
    parent: Extension | None,
    carry: Carry | None,
    cache: Cache | None,
) -> Dataset:
    if config.data.synthetic_table_rows:
        return adopt_synthetic(config, out)
    if inputs["train"][0].layout.format == "split_binary":
        return adopt_split_binary(config, inputs, out)
    return run_etl(config, inputs, out, parent, carry, cache)


def content_digests(dataset: Dataset, data: DataConfig, seed: int, out: UPath) -> dict[str, str]:
    """Of the rows and not the files, so one that was only touched or converted retrains nothing."""
    choice_of_rows = data.model_dump(include={"split", "downsample"})
    content = [dataset.digests.get(origin) for origin in ("train", "valid")]
    features = dataset.features.model_dump()
    training = storage.fingerprint(features, content, seed, choice_of_rows, data.held_out_shares)
    digests = {"training": training, "test": dataset.digests.get("test", "")}
    if data.past:  # any row that was counted may have shaped a training row's features
        digests["past"] = StateInfo.read(out / NEWEST).digest
        digests["training"] = storage.fingerprint(training, digests["past"])
    return digests
