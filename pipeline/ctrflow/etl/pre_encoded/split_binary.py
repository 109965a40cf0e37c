"""Training on split-binary files where they lie. They are checked once, and not copied."""

from upath import UPath

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.dataset import split_binary
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import UserError
from ctrflow.etl.pre_encoded.identity import save_identity_transform, scan, unusable_settings
from ctrflow.etl.profile import PROFILE, profile
from ctrflow.readers.layout import FileLayout, InputFile, Inputs
from ctrflow.readers.model_size import read_table_rows
from ctrflow.readers.provenance import record_of
from ctrflow.readers.sources import pin_file


def inspect_split_binary(config: Config, patterns: list[str]) -> Inputs:
    """Pin the files, and check their sizes against the config and `model_size.json`."""
    _refuse_other_settings(config, patterns)
    root, data = storage.locate(patterns[0]), config.data
    sizes = pin_file(root / "model_size.json")
    tables = list(read_table_rows(sizes).values())
    if len(tables) != len(data.categorical):
        raise UserError(
            f"{sizes} has {len(tables)} tables, but data.categorical names "
            f"{len(data.categorical)}. Name each cat_N.bin, in order."
        )
    widths = {split_binary.LABELS: (1, "")}
    if data.dense or (root / "train" / split_binary.NUMBERS).is_file():
        widths[split_binary.NUMBERS] = (2 * len(data.dense), "data.dense names each of its columns")
    for index, rows in enumerate(tables):
        advice = f"entry {index + 1} of {sizes} is its largest id (they are matched by position)"
        widths[split_binary.id_file(index)] = (split_binary.id_type(rows).itemsize, advice)
    inputs = {"model_size": [InputFile(sizes, FileLayout("other"))]}
    for split, folder in split_binary.FOLDERS.items():
        files = [pin_file(root / folder / name) for name in widths]
        if not (rows := files[0].size):
            raise UserError(f"{files[0]} has no rows. Write the data again.")
        for file, (width, advice) in zip(files, widths.values(), strict=True):
            if file.size != rows * width:
                raise UserError(
                    f"{file} has {file.size:,} bytes, but {rows:,} rows of {width} take "
                    f"{rows * width:,}. Check that it is whole, and that {advice}."
                )
        inputs[split] = [InputFile(file, FileLayout("split_binary")) for file in files]
    return inputs


def adopt_split_binary(config: Config, inputs: Inputs, out: UPath) -> Dataset:
    table_rows = list(read_table_rows(inputs["model_size"][0].source).values())
    schema = save_identity_transform(config, table_rows, out)
    splits, digests, stats, read = {}, {}, {}, {}
    for split in split_binary.FOLDERS:
        files = [file.source for file in inputs[split]]
        rows = split_binary.BinarySplit(files, schema, held_out=split != "train")
        origin = files[0].path.rpartition("/")[0]
        stats[split], digests[split] = scan(rows, origin, schema, split, out)
        splits[split] = stats[split].split_info(binary_files=files)
        read[split] = [record_of(inputs[split][0], range(rows.rows), None)]
    PROFILE.write(out / "profile.json", profile(stats, {}, bad_rows=0))
    offset = config.data.logit_offset
    return Dataset(features=schema, splits=splits, digests=digests, logit_offset=offset, read=read)


def _refuse_other_settings(config: Config, patterns: list[str]) -> None:
    data, unusable = config.data, unusable_settings(config, {"downsample"})
    if data.downsample and data.downsample.already_done != ["train"]:
        unusable.append("data.downsample, unless already_done is [train],")
    if unusable or len(patterns) > 1:
        raise UserError(
            "data.train is split-binary data, which is used as it is, so "
            f"{min(unusable, default='a second path')} cannot take effect. Remove it."
        )
