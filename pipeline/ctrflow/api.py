"""The Python interface. Importing it loads nothing heavy."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upath import UPath

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.config.loading import ConfigSource, Overrides, load_config
from ctrflow.config.values import location
from ctrflow.errors import UserError

if TYPE_CHECKING:
    from ctrflow.serving.predictor import Predictor
    from ctrflow.transform.texts import Array

__all__ = ["Model", "RunResult", "load_config", "load_model", "run"]

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class RunResult:
    out: str
    model: str  # the selected one
    metrics: dict[str, dict[str, Any]]  # of that model, by split
    mlflow_run_id: str
    version: int  # in the registry
    outcome: str  # promoted, challenger, passed, held, rejected or superseded
    reasons: list[str]  # why it is held or rejected


class Model:
    """An exported model. Get one from `load_model`."""

    def __init__(self, predictor: "Predictor") -> None:
        self._predictor = predictor

    def predict(self, frame: Any, task: str | None = None) -> "Array":
        """One score for each raw row of `frame`.

        That is a pandas or Polars frame, an Arrow table, a dict of columns or a list of dicts.
        `task` names one of `data.tasks`, or `blend`. By default the scores are the label's.
        """
        return self._predictor.predict(frame, task)

    def rank(
        self, context: Any, items: Any, top: int | None = None, task: str | None = None
    ) -> tuple["Array", "Array"]:
        """The places in `items` of the best `top`, and their scores, best first.

        `context` is a dict, or a frame of one row, with the inputs that all items share. `items` is
        a frame of the others, or a list of values if only one input is left. They are ranked by
        `task`: by default the blend, or else the label. Equal scores keep their order, and repeated
        items are each scored. Unlike `predict`, this does not warn of unknown values.
        """
        return self._predictor.rank(context, items, top, task)


def run(config: ConfigSource, out: PathLike | None = None, overrides: Overrides = ()) -> RunResult:
    """Run every stage that is not current. `out` defaults to `runs/NAME`, or `runs/NAME/DATE`.

    `config` and `overrides` are as in `load_config`, and neither they nor a frame is changed.
    Frames are stored in `out/frames/`, with their unused columns, so that the frozen config runs
    without them, and an equal frame skips the stages. Storing one takes memory for an Arrow copy
    and its compressed file. The command is somewhat faster, since it tunes its own process's
    allocator.
    """
    from ctrflow.daily.default_date import on_newest_logs
    from ctrflow.planning.requirements import check_machine
    from ctrflow.stages.plan import plan

    config = on_newest_logs(load_config(config, overrides))
    folder = run_folder(config, None if out is None else location(out, "out"))
    check_machine(config, "run", list(config.models))
    if config.data.frames:
        from ctrflow.planning.frames import store_frames

        config = store_frames(config, folder)
    planned = plan(config, folder)

    from ctrflow.pipeline import run_all

    facts = run_all(planned).facts
    model = planned.selected().facts["model"]
    metrics = planned.evaluated(model).facts["metrics"]
    decision = (facts[key] for key in ("version", "outcome", "reasons"))
    return RunResult(str(planned.folder.root), model, metrics, planned.tracked.id, *decision)


def load_model(model: PathLike) -> Model:
    """Load a run folder, an exported model repository, or `models:/NAME@champion`."""
    return Model(open_predictor(location(model, "The model")))


def run_folder(config: Config, out: PathLike | None) -> UPath:
    day = f"/{config.daily.date}" if config.data.is_dated and config.daily.date else ""
    return storage.locate(out or f"runs/{config.name}{day}")


def open_predictor(model: PathLike, threads: int | None = None) -> "Predictor":
    from ctrflow.artifacts.damage import RESTORE, reporting
    from ctrflow.serving.predictor import Predictor

    if os.fspath(model).startswith("models:"):
        from ctrflow.tracking.registry import resolve

        registry, version = resolve(os.fspath(model))
        scratch = tempfile.TemporaryDirectory(prefix="ctrflow-")
        local = registry.download(version, scratch.name)
        with reporting(RESTORE, local, os.fspath(model)):
            return Predictor(local, scratch, threads)
    folder = storage.locate(model)
    if not folder.is_dir():
        raise UserError(
            f"{model} is not a folder. Give a run folder, a model repository, or "
            "models:/NAME@champion."
        )
    if (folder / "export").is_dir():
        folder /= "export"
    if storage.is_local(folder):
        return Predictor(Path(folder.path), None, threads)
    scratch = tempfile.TemporaryDirectory(prefix="ctrflow-")
    storage.copy_tree(folder, UPath(scratch.name))
    with reporting(None, scratch.name, folder):
        return Predictor(Path(scratch.name), scratch, threads)
