"""`model.json`: all about a trained model but its weights."""

from dataclasses import dataclass

from pydantic import JsonValue

from ctrflow.config import ModelConfig
from ctrflow.config.model import Init, Interaction, Pooling
from ctrflow.schema.features import Schema
from ctrflow.schema.lineage import Lineage
from ctrflow.settings import Record


class ArchitectureSpec(Record):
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
    def resolve(cls, config: ModelConfig, schema: Schema) -> "ArchitectureSpec":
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


@dataclass(frozen=True)
class TableShape:
    rows: int
    width: int


class ModelSpec(Record):
    architecture: ArchitectureSpec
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
