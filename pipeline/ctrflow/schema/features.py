"""The schema: the one owner of the features' order, kinds and table sizes, and of the tasks."""

from functools import cached_property
from typing import Any

from ctrflow.schema.tasks import TASKS, TaskName
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.settings import Record, added_field
from ctrflow.transform.features import FeatureSpec
from ctrflow.transform.inputs import Places, places_of
from ctrflow.transform.kinds.bag import BagFeature
from ctrflow.transform.kinds.dense import DenseFeature
from ctrflow.transform.kinds.id import IdFeature
from ctrflow.transform.kinds.vector import VectorFeature

ROW_ID = "__row__"
WEIGHT = "__weight__"
POSITION = "__position__"


def task_column(name: str) -> str:
    """Of a task beside the label. Its name may be a feature's too."""
    return f"__task_{name}__"


class SparseFeature(Record):
    name: str
    table: str
    multi_valued: bool = False
    of: str | None = added_field(None)  # the feature whose values a sequence lists
    length: int | None = added_field(None)  # the most that it has


class Outcome(Record):
    """A task beside the label."""

    name: str
    task: TaskName
    weight: float
    given: str | None
    definition: dict[str, Any]  # how its column is read

    def means_the_same(self, other: "Outcome") -> bool:
        return self.model_copy(update={"weight": other.weight}) == other


class Schema(Record):
    """Its fields are the stored form. `specs` and `tasks` are what they mean."""

    label: str
    task: TaskName
    dense: list[str]
    sparse: list[SparseFeature]  # the single-valued ones come first
    tables: dict[str, int]  # the rows of each table
    transform: str  # the fingerprint of the transform that gives the ids their meaning
    counters: list[str] = added_field([])  # whose measures are the last dense features
    vectors: dict[str, int] = added_field({})  # the length of each
    outcomes: list[Outcome] = added_field([])  # each after the one that it is given
    position: str | None = added_field(None)

    @cached_property
    def specs(self) -> list[FeatureSpec]:
        return [
            *(DenseFeature(name) for name in self.dense),
            *(
                (BagFeature if own.multi_valued else IdFeature)(own.name, own.table)
                for own in self.sparse
            ),
            *(VectorFeature(name) for name in self.vectors),
        ]

    @cached_property
    def places(self) -> Places:
        return places_of(self.specs)

    @property
    def tasks(self) -> list[TaskSpec]:
        """The first is the main one: it selects, and is served as `score`."""
        others = (TASKS[o.task](o.name, weight=o.weight, given=o.given) for o in self.outcomes)
        return [TASKS[self.task](self.label), *others]

    @property
    def label_columns(self) -> dict[str, str]:
        """Of each task, in the encoded rows."""
        return {self.label: self.label} | {own.name: task_column(own.name) for own in self.outcomes}

    def shared_outcomes(self, other: "Schema") -> list[str]:
        return [a.name for a in self.outcomes if any(map(a.means_the_same, other.outcomes))]

    @property
    def single_valued(self) -> list[str]:
        return [feature.name for feature in self.sparse if not feature.multi_valued]

    def model_size(self) -> dict[str, int]:
        """Each column's largest id."""
        return {feature.name: self.tables[feature.table] - 1 for feature in self.sparse}
