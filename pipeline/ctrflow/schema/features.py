"""The schema: the one owner of the features' order, kinds and table sizes, and of the tasks."""

from functools import cached_property

from ctrflow.schema.tasks import TASKS, TaskName
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.settings import Record, added_field
from ctrflow.transform.features import FeatureSpec
from ctrflow.transform.inputs import Places, places_of
from ctrflow.transform.kinds.bag import BagFeature
from ctrflow.transform.kinds.dense import DenseFeature
from ctrflow.transform.kinds.id import IdFeature

ROW_ID = "__row__"
WEIGHT = "__weight__"


class SparseFeature(Record):
    name: str
    table: str
    multi_valued: bool = False


class Schema(Record):
    """Its fields are the stored form. `specs` and `tasks` are what they mean."""

    label: str
    task: TaskName
    dense: list[str]
    sparse: list[SparseFeature]  # the single-valued ones come first
    tables: dict[str, int]  # the rows of each table
    transform: str  # the fingerprint of the transform that gives the ids their meaning
    counters: list[str] = added_field([])  # whose measures are the last dense features

    @cached_property
    def specs(self) -> list[FeatureSpec]:
        return [DenseFeature(name) for name in self.dense] + [
            (BagFeature if own.multi_valued else IdFeature)(own.name, own.table)
            for own in self.sparse
        ]

    @cached_property
    def places(self) -> Places:
        return places_of(self.specs)

    @property
    def tasks(self) -> list[TaskSpec]:
        """The first is the main one: it selects, and is served as `score`."""
        return [TASKS[self.task](self.label)]

    @property
    def single_valued(self) -> list[str]:
        return [feature.name for feature in self.sparse if not feature.multi_valued]

    def model_size(self) -> dict[str, int]:
        """Each column's largest id."""
        return {feature.name: self.tables[feature.table] - 1 for feature in self.sparse}
