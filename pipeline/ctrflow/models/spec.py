"""`model.json`: all about a trained model but its weights."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic import ConfigDict

from ctrflow.models.architectures import BUILT_IN
from ctrflow.models.items import SequenceShape
from ctrflow.models.network import Network, Signature
from ctrflow.models.plugins import find_architecture
from ctrflow.models.settings import Pooling
from ctrflow.schema.features import Schema, SparseFeature
from ctrflow.schema.lineage import Lineage
from ctrflow.schema.tasks.skewed import Skewed
from ctrflow.schema.tasks.spec import Resampling, TaskSpec
from ctrflow.settings import Record, added_field


class ArchitectureSpec(Record):
    """Its other keys are the architecture's resolved settings. A plug-in's are under `options`."""

    model_config = ConfigDict(extra="allow")

    name: str
    widths: dict[str, int]  # of each table
    pooling: Pooling
    unpooled: list[str] = added_field([])  # the sequences that it gets item by item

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


class TaskFit(Record):
    """What a task took from the training labels when it was first trained."""

    offset: float
    scale: float
    dispersion: float | None  # if it has the log link
    resampling: list[float] | None  # the weights of the label's clicks and of its other rows
    mean: float
    share: float  # of the rows, that it trains on

    def applied(self, task: TaskSpec, label: str) -> TaskSpec:
        resampling = Resampling(label, *self.resampling) if self.resampling else None
        task = replace(task, offset=self.offset, scale=self.scale, resampling=resampling)
        return task if self.dispersion is None else Skewed(**vars(task), dispersion=self.dispersion)


class ModelSpec(Record):
    architecture: ArchitectureSpec
    features: Schema
    lineage: Lineage
    # The main task's. They undo negative downsampling, or the standardising of the label.
    output_offset: float = 0.0
    output_scale: float = 1.0
    # Of the other tasks, in the order of their weights; and of the main one if it has the log link.
    fits: dict[str, TaskFit] = added_field({})

    @property
    def tasks(self) -> list[TaskSpec]:
        main, *others = self.features.tasks
        main = replace(main, offset=self.output_offset, scale=self.output_scale)
        unfitted = {task.name: task for task in (main, *others)}
        fitted = {name: fit.applied(unfitted[name], main.name) for name, fit in self.fits.items()}
        return list(({main.name: main} | fitted).values())

    @property
    def pooled(self) -> list[SparseFeature]:
        """They come before the unpooled ones."""
        return [own for own in self.features.sparse if own.name not in self.architecture.unpooled]

    @property
    def signature(self) -> Signature:
        features, widths = self.features, self.architecture.widths
        components = [
            f"{name}[{at}]" for name, size in features.vectors.items() for at in range(size)
        ]
        return Signature(
            dense=[*components, *features.dense],
            looked_up={own.name: widths[own.table] for own in self.pooled},
            tasks=self.tasks,
            counters=tuple(features.counters),
            content_vectors=features.vectors,
            sequences={
                own.name: SequenceShape(own.of, widths[own.table], own.length)
                for own in features.sparse
                if own.name in self.architecture.unpooled and own.of and own.length
            },
        )

    @property
    def tables(self) -> dict[str, TableShape]:
        widths = self.architecture.widths
        return {name: TableShape(rows, widths[name]) for name, rows in self.features.tables.items()}

    @property
    def vector_widths(self) -> list[int]:
        return [self.architecture.widths[own.table] for own in self.pooled]
