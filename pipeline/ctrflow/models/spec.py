"""`model.json`: all about a trained model but its weights."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from ctrflow.config import ModelConfig
from ctrflow.config.model import Interaction
from ctrflow.config.schema import Schema


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Architecture(_Record):
    name: Literal["dlrm"]
    embedding_dim: int
    bottom_mlp: list[int]
    interaction: Interaction
    top_mlp: list[int]

    @classmethod
    def resolve(cls, config: ModelConfig, schema: Schema) -> "Architecture":
        bottom = [64, config.embedding_dim] if config.bottom_mlp is None else config.bottom_mlp
        return cls(
            name=config.architecture,
            embedding_dim=config.embedding_dim,
            bottom_mlp=bottom if schema.dense else [],
            interaction=config.interaction_for(
                has_dense=bool(schema.dense), has_tables=bool(schema.sparse)
            ),
            top_mlp=config.top_mlp,
        )


class ConsumedFile(_Record):
    path: str
    size: int
    version: str


class Lineage(_Record):
    data_digest: str
    files: list[ConsumedFile]  # what training rows were drawn from
    parent: str | None = None  # the digest of the model that training started from


class ModelSpec(_Record):
    architecture: Architecture
    features: Schema
    lineage: Lineage
    # Scoring turns the network's output x into offset + scale * x. For a binary label, that undoes
    # negative downsampling. For regression, it undoes the standardising of the label.
    output_offset: float = 0.0
    output_scale: float = 1.0
