"""An input of a run as an MLflow dataset, which names its files."""

import json
import os
from collections.abc import Sequence

from mlflow.entities import Dataset, DatasetInput, InputTag

from ctrflow.readers.layout import InputFile

ALL_FILES = "inputs.json"  # an artifact, since the list of runs loads each run's datasets
_MOST_FILES = 28  # the page does not scroll through more
_LONGEST_LINE = 80  # MLflow's page cuts off the rest


def as_dataset(name: str, digest: str, files: Sequence[InputFile], context: str) -> DatasetInput:
    paths = list(dict.fromkeys(file.source.path for file in files)) or ["synthetic"]
    folder = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071, as commonpath mangles URLs
    uri = folder if folder and len(paths) > 1 else paths[0]
    kind = "s3" if uri.startswith("s3://") else "http" if "://" in uri else "local"
    source = {"uri": uri, "files": len(paths)} | ({"url": uri} if kind == "http" else {})

    # The page shows a profile's entries line by line, and of the source only its address.
    profile: dict[str, object] = {"files": len(paths)}
    if days := sorted({file.day for file in files if file.day}):
        profile["days"] = days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
    if len(paths) > _MOST_FILES:
        profile["all files"] = f"in the artifact {ALL_FILES}"
    for number, path in enumerate(paths[:_MOST_FILES], 1):
        line = path.removeprefix(f"{folder}/")
        is_long = len(line) > _LONGEST_LINE
        profile[f"file {number}"] = f"…{line[1 - _LONGEST_LINE :]}" if is_long else line
    dataset = Dataset(name, digest, kind, json.dumps(source), profile=json.dumps(profile))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])
