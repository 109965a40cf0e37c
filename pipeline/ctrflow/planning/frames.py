"""Keeping a config's data frames as files in the run folder, so that stages read files alone."""

import hashlib

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.run_folder import RunFolder, StepResult
from ctrflow.config import Config
from ctrflow.config.loading import with_frames_as
from ctrflow.readers.frames import as_parquet
from ctrflow.readers.layout import ReadSpec


def store_frames(config: Config, out: UPath) -> Config:
    """The config, with a file in place of each frame."""
    by_input: dict[str, list[str]] = {}
    for path in config.data.frames:
        by_input.setdefault(path.split("/")[-2], []).append(path)
    files: dict[str, str] = {}
    for name, paths in by_input.items():
        files |= _store(config, RunFolder(out), name, paths)
    return with_frames_as(config, files)


def _store(config: Config, folder: RunFolder, name: str, paths: list[str]) -> dict[str, str]:
    """Equal frames leave their files untouched, so the stages stay current."""
    if name.startswith("joins."):
        spec = ReadSpec.for_join(config.data, int(name.removeprefix("joins.")))
    else:
        spec = ReadSpec.for_training(config.data, config.kept_columns)
    contents = {
        f"{at:06d}.parquet": as_parquet(config.data.frames[path].rows, spec, f"data.{name}")
        for at, path in enumerate(paths)
    }

    def make(work: UPath) -> StepResult:
        for file, content in contents.items():
            with (work / file).open("wb") as stream:
                stream.write(memoryview(content))
        return StepResult()

    step = f"frames/{name}"
    digests = [hashlib.sha256(own).hexdigest() for own in contents.values()]
    folder.ensure(step, storage.fingerprint(digests), make)
    return {path: str(folder / step / file) for path, file in zip(paths, contents, strict=True)}
