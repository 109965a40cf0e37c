"""One module a kind of task, by the name that `data.label.task` gives it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from ctrflow.schema.tasks import binary, regression
from ctrflow.schema.tasks.spec import Resampling, TaskSpec

TASKS: dict[str, type[TaskSpec]] = {
    "binary": binary.Binary,
    "regression": regression.Regression,
}

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(TASKS)]


def resampled(tasks: Sequence[TaskSpec], kept: float, click_rate: float = 1) -> list[TaskSpec]:
    """For rows that have the share `kept` of the label's non-clicks, and then this `click_rate`.

    An offset undoes that for the label, and a task that follows a click has lost no row.
    """
    main, mean_weight = tasks[0].name, click_rate + (1 - click_rate) / kept
    weights, unaffected = Resampling(main, 1 / mean_weight, 1 / kept / mean_weight), {main}
    for task in tasks:
        unaffected |= {task.name} if task.given in unaffected else set()
    return [own if own.name in unaffected else replace(own, resampling=weights) for own in tasks]
