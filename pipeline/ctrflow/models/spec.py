"""`model.json`: all about a trained model but its weights."""

from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict, JsonValue

from ctrflow.config import ModelConfig
from ctrflow.config.model import Init, Interaction, Pooling
from ctrflow.config.schema import Schema
from ctrflow.data.provenance import ReadFile


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Architecture(_Record):
    """The config's keys of the same names, with the automatic ones worked out."""

    name: str
    widths: dict[str, int]  # of each table
    pooling: Pooling
    bottom_mlp: list[int]
    interaction: Interaction
    top_mlp: list[int]
    batch_norm: bool
    batch_norm_inputs: bool
    dropout: float
    init: Init
    cross_layers: int
    cross_rank: int | None
    second_mlp: list[int]
    heads: int
    options: dict[str, JsonValue]

    @classmethod
    def resolve(cls, config: ModelConfig, schema: Schema) -> "Architecture":
        has_dense, bottom = bool(schema.dense), config.bottom_mlp
        if bottom is None:
            bottom = [64, 16 if config.embedding_dim == "auto" else config.embedding_dim]
        return cls(
            name=config.architecture,
            widths={table: config.width_of(table, rows) for table, rows in schema.tables.items()},
            bottom_mlp=bottom if has_dense and config.architecture != "autofm" else [],
            interaction=config.interaction_for(has_dense=has_dense, has_tables=bool(schema.sparse)),
            **config.model_dump(include=set(cls.model_fields) - {"bottom_mlp", "interaction"}),
        )


class Series(_Record):
    """Of a model from dated logs: what it and its ancestors have trained on."""

    days: list[str]
    compatibility: str  # a digest of the settings that a successor must share
    rebuilt_on: str  # the newest day at the last start from scratch
    rebuilt_rows: dict[str, int]  # of each table, at that time
    rebuild_lost_on: str | None = None  # the newest day of a later rebuild that the gate rejected
    earlier_steps: int = 0  # the ancestors'


class Lineage(_Record):
    data_digest: str
    files: list[ReadFile]  # what training rows were drawn from
    rows: int  # that it and its ancestors trained on, each counted once
    parent: str | None = None  # the digest of the model that training started from
    series: Series | None = None


@dataclass(frozen=True)
class TableShape:
    rows: int
    width: int


class ModelSpec(_Record):
    architecture: Architecture
    features: Schema
    lineage: Lineage
    # Scoring turns the network's output x into offset + scale * x. For a binary label, that undoes
    # negative downsampling. For regression, it undoes the standardising of the label.
    output_offset: float = 0.0
    output_scale: float = 1.0

    @property
    def tables(self) -> dict[str, TableShape]:
        widths = self.architecture.widths
        return {name: TableShape(rows, widths[name]) for name, rows in self.features.tables.items()}

    @property
    def vector_widths(self) -> list[int]:
        """Of each looked-up column. A network gets their vectors side by side, in this order."""
        return [self.architecture.widths[feature.table] for feature in self.features.sparse]
