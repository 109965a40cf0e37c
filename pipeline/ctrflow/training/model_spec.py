"""From a `models` entry and the encoded data to the `ModelSpec` that training starts with."""

from ctrflow.config import ModelConfig
from ctrflow.dataset.encoded import Dataset
from ctrflow.models.release_1 import with_unused_keys
from ctrflow.models.spec import ArchitectureSpec, ModelSpec
from ctrflow.schema.features import Schema
from ctrflow.schema.lineage import Lineage


def new_spec(config: ModelConfig, dataset: Dataset, lineage: Lineage) -> ModelSpec:
    schema, training = dataset.features, dataset.splits["train"]
    task = schema.tasks[0].fitted(
        training.label_mean, training.label_deviation, dataset.logit_offset
    )
    return ModelSpec(
        architecture=resolve_architecture(config, schema),
        features=schema,
        lineage=lineage,
        output_offset=task.offset,
        output_scale=task.scale,
    )


def warm_start_spec(
    config: ModelConfig, schema: Schema, lineage: Lineage, parent: ModelSpec, parent_digest: str
) -> ModelSpec:
    """The parent's network and scaling, over tables that may have grown. Dropout may change."""
    files, rows = [*parent.lineage.files, *lineage.files], parent.lineage.rows + lineage.rows
    drops = parent.lineage.id_dropout if config.id_dropout is None else config.id_dropout
    lineage = lineage.model_copy(
        update={"parent": parent_digest, "files": files, "rows": rows, "id_dropout": drops}
    )
    architecture = parent.architecture.model_copy(update=config.model_dump(include={"dropout"}))
    return parent.model_copy(
        update={"architecture": architecture, "features": schema, "lineage": lineage}
    )


def resolve_architecture(config: ModelConfig, schema: Schema) -> ArchitectureSpec:
    counts = config.input_counts(len(schema.dense), len(schema.sparse))
    settings = config.settings.resolved(counts).model_dump(mode="json")
    keys, options = ({}, settings) if config.is_plugin else (settings, {})
    widths = {table: config.width_of(table, rows) for table, rows in schema.tables.items()}
    common = {"name": config.architecture, "widths": widths, "pooling": config.pooling}
    return ArchitectureSpec.model_validate(
        common | with_unused_keys(keys, counts) | {"options": options}
    )
