"""Finding and checking every file that a config names."""

from ctrflow import progress, storage
from ctrflow.artifacts.plan import TrainingDays
from ctrflow.artifacts.run_folder import RunFolder
from ctrflow.config import Config
from ctrflow.config.daily import DATE_FIELD
from ctrflow.config.data import SPLITS, Synthetic
from ctrflow.daily.days import days_read, inspect_days
from ctrflow.dataset.split_binary import is_split_binary
from ctrflow.errors import UserError, nearest
from ctrflow.onboarding import synthesize
from ctrflow.readers.absent_columns import check_absent, is_found_later, lacks
from ctrflow.readers.dated_tables import inspect_side_table
from ctrflow.readers.layout import FileLayout, InputFile, Inputs, ReadSpec
from ctrflow.readers.model_size import rows_by_name
from ctrflow.readers.reader import inspect_files
from ctrflow.readers.sources import pin_file
from ctrflow.readers.tables.paths import steady_snapshots


@steady_snapshots()
def inspect_inputs(config: Config, folder: RunFolder, days: TrainingDays | None) -> Inputs:
    data = config.data
    if data.synthetic_table_rows:
        from ctrflow.etl.pre_encoded.synthetic_batches import inspect_synthetic

        return inspect_synthetic(config)
    if isinstance(data.train, list) and is_split_binary(data.train[0]):
        from ctrflow.etl.pre_encoded.split_binary import inspect_split_binary

        return inspect_split_binary(config, data.train)
    inputs = _logs(config, folder, days)
    for index in range(len(data.joins)):
        inputs[f"joins.{index}"] = inspect_side_table(
            data, index, days_read(config.daily, days) if days else None
        )
        check_absent(inputs[f"joins.{index}"], ReadSpec.for_join(data, index), is_training=True)
    if data.model_size:
        sizes = pin_file(storage.locate(data.model_size))
        rows_by_name(sizes, data.categorical)
        inputs["model_size"] = [InputFile(sizes, FileLayout("other"))]
    for table in config.vocabulary_tables:
        if workflow := config.etl.categorical_options(table).vocabulary_from:
            from ctrflow.etl.nvtabular.vocabulary import find_vocabulary

            files = find_vocabulary(config.etl, table, workflow)
            inputs[f"vocabulary.{table}"] = [InputFile(file, FileLayout("other")) for file in files]
    if config.etl.engine == "nvtabular":
        from ctrflow.etl.nvtabular.engine import find_interpreter

        find_interpreter(config.etl.nvtabular_python)
        if not storage.is_local(folder.root):
            raise UserError("etl.engine: nvtabular needs a local --out. Change one of them.")
    return inputs


def _logs(config: Config, folder: RunFolder, days: TrainingDays | None) -> Inputs:
    inputs, spec = {}, ReadSpec.for_training(config.data, config.kept_columns)
    for split in SPLITS:
        if patterns := getattr(config.data, split):
            if isinstance(patterns, Synthetic):
                patterns = [synthesize.logs(folder, split, patterns.synthetic, config.seed)]
            if days and DATE_FIELD.search(patterns[0]):
                own = days.train if split == "train" else config.daily.held_out_days()[split]
                inputs[split] = inspect_days(
                    patterns, own, config.daily.marker, spec, f"data.{split}", config.data.zone
                )
            else:
                inputs[split] = inspect_files(patterns, spec, f"data.{split}", config.data.zone)
    logs = [file for files in inputs.values() for file in files]
    _check_task_columns(config, logs)
    check_absent(logs, spec, is_training=True)
    training = {file.source for file in inputs["train"]}
    for split in SPLITS[1:]:
        for file in inputs.get(split, []):
            if file.source in training:
                progress.warn(
                    f"{file.source} is in both data.train and data.{split}, so its metrics will "
                    "flatter the model."
                )
    return inputs


def _check_task_columns(config: Config, files: list[InputFile]) -> None:
    """An outcome may be newer than some files, but not than all."""
    files = [file for file in files if file.layout.format != "empty"]
    for name, task in config.data.tasks.items():
        lacking = [file for file in files if lacks(file, task.column)]
        if lacking and len(lacking) == len(files) and not is_found_later(files, task.column):
            raise UserError(
                f"{lacking[0].source} has no column {task.column}, nor has any other file."
                f"{nearest(task.column, lacking[0].layout.header)} Check data.tasks.{name}."
            )
        if lacking := [file for file in lacking if not is_found_later([file], task.column)]:
            progress.warn(
                f"{len(lacking):,} file(s), such as {lacking[0].source}, have no column "
                f"{task.column}, so task {name} is not known for their rows."
            )
