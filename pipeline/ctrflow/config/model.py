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
    """Thresholds compare a table's weights, without optimizer state.

    `tables` takes precedence over `row_slice_above`, and that over `column_slice_above`.
    """

    strategy: Strategy = Field(
        "memory_balanced",
        description="How whole tables and column slices are dealt to the ranks. `basic` deals "
        "them in order. `memory_balanced` deals the largest first, back and forth, and "
        "`memory_optimized` each to the lightest rank.",
    )
    replicate_below: Size | None = Field(
        None, description="Smaller tables are copied to every rank. Horovod refuses this."
    )
    column_slice_above: Size | None = Field(
        None,
        description="Larger tables are cut into the fewest equal column slices that are below "
        "this size, at most one for each rank. In PyTorch, a width that cannot be cut into "
        "multiples of 4 stays whole.",
    )
    row_slice_above: Size | None = Field(
        None, description="Larger tables have a slice of rows on every rank. Horovod refuses this."
    )
    tables: dict[Text, Placement] = Field(
        {}, description="The placement of single tables, whatever their size."
    )
    input: Literal["model_parallel", "data_parallel"] = Field(
        "model_parallel",
        description="Under Horovod, `model_parallel` gives each rank every row, which saves an "
        "exchange of ids. `data_parallel` gives it its own share, which scales better.",
    )


