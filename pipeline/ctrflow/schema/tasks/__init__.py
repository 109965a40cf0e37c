"""One module a kind of task, by the name that `data.label.task` gives it."""

from typing import TYPE_CHECKING, Literal

from ctrflow.schema.tasks import binary, regression
from ctrflow.schema.tasks.spec import TaskSpec

TASKS: dict[str, type[TaskSpec]] = {
    "binary": binary.Binary,
    "regression": regression.Regression,
}

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(TASKS)]
