"""Finding and checking every file that a config names."""

from ctrflow import progress, storage
from ctrflow.config import Config
from ctrflow.config.daily import DATE_FIELD, on_day
from ctrflow.config.data import SPLITS, Synthetic
from ctrflow.data.layout import InputFile, Inputs, Layout, Wanted
from ctrflow.data.model_size import rows_by_name
from ctrflow.data.reader import inspect_files
from ctrflow.data.sources import pin_file
from ctrflow.data.split_binary import is_split_binary
from ctrflow.errors import UserError
from ctrflow.runs.folder import RunFolder
from ctrflow.runs.plan import Days
from ctrflow.stages import synthesize
from ctrflow.stages.days import inspect_days


def inspect_inputs(config: Config, folder: RunFolder, days: Days | None) -> Inputs:
    data = config.data
    if data.drawn_table_rows:
        from ctrflow.exchange.drawn_input import inspect_drawn

        return inspect_drawn(config)
    if isinstance(data.train, list) and is_split_binary(data.train[0]):
        from ctrflow.exchange.binary_input import inspect_split_binary

        return inspect_split_binary(config, data.train)
    inputs = _logs(config, folder, days)
    for index, join in enumerate(data.joins):
        wanted = Wanted.for_join(data, index)
        paths = [on_day(path, days.newest if days else None) for path in join.path]
        inputs[f"joins.{index}"] = inspect_files(paths, wanted, f"{wanted.section}.path")
    if data.model_size:
        sizes = pin_file(storage.locate(data.model_size))
        rows_by_name(sizes, data.categorical)
        inputs["model_size"] = [InputFile(sizes, Layout("other"))]
    for table in config.vocabulary_tables:
        if workflow := config.etl.categorical_options(table).vocabulary_from:
            from ctrflow.features.nvtabular.vocabulary import find_vocabulary

            files = find_vocabulary(config, table, workflow)
            inputs[f"vocabulary.{table}"] = [InputFile(file, Layout("other")) for file in files]
    if config.etl.engine == "nvtabular":
        from ctrflow.features.nvtabular.engine import find_interpreter

        find_interpreter(config)
        if not storage.is_local(folder.root):
            raise UserError("etl.engine: nvtabular needs a local --out. Change one of them.")
    return inputs


def _logs(config: Config, folder: RunFolder, days: Days | None) -> Inputs:
    inputs, wanted = {}, Wanted.for_training(config.data, config.kept_columns)
    for split in SPLITS:
        if patterns := getattr(config.data, split):
            if isinstance(patterns, Synthetic):
                patterns = [synthesize.logs(folder, split, patterns.synthetic, config.seed)]
            if days and DATE_FIELD.search(patterns[0]):
                own = days.train if split == "train" else [days.newest]
                inputs[split] = inspect_days(config, patterns, own, wanted, f"data.{split}")
            else:
                inputs[split] = inspect_files(patterns, wanted, f"data.{split}")
    training = {file.source for file in inputs["train"]}
    for split in SPLITS[1:]:
        for file in inputs.get(split, []):
            if file.source in training:
                progress.warn(
                    f"{file.source} is in both data.train and data.{split}, so its metrics will "
                    "flatter the model."
                )
    return inputs
