"""An entry of the `models` section."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    create_model,
    field_validator,
    model_validator,
)

from ctrflow.config.search import SearchConfig
from ctrflow.errors import listed, nearest, quoted
from ctrflow.models import release_1
from ctrflow.models.architectures import BUILT_IN, DEFAULT, IMPLIED
from ctrflow.models.network import Network
from ctrflow.models.plugins import find_architecture
from ctrflow.models.settings import InputCounts, Optimizer, Pooling, Settings, Tables, TopMlp
from ctrflow.settings import Count, Name, Section, Size, Text, Url, added_field, check_url

Precision = Literal["fp32", "tf32", "bf16"]
Strategy = Literal["basic", "memory_balanced", "memory_optimized"]
Placement = Literal["table_wise", "row_wise", "column_wise", "replicated"]
Distribution = Literal["single", "horovod", "tpu", "parameter_server"]
Positive = Annotated[float, Field(gt=0)]
Steps = Annotated[int, Field(ge=0)]

# The keys that shape each architecture.
ARCHITECTURE_KEYS = {
    name: {*own.tables.keys, *own.settings_class.model_fields} for name, own in BUILT_IN.items()
}
PLUGIN_KEYS = {*Tables().keys, "options"}

# These change where and how a model trains, and not its result.
RESOURCE_KEYS = {
    *("device", "workers", "sharding", "offload", "offload_folder", "memory_limit", "pool"),
    *("cuda_graphs", "worker_timeout_seconds", "report_every_seconds", "report_every_steps"),
    *("checkpoint_every_steps", "checkpoint_every_seconds", "checkpoint_count"),
    *("checkpoint_at_start", "keep_checkpoints"),
    *("distribution", "servers", "tpu", "xla", "python", "saved_model", "tables_npz"),
}


def _width_or_auto(value: Any) -> Any:
    if value != "auto" and (type(value) is not int or value < 1):
        raise ValueError(f"{quoted(value)} is neither a whole number of 1 or more nor auto.")
    return value


def _switch_or_path(value: Any) -> Any:
    name = str(value).rpartition("/")[2]  # paths are absolute by now
    if not isinstance(value, bool | str) or value == "" or re.fullmatch("(?i)yes|no|on|off", name):
        raise ValueError(f"{quoted(name)} is neither true, false nor a folder.")
    return check_url(value) if isinstance(value, str) else value


class Sharding(Section):
    strategy: Strategy = Field(
        "memory_balanced", description="How tables and column slices are dealt to the ranks."
    )
    replicate_below: Size | None = Field(None, description="Smaller tables are on every rank.")
    column_slice_above: Size | None = Field(None, description="Larger tables are cut by column.")
    row_slice_above: Size | None = Field(None, description="Larger tables are cut by row.")
    tables: dict[Text, Placement] = Field(
        {}, description="The placement of single tables, whatever their size."
    )
    input: Literal["model_parallel", "data_parallel"] = Field(
        "model_parallel",
        description="Under Horovod: a rank takes its tables' ids from the whole batch, or takes "
        "its own rows' and exchanges them.",
    )


class _FirstKeys(Section):
    architecture: str = Field(
        DEFAULT.name,
        description=f"{', '.join(f'`{name}`' for name in BUILT_IN)}, or your own class as "
        "`package.module:Class` or `file.py:Class`. An entry that shapes the tables or layers, or "
        f"uses TensorFlow, has `{IMPLIED.name}` by default.",
    )
    options: dict[str, JsonValue] = Field({}, description="The settings of your own class.")
    backend: Literal["torch", "tensorflow"] = Field("torch", description="What trains it.")

    embedding_dim: Annotated[int | Literal["auto"], BeforeValidator(_width_or_auto)] = Field(
        16, description="The tables' width: a number, or by each table's rows."
    )
    max_embedding_dim: Count = Field(512, description="The most that `auto` chooses.")
    embedding_dims: dict[Text, Count] = Field({}, description="The widths of single tables.")
    pooling: Pooling = Field("mean", description="Of a multi-valued column's vectors.")


def _architectures_keys() -> dict[str, Any]:
    """The fields of all built-in architectures' settings. A key has one meaning in all of them."""
    fields = {k: v for own in BUILT_IN.values() for k, v in own.settings_class.model_fields.items()}
    fields |= TopMlp.model_fields  # and not those of an architecture with other defaults
    older = {key: (fields[key].annotation, fields.pop(key)) for key in release_1.KEYS}
    return older | {
        key: Annotated[own.annotation, own, added_field(own.default)] for key, own in fields.items()
    }


