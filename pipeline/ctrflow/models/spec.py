"""`model.json`: all about a trained model but its weights."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import ConfigDict

from ctrflow.models.architectures import BUILT_IN
from ctrflow.models.network import Network, Signature
from ctrflow.models.plugins import find_architecture
from ctrflow.models.settings import Pooling
from ctrflow.schema.features import Schema
from ctrflow.schema.lineage import Lineage
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.settings import Record


class ArchitectureSpec(Record):
    """Its other keys are the architecture's resolved settings. A plug-in's are under `options`."""

    model_config = ConfigDict(extra="allow")

    name: str
    widths: dict[str, int]  # of each table
    pooling: Pooling

    @property
    def network_class(self) -> type[Network]:
        return find_architecture(self.name)

    @property
    def settings(self) -> Any:
        stored, kind = self.model_extra or {}, self.network_class.settings_class
        if self.name not in BUILT_IN:
            return kind(**stored["options"])
        return kind(**{key: stored[key] for key in kind.model_fields if key in stored})


@dataclass(frozen=True)
class TableShape:
    rows: int
    width: int


class ModelSpec(Record):
    architecture: ArchitectureSpec
    features: Schema
    lineage: Lineage
    # The main task's. They undo negative downsampling, or the standardising of the label.
    output_offset: float = 0.0
    output_scale: float = 1.0

    @property
    def tasks(self) -> list[TaskSpec]:
        main, *others = self.features.tasks
        return [replace(main, offset=self.output_offset, scale=self.output_scale), *others]

    @property
    def signature(self) -> Signature:
        widths = {own.name: self.architecture.widths[own.table] for own in self.features.sparse}
        return Signature(self.features.dense, widths, self.tasks, tuple(self.features.counters))

    @property
    def tables(self) -> dict[str, TableShape]:
        widths = self.architecture.widths
        return {name: TableShape(rows, widths[name]) for name, rows in self.features.tables.items()}

    @property
    def vector_widths(self) -> list[int]:
        return self.signature.widths
