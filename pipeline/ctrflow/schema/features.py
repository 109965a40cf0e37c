"""The feature schema: the one owner of the encoded columns' order, types and table sizes."""

from ctrflow.config.data import Task
from ctrflow.settings import Record

ROW_ID = "__row__"
WEIGHT = "__weight__"


class SparseFeature(Record):
    name: str
    table: str
    multi_valued: bool = False


class Schema(Record):
    label: str
    task: Task
    dense: list[str]
    sparse: list[SparseFeature]  # the single-valued ones come first
    tables: dict[str, int]  # the rows of each table
    transform: str  # the fingerprint of the transform that gives the ids their meaning

    @property
    def single_valued(self) -> list[str]:
        return [feature.name for feature in self.sparse if not feature.multi_valued]

    @property
    def multi_valued(self) -> list[str]:
        return [feature.name for feature in self.sparse if feature.multi_valued]

    def model_size(self) -> dict[str, int]:
        """Each column's largest id."""
        return {feature.name: self.tables[feature.table] - 1 for feature in self.sparse}
