"""The stages in their order."""

from dataclasses import replace

from ctrflow import progress
from ctrflow.artifacts.run_folder import Manifest
from ctrflow.config.search_checks import entry_with
from ctrflow.daily.retention import tidy
from ctrflow.errors import StageError
from ctrflow.full_disk import is_full_disk, naming_full_disk
from ctrflow.runs.run import Run
from ctrflow.stages.etl import etl
from ctrflow.stages.evaluate import evaluate
from ctrflow.stages.export import export
from ctrflow.stages.promote import promote
from ctrflow.stages.search import search
from ctrflow.stages.select import select
from ctrflow.stages.train import train
from ctrflow.storage import Json


def finish(run: Run) -> Manifest:
    """Promote, once MLflow has all that it missed while it was down."""
    run.exported()
    missed = replace(run, is_catching_up=True)
    etl(missed)
    for name in run.all_evaluated():
        train(missed, name)
        evaluate(missed, name)
    select(missed)
    return promote(run)


ONCE = {"etl": etl, "select": select, "export": export, "promote": finish}
FOR_EACH_MODEL = {"train": train, "evaluate": evaluate}


def run_all(run: Run) -> Manifest:
    """Returns the promotion's manifest."""
    with naming_full_disk(run.folder.root):
        promotion = _run_stages(run)
    tidy(run.config, run.folder.root)
    return promotion


def search_all(run: Run, names: list[str], trials: int | None) -> Json:
    """Only the ETL and the tuning. Returns the winners, as entries of `models`."""
    etl(run)
    winners = {
        name: entry_with(run.config.models[name], search(run, name, trials).settings)
        for name in names
    }
    with run.tracked.store.unless_down():
        run.tracked.set_status("FINISHED")
    return winners


def _run_stages(run: Run) -> Manifest:
    etl(run)
    failed = 0
    for name in run.config.models:
        try:
            train(run, name)
            evaluate(run, name)
        except StageError as error:
            if (failed := failed + 1) == len(run.config.models) or is_full_disk(error):
                raise
            progress.warn(f"model {name} failed, and the others continue. {error}")
    select(run)
    export(run)
    return finish(run)