class _FirstKeys(Section):
    architecture: str = Field(
        DEFAULT.name,
        description=f"{', '.join(f'`{name}`' for name in BUILT_IN)}, or your own class as "
        "`package.module:Class` or `file.py:Class`. An entry that shapes the tables or layers, or "
        f"uses TensorFlow, has `{IMPLIED.name}` by default.",
    )
    options: dict[str, JsonValue] = Field({}, description="The settings of your own class.")
    backend: Literal["torch", "tensorflow"] = Field(
        "torch", description="The framework that trains the model."
    )

    embedding_dim: Annotated[int | Literal["auto"], BeforeValidator(_width_or_auto)] = Field(
        16,
        description="The tables' width. `auto` gives each table max(16, round(1.6 · rows^0.56)), "
        "but `autofm`, `deepfm`, `autoint` and the interactions `dot` and `sum` need one width.",
    )
    max_embedding_dim: Count = Field(512, description="The largest width that `auto` chooses.")
    embedding_dims: dict[Text, Count] = Field(
        {}, description="The widths of single tables, such as `{user: 32}`."
    )
    pooling: Pooling = Field(
        "mean", description="How the vectors of a multi-valued column are combined."
    )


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
    """[Architectures](architectures.md) lists the keys and defaults of each architecture.

    Setting a training key to its default gives the same model as leaving it out. The keys from
    `device` on change where and how a model trains, so changing one does not train it again.
    """

    optimizer: Optimizer = Field(
        "adagrad",
        description="The optimizer of the layers, and by default of the tables. With "
        "`rowwise_adagrad` the layers use Adagrad. For a table row of width w, SGD keeps no "
        "state, row-wise Adagrad one number, Adagrad w and Adam 2w. Adam moves only a batch's "
        "rows, as `SparseAdam` does.",
    )
    learning_rate: Positive | None = Field(
        None,
        description="The layers' learning rate, whose default depends on [the "
        "architecture](architectures.md). Where that lists no rate for the tables, this one "
        "serves them too, and any value but the default turns off the default decay, as the "
        "published recipes need.",
    )
    table_optimizer: Optimizer | None = Field(
        None,
        description="The tables' optimizer. By default it is `optimizer`. Several PyTorch workers "
        "refuse `adam`, and `rowwise_adagrad` on a width that is no multiple of 4.",
    )
    table_learning_rate: Positive | None = Field(
        None,
        description="The tables' learning rate. By default it is the architecture's rate for "
        "tables, if it lists one. Otherwise it is `learning_rate`, unless `table_optimizer` has "
        "another default rate than `optimizer`, which then applies.",
    )
    warmup_steps: Steps | None = Field(
        None,
        description="The rates rise linearly from zero over these steps. The default model takes "
        "one step for every four pairs of columns, up to 100 or half of training. The others have "
        "no warm-up.",
    )
    decay_start: Steps | None = Field(
        None,
        description="The last step at the full rates. Without `decay_steps`, the decay lasts from "
        "here to the end of training.",
    )
    decay_steps: Steps | None = Field(
        None,
        description="The rates fall quadratically to zero over these steps, which gives better "
        "calibrated scores. With 0 they stay constant. Without `decay_start`, they are the last "
        "steps of training.",
    )
    batch_size: Count | None = Field(
        None,
        description="The rows of a step, over all workers. By default it is a power of two that "
        "follows from the rows, up to 4,096.",
    )
    epochs: Count | None = Field(
        None,
        description="The passes over the rows, each in its own order. Training ends at `epochs` "
        "or `steps`, whichever comes first.",
    )
    steps: Count | None = Field(
        None, description="The largest number of training steps. The data repeats as needed."
    )
    drop_last: bool = Field(False, description="Leave out each epoch's short last batch.")
    eval_every_steps: Count | None = Field(
        None,
        description="The steps between validations. By default there are up to four an epoch, and "
        "at most 6 in the default model's default number of epochs. With fewer than 150 held-out "
        "clicks, the default model validates only at its end, unless this or `patience` is set.",
    )
    eval_batches: Count | None = Field(
        None, description="Validate on this many evenly spaced batches, and not on all rows."
    )
    patience: Count | None = Field(
        None, description="Stop early, after this many validations without a better result."
    )
    precision: Precision = Field(
        "fp32",
        description="The layers' precision in training steps. Tables, losses, optimizers, "
        "validation and the export stay in float32. In TensorFlow, `bf16` applies to matrix "
        "products alone, and `tf32` to validation too.",
    )
    id_dropout: bool | None = added_field(
        None,
        description="Replace ids with the unknown id at random in training, if validation has far "
        "more unknown ids than training. It is on for the default model, unless that has "
        "counters, and `true` adds it to any other. Without the key, a warm start does as the "
        "model that it continues.",
    )
    target_statistics: bool | None = added_field(
        None,
        description="Blend in an MLP over [label counts by ids and their "
        "combinations](../how-to/models.md#target-statistics), if that helps. It is on for the "
        "default model, unless the label has counters or there are fewer than 150 held-out "
        "clicks, and `true` adds it to any other PyTorch model. A warm start keeps the keys and "
        "adds the new days to the counts. One without statistics gets them at its next rebuild.",
    )
    search: SearchConfig | None = added_field(
        None, description="[Tune the model](../how-to/search.md) whenever it trains from scratch."
    )

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto",
        description="`auto` takes a GPU if there is one, and `cuda` refuses to run without one.",
    )
    cuda_graphs: bool = added_field(
        False,
        description="Replay each step as one CUDA graph, captured at the fourth step. A batch of "
        "another shape takes an ordinary step. It refuses multi-valued columns, sequences, "
        "histories, `offload`, several workers, TensorFlow and `device: cpu`. With `device: auto` "
        "and no GPU, it is ignored with a warning. The graph holds a copy of a step's working "
        "memory, which the memory plan does not count.",
    )
    workers: Count = Field(
        1,
        description="The number of training processes on this machine, over which the tables are "
        "sharded.",
    )
    sharding: Sharding = Field(Sharding(), description="Where tables live, with several workers.")
    offload: Literal["none", "host", "disk"] = Field(
        "none",
        description="Keep the tables in host memory, or in a memory-mapped file that may exceed "
        "it. Each step copies its distinct rows to the device and back. It needs PyTorch and one "
        "worker.",
    )
    offload_folder: Url | None = Field(
        None,
        description="The folder of the file for `offload: disk`. By default it is the run folder, "
        "if that is local.",
    )
    memory_limit: Size | None = Field(
        None,
        description="The memory that the plan may give each worker on its device, by default all "
        "of it. In TensorFlow the plan knows a GPU's or a TPU core's memory only from this key.",
    )
    worker_timeout_seconds: Positive = Field(
        1800,
        description="The job ends if a worker hangs for this long. If one dies, it ends at once.",
    )
    pool: Name | None = Field(
        None,
        description="The Airflow pool: `cpu`, `gpu`, `tpu` or one of `pools`. Training takes a "
        "slot for each worker, and evaluation one. A TensorFlow model is evaluated in `default`, "
        "since that needs torch.",
    )

    distribution: Distribution | None = Field(
        None,
        description="How TensorFlow distributes training. By default it follows from `tpu`, "
        "`servers` and `workers`.",
    )
    servers: Count | None = Field(
        None, description="The number of local parameter servers, in TensorFlow."
    )
    tpu: Url | None = Field(
        None,
        description="`local` on a TPU VM, a Cloud TPU's name or `grpc://HOST:PORT`, by default "
        "from `TPU_NAME`. For a name, TensorFlow asks the VM's metadata server and the TPU API, "
        "which needs google-api-python-client and oauth2client. `simulated` runs the same replica "
        "code on two logical CPU devices.",
    )
    xla: bool = Field(
        False,
        description="Compile TensorFlow's steps with XLA, as a TPU always does. Shapes are then "
        "static, so a short batch is padded, and the step compiles again each time that the "
        "buffer for a batch's ids doubles.",
    )
    python: Url | None = Field(
        None,
        description="TensorFlow's interpreter. By default it is this one, or one that `make` has "
        "built. It needs Python 3.11 or later with TensorFlow, pyarrow, pydantic, PyYAML, rich, "
        "safetensors and universal-pathlib, but neither ctrflow nor torch.",
    )
    saved_model: Annotated[bool | str, BeforeValidator(_switch_or_path)] = Field(
        False,
        description="Also write a `dlrm` as a [SavedModel](formats.md#savedmodel), from either "
        "backend. One process then holds all the tables, and `data.position` is refused. A path "
        "or URL in place of `true` also copies it to that folder, which must be empty or hold an "
        "earlier copy.",
    )
    tables_npz: bool = Field(
        False,
        description="Also write the tables to `convert/MODEL/tables.npz`, as `arr_0`, `arr_1` and "
        "so on in the order of the memory plan.",
    )

    checkpoint_every_steps: Count | None = Field(None, description="The steps between checkpoints.")
    checkpoint_every_seconds: Positive | None = Field(
        600, description="The time between checkpoints, or `null` for no limit."
    )
    checkpoint_count: Count | None = Field(
        None, description="Write this many evenly spaced checkpoints."
    )
    checkpoint_at_start: bool = Field(
        False, description="Write a checkpoint before the first step."
    )
    keep_checkpoints: int = Field(
        2,
        ge=2,
        description="How many of the newest checkpoints stay in `train/MODEL/checkpoints`. You "
        "may delete them after training. Allow disk space for one more, and for the best weights "
        "at the time of each.",
    )
    report_every_seconds: Positive = Field(
        10, description="The time between reports of the step rate. A stall shows as 0 steps."
    )
    report_every_steps: Count | None = Field(
        None, description="The steps between lines with the training loss."
    )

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
