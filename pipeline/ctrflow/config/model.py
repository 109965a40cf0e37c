"""An entry of the `models` section."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, field_validator, model_validator

from ctrflow.errors import listed, nearest, quoted
from ctrflow.settings import Count, Name, Section, Size, Text, Url, check_url

Optimizer = Literal["sgd", "adagrad", "rowwise_adagrad", "adam"]
Interaction = Literal["dot", "concat", "sum"]
Pooling = Literal["mean", "sum"]
Init = Literal["glorot_normal", "truncated_normal"]
Precision = Literal["fp32", "tf32", "bf16"]
Strategy = Literal["basic", "memory_balanced", "memory_optimized"]
Placement = Literal["table_wise", "row_wise", "column_wise", "replicated"]
Distribution = Literal["single", "horovod", "tpu", "parameter_server"]
Positive = Annotated[float, Field(gt=0)]
Steps = Annotated[int, Field(ge=0)]

_WIDTHS = {"embedding_dim", "embedding_dims", "max_embedding_dim"}
_LAYERS = {"bottom_mlp", "top_mlp", "batch_norm", "batch_norm_inputs", "dropout", "init"}
# The keys that shape each architecture.
ARCHITECTURE_KEYS = {
    "autofm": {"embedding_dim", "top_mlp", "batch_norm", "dropout", "init"},
    "dlrm": {*_WIDTHS, *_LAYERS, "interaction"},
    "dcnv2": {*_WIDTHS, *_LAYERS, "cross_layers", "cross_rank"},
    "deepfm": {"embedding_dim", *_LAYERS},
    "finalmlp": {*_WIDTHS, *_LAYERS, "second_mlp", "heads"},
    "logistic": set(),
}
PLUGIN_KEYS = {*_WIDTHS, "options"}

# These change where and how a model trains, and not its result.
RESOURCE_KEYS = {
    *("device", "workers", "sharding", "offload", "offload_folder", "memory_limit", "pool"),
    *("worker_timeout_seconds", "report_every_seconds", "report_every_steps"),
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


class ModelConfig(Section):
    architecture: str = Field(
        "autofm",
        description="`autofm`, `dlrm`, `dcnv2`, `deepfm`, `finalmlp`, `logistic`, or your own "
        "class as `package.module:Class` or `file.py:Class`. An entry that shapes the tables or "
        "layers, or uses TensorFlow, has `dlrm` by default.",
    )
    options: dict[str, JsonValue] = Field({}, description="Keyword arguments of your own class.")
    backend: Literal["torch", "tensorflow"] = Field("torch", description="What trains it.")

    embedding_dim: Annotated[int | Literal["auto"], BeforeValidator(_width_or_auto)] = Field(
        16, description="The tables' width: a number, or by each table's rows."
    )
    max_embedding_dim: Count = Field(512, description="The most that `auto` chooses.")
    embedding_dims: dict[Text, Count] = Field({}, description="The widths of single tables.")
    pooling: Pooling = Field("mean", description="Of a multi-valued column's vectors.")
    bottom_mlp: list[Count] | None = Field(
        None, description="Widths over the dense columns. By default 64, then the tables' width."
    )
    interaction: Interaction | None = Field(
        None, description="By default `dot` if dense columns meet tables of one width, else "
        "`concat`."
    )  # fmt: skip
    top_mlp: list[Count] = Field([256, 128], description="Hidden widths; the output is implied.")
    batch_norm: bool = Field(False, description="After each hidden layer above the bottom MLP.")
    batch_norm_inputs: bool = Field(False, description="Of the dense columns.")
    dropout: float = Field(0.0, ge=0, lt=1, description="Where `batch_norm` would be.")
    init: Init = Field("glorot_normal", description="The layers' first weights.")
    cross_layers: Count = Field(3, description="DCNv2's.")
    cross_rank: Count | None = Field(None, description="By default, full matrices.")
    second_mlp: list[Count] = Field([128], min_length=1, description="FinalMLP's other stream.")
    heads: Count = Field(4, description="Of FinalMLP's fusion.")

    optimizer: Optimizer = Field("adagrad", description="For the layers, and the tables too.")
    learning_rate: Positive | None = Field(
        None, description="By default it follows from the architecture and the optimizer."
    )
    table_optimizer: Optimizer | None = Field(None, description="By default, `optimizer`.")
    table_learning_rate: Positive | None = Field(
        None,
        description="`autofm` has a default of its own. Elsewhere it is `learning_rate`, or "
        "another optimizer's default.",
    )
    warmup_steps: Steps | None = Field(
        None, description="Over these, the rates rise from zero. By default only `autofm` has any."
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

    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` prefers a GPU.")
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
        if self.keys_implying_dlrm:
            self.__dict__["architecture"] = "dlrm"  # and not given, so an override infers it anew
        return self

    @property
    def keys_implying_dlrm(self) -> list[str]:
        """In an entry that names no architecture."""
        if "architecture" in self.model_fields_set:
            return []
        of_tensorflow = {"backend": self.backend == "tensorflow", "saved_model": self.saved_model}
        shaping = self.model_fields_set & ARCHITECTURE_KEYS["dlrm"]
        return [*sorted(shaping), *(key for key, is_used in of_tensorflow.items() if is_used)]

    @property
    def is_plugin(self) -> bool:
        return self.architecture not in ARCHITECTURE_KEYS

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

    @property
    def has_one_width(self) -> bool:
        return self.embedding_dim != "auto" and not self.embedding_dims

    def width_of(self, table: str, rows: int) -> int:
        if self.architecture == "logistic":
            return 1
        if table in self.embedding_dims:
            return self.embedding_dims[table]
        if self.embedding_dim == "auto":
            return min(max(16, round(1.6 * float(rows**0.56))), self.max_embedding_dim)
        return self.embedding_dim + (self.architecture == "deepfm")  # its first-order weight

    def interaction_for(self, *, has_dense: bool, has_tables: bool) -> Interaction:
        suits_dot = self.architecture == "dlrm" and has_dense and has_tables and self.has_one_width
        return self.interaction or ("dot" if suits_dot else "concat")
