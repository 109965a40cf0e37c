"""The stages in their order."""

from ctrflow.runs.folder import Manifest
from ctrflow.stages.etl import etl
from ctrflow.stages.evaluate import evaluate
from ctrflow.stages.export import export
from ctrflow.stages.promote import promote
from ctrflow.stages.run import Run
from ctrflow.stages.select import select
from ctrflow.stages.train import train

ONCE = {"etl": etl, "select": select, "export": export, "promote": promote}
FOR_EACH_MODEL = {"train": train, "evaluate": evaluate}


def run_all(run: Run) -> Manifest:
    """Returns the promotion's manifest."""
    etl(run)
    for name in run.config.models:
        train(run, name)
        evaluate(run, name)
    select(run)
    export(run)
    return promote(run)
