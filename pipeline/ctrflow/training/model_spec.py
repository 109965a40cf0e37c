"""From a `models` entry and the encoded data to the `ModelSpec` that training starts with."""

import math
from collections.abc import Mapping

from ctrflow.config import ModelConfig
from ctrflow.dataset.encoded import Dataset, LabelStats
from ctrflow.errors import UserError
from ctrflow.models.release_1 import with_unused_keys
from ctrflow.models.spec import ArchitectureSpec, ModelSpec, TaskFit
from ctrflow.schema.features import Schema
from ctrflow.schema.lineage import Lineage
from ctrflow.schema.tasks import resampled
from ctrflow.schema.tasks.skewed import LEAST_SKEWNESS, Skewed
from ctrflow.schema.tasks.spec import TaskSpec


def new_spec(
    config: ModelConfig, dataset: Dataset, lineage: Lineage, *, may_use_log_link: bool = False
) -> ModelSpec:
    """`may_use_log_link` is about the label. Any other skewed task gets it."""
    schema, training = dataset.features, dataset.splits["train"]
    task = schema.tasks[0].fitted(
        training.label_mean, training.label_deviation, dataset.logit_offset
    )
    stats = training.labels.get(task.name)
    fits = (
        {task.name: _fit(task, stats)} if may_use_log_link and stats and _is_skewed(stats) else {}
    )
    return ModelSpec(
        architecture=resolve_architecture(config, schema),
        features=schema,
        lineage=lineage,
        output_offset=task.offset,
        output_scale=task.scale,
        fits=_with_new_tasks(fits, dataset),
    )


def warm_start_spec(
    config: ModelConfig, dataset: Dataset, lineage: Lineage, parent: ModelSpec, parent_digest: str
) -> ModelSpec:
    """The parent's network and scaling, over tables that may have grown.

    Dropout may change, and tasks may be added.
    """
    files, rows = [*parent.lineage.files, *lineage.files], parent.lineage.rows + lineage.rows
    drops = parent.lineage.id_dropout if config.id_dropout is None else config.id_dropout
    lineage = lineage.model_copy(
        update={"parent": parent_digest, "files": files, "rows": rows, "id_dropout": drops}
    )
    changes = config.model_dump(include={"dropout"}) | {
        "widths": _widths(config, dataset.features, parent)
    }
    return parent.model_copy(
        update={
            "architecture": parent.architecture.model_copy(update=changes),
            "features": dataset.features,
            "lineage": lineage,
            "fits": _with_new_tasks(parent.fits, dataset),
        }
    )


def _widths(config: ModelConfig, schema: Schema, parent: ModelSpec) -> dict[str, int]:
    added = len(schema.outcomes) - len(parent.features.outcomes)
    columns = added and added * config.network_class.tables.columns_per_task
    return {table: width + columns for table, width in parent.architecture.widths.items()}


def _with_new_tasks(fits: Mapping[str, TaskFit], dataset: Dataset) -> dict[str, TaskFit]:
    training, tasks = dataset.splits["train"], dataset.features.tasks
    if dataset.logit_offset:
        tasks = resampled(tasks, math.exp(dataset.logit_offset), training.label_mean)
    new = (task for task in tasks[1:] if task.name not in fits)
    return {**fits, **{task.name: _fit(task, training.labels[task.name]) for task in new}}


def _fit(task: TaskSpec, stats: LabelStats) -> TaskFit:
    if not stats.share:
        among = f" among those with {task.given}" if task.given else ""
        raise UserError(
            f"No training row{among} has a value for task {task.name}. Check its column, or leave "
            "the task out until the training rows have it."
        )
    is_skewed = not task.is_binary and _is_skewed(stats)
    fitted = (Skewed(task.name) if is_skewed else task).fitted(stats.mean, stats.deviation, 0.0)
    return TaskFit(
        offset=fitted.offset,
        scale=fitted.scale,
        dispersion=fitted.dispersion if isinstance(fitted, Skewed) else None,
        resampling=list(task.resampling[1:]) if task.resampling else None,
        mean=stats.mean,
        share=stats.share,
    )


def _is_skewed(stats: LabelStats) -> bool:
    return stats.skewness >= LEAST_SKEWNESS and not stats.has_negatives


def resolve_architecture(config: ModelConfig, schema: Schema) -> ArchitectureSpec:
    counts = config.input_counts(len(schema.dense) + len(schema.vectors), len(schema.sparse))
    settings = config.settings.resolved(counts).model_dump(mode="json")
    keys, options = ({}, settings) if config.is_plugin else (settings, {})
    widths = {
        table: config.width_of(table, rows, len(schema.outcomes))
        for table, rows in schema.tables.items()
    }
    common: dict[str, object] = {
        "name": config.architecture,
        "widths": widths,
        "pooling": config.pooling,
    }
    if config.network_class.reads_items:
        common["unpooled"] = [own.name for own in schema.sparse if own.of]
    return ArchitectureSpec.model_validate(
        common | with_unused_keys(keys, counts) | {"options": options}
    )