if TYPE_CHECKING:  # only an architecture's own file reads its keys
    _ShapeKeys = _FirstKeys
else:
    _ShapeKeys = create_model("_ShapeKeys", __base__=_FirstKeys, **_architectures_keys())


class ModelConfig(_ShapeKeys):
    optimizer: Optimizer = Field("adagrad", description="For the layers, and the tables too.")
    learning_rate: Positive | None = Field(
        None, description="By default it follows from the architecture and the optimizer."
    )
    table_optimizer: Optimizer | None = Field(None, description="By default, `optimizer`.")
    table_learning_rate: Positive | None = Field(
        None,
        description="The default model has a rate of its own. Elsewhere it is `learning_rate`, or "
        "another optimizer's default.",
    )
    warmup_steps: Steps | None = Field(
        None,
        description="Over these, the rates rise from zero. By default, most models have none.",
    )
    decay_start: Steps | None = Field(None, description="The last step at the full rates.")
    decay_steps: Steps | None = Field(
        None, description="Over these, the rates fall to zero. With 0 they stay constant."
    )
    batch_size: Count | None = Field(
        None, description="Over all workers. By default it follows from the rows, up to 4,096."
    )
    epochs: Count | None = Field(
        None, description="Without `steps`, by default it follows from the rows, from 1 to 12."
    )
    steps: Count | None = Field(None, description="The most steps. The data repeats as needed.")
    drop_last: bool = Field(False, description="Leave out each epoch's short last batch.")
    eval_every_steps: Count | None = Field(
        None, description="Steps between validations. By default up to four an epoch."
    )
    eval_batches: Count | None = Field(
        None, description="The batches that a validation scores. By default, all."
    )
    patience: Count | None = Field(
        None, description="Stop after this many validations without a better result."
    )
    precision: Precision = Field("fp32", description="Of the layers, in training steps.")
    id_dropout: bool | None = added_field(
        None,
        description="Hide ids in training, until as many are unknown as in the validation rows. "
        "The default model does, unless it has counters.",
    )
    target_statistics: bool | None = added_field(
        None,
        description="Blend in an MLP over the labels' statistics by ids and their combinations, if "
        "that helps. The default model does, except for a label that has counters.",
    )
    search: SearchConfig | None = added_field(
        None, description="[Tune the model](search.md) whenever it trains from scratch."
    )

    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` prefers a GPU.")
    cuda_graphs: bool = added_field(
        False, description="Replay each step as [one CUDA graph](training.md#on-a-gpu)."
    )
    workers: Count = Field(1, description="Training processes on this machine.")
    sharding: Sharding = Field(Sharding(), description="Where tables live, with several workers.")
    offload: Literal["none", "host", "disk"] = Field(
        "none", description="Keep the tables in host memory, or in a memory-mapped file."
    )
    offload_folder: Url | None = Field(
        None, description="For that file. By default the run folder, if that is local."
    )
    memory_limit: Size | None = Field(
        None, description="What the plan may give each worker on its device. By default, all."
    )
    worker_timeout_seconds: Positive = Field(1800, description="The longest wait for a worker.")
    pool: Name | None = Field(
        None, description="In Airflow: `cpu`, `gpu`, `tpu` or one of `pools`."
    )

    distribution: Distribution | None = Field(
        None, description="TensorFlow's way to run. By default it follows from `tpu`, `servers` "
        "and `workers`."
    )  # fmt: skip
    servers: Count | None = Field(None, description="TensorFlow's local parameter servers.")
    tpu: Url | None = Field(
        None,
        description="`local`, a name, `grpc://HOST:PORT` or `simulated`. By default, `TPU_NAME`.",
    )
    xla: bool = Field(
        False, description="Compile TensorFlow's steps with XLA, as a TPU always does."
    )
    python: Url | None = Field(
        None, description="TensorFlow's interpreter. By default this one, or `make horovod`'s."
    )
    saved_model: Annotated[bool | str, BeforeValidator(_switch_or_path)] = Field(
        False, description="Also write a TensorFlow SavedModel: `true`, or a folder to copy it to."
    )
    tables_npz: bool = Field(False, description="Also write the tables as one `.npz` file.")

    checkpoint_every_steps: Count | None = Field(None, description="Steps between checkpoints.")
    checkpoint_every_seconds: Positive | None = Field(
        600, description="Time between checkpoints; `null` for no limit."
    )
    checkpoint_count: Count | None = Field(None, description="This many, evenly spaced.")
    checkpoint_at_start: bool = Field(False, description="One before the first step.")
    keep_checkpoints: int = Field(2, ge=2, description="The newest ones that stay.")
    report_every_seconds: Positive = Field(10, description="Time between step-rate reports.")
    report_every_steps: Count | None = Field(None, description="Steps between lines with the loss.")

    @field_validator("architecture")
    @classmethod
    def _know_architecture(cls, name: str) -> str:
        if name in ARCHITECTURE_KEYS or re.fullmatch(r"(\w[\w.]*|.+\.py):\w+", name):
            return name
        hint = nearest(name, ARCHITECTURE_KEYS) or f" They are {listed(ARCHITECTURE_KEYS)}."
        raise ValueError(
            f"{quoted(name)} is not an architecture.{hint} Name your own as "
            "package.module:Class or file.py:Class."
        )

    @model_validator(mode="after")
    def _infer_architecture(self) -> Self:
        if self.keys_implying_architecture:
            self.__dict__["architecture"] = IMPLIED.name  # not given, so an override infers it anew
        if not self.is_plugin:  # it may have its own default for a key that it shares
            for key, field in self.network_class.settings_class.model_fields.items():
                if key not in self.model_fields_set:
                    self.__dict__[key] = field.get_default(call_default_factory=True)
        return self

    @property
    def keys_implying_architecture(self) -> list[str]:
        """In an entry that names no architecture."""
        if "architecture" in self.model_fields_set:
            return []
        of_tensorflow = {"backend": self.backend == "tensorflow", "saved_model": self.saved_model}
        shaping = self.model_fields_set & ARCHITECTURE_KEYS[IMPLIED.name]
        return [*sorted(shaping), *(key for key, is_used in of_tensorflow.items() if is_used)]

    @property
    def is_plugin(self) -> bool:
        return self.architecture not in BUILT_IN

    @property
    def architecture_keys(self) -> set[str]:
        return ARCHITECTURE_KEYS.get(self.architecture, PLUGIN_KEYS)

    @property
    def network_class(self) -> type[Network]:
        """A plug-in's file is imported for this, which loading a config must not do."""
        return find_architecture(self.architecture)

    @property
    def settings(self) -> Settings:
        kind = self.network_class.settings_class
        if self.is_plugin:
            return kind.model_validate(self.options)
        return kind(**{key: getattr(self, key) for key in kind.model_fields})

    @property
    def engine(self) -> Distribution | Literal["torch"]:
        if self.backend == "torch":
            return "torch"
        if self.distribution or self.tpu:
            return self.distribution or "tpu"
        if self.servers:
            return "parameter_server"
        return "horovod" if self.workers > 1 else "single"

    @property
    def optimizer_of_tables(self) -> Optimizer:
        return self.table_optimizer or self.optimizer

    def input_counts(self, dense: int, looked_up: int) -> InputCounts:
        has_one_width = self.embedding_dim != "auto" and not self.embedding_dims
        return InputCounts(dense, looked_up, self.embedding_dim, has_one_width)

    def width_of(self, table: str, rows: int, more_tasks: int = 0) -> int:
        tables = self.network_class.tables
        width = tables.width or self._asked_width(table, rows) + tables.extra_columns
        return width + tables.columns_per_task * more_tasks

    def _asked_width(self, table: str, rows: int) -> int:
        if table in self.embedding_dims:
            return self.embedding_dims[table]
        if self.embedding_dim == "auto":
            return min(max(16, round(1.6 * float(rows**0.56))), self.max_embedding_dim)
        return self.embedding_dim
