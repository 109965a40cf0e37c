"""`data.label` and `data.tasks`: the outcomes that a model predicts."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ctrflow.errors import nearest, quoted
from ctrflow.schema.tasks import TASKS, TaskName
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.settings import Column, Section, Text, Texts, repeated

MAIN, BLEND = "label", "blend"  # what the config calls the label's task, and the tasks' blend
MOST_TASKS = 64


class Label(Section):
    """A plain column holds 0 and 1, -1 and 1, true and false, t and f, or yes and no.

    In an architecture that learns several tasks, a skewed regression label gets the same loss as
    [a skewed task](#datatasksname).
    """

    column: Column = Field(description="The column that holds the outcome.")
    above: float | None = Field(None, description="A number above this is a click.")
    positive: Texts = Field([], description="The values that are clicks.")
    negative: Texts = Field(
        [], description="The values that are not clicks. List them if there is more than one."
    )
    task: TaskName = Field("binary", description="`regression` predicts the number itself.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.above is not None) + bool(self.positive) + (not self.spec.is_binary) > 1:
            raise ValueError("give only one of above, positive and task: regression.")
        if self.negative and not self.positive:
            raise ValueError("negative needs positive too.")
        if value := repeated(self.positive + self.negative):
            raise ValueError(f"{value} is listed twice.")
        return self

    @property
    def spec(self) -> TaskSpec:
        return TASKS[self.task](self.column)

    @property
    def is_number(self) -> bool:
        return self.above is not None or not self.spec.is_binary


class TaskConfig(Label):
    """A task's column cannot also be a feature.

    A regression target without negative values whose skewness is 1.5 or more trains with a log link
    and the Tweedie loss of power 1.5. Any other trains standardised, with squared error. Either way
    the score is the expected value in the column's own unit.
    """

    weight: float = Field(
        1.0, gt=0, description="The factor on this task's loss, where the label's is 1."
    )
    given: Text | None = Field(
        None,
        description="`label` or a binary task that must happen first. Where it did not happen, an "
        "empty cell counts as 0, and any value but 0 is a bad row. If some clicks' outcomes are "
        "unknown, the metrics weight the unclicked rows down in proportion, so that calibration "
        "stays fair.",
    )


def column_alone(raw: Any) -> Any:
    return {"column": raw} if isinstance(raw, str | int) else raw


Task = Annotated[TaskConfig, BeforeValidator(column_alone)]


def task_problems(label: Label, tasks: Mapping[str, TaskConfig]) -> Iterator[str]:
    for name, own in tasks.items():
        if not re.fullmatch(r"[A-Za-z0-9_]{1,60}", name):
            yield (
                f"the task {quoted(name)} becomes an output's name, so use up to 60 letters, "
                "digits and _."
            )
        if name in (MAIN, BLEND, label.column):
            yield f"a task cannot be called {name}, which names the label or the blend. Rename it."
        if own.given not in (None, MAIN, label.column, *tasks):
            hint = nearest(str(own.given), [MAIN, *tasks]) or " Name label or a task."
            yield f"tasks.{name}.given is {own.given}, which is not a task.{hint}"
        if own.given and not tasks.get(own.given, label).spec.is_binary:
            yield f"tasks.{name}.given is {own.given}, which is not binary. Name one that is."
    for name in tasks.keys() - in_order(label, tasks).keys():
        yield f"the `given` of task {name} leads in a circle. Remove one."


def in_order(label: Label, tasks: Mapping[str, TaskConfig]) -> dict[str, TaskConfig]:
    """Each after the one that it is given. The label's task is called by its column there."""
    ordered: dict[str, TaskConfig] = {}
    for _ in tasks:
        for name, own in tasks.items():
            given = label.column if own.given == MAIN else own.given
            if name not in ordered and given in (None, label.column, *ordered):
                ordered[name] = own.model_copy(update={"given": given})
    return ordered
