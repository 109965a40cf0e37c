"""`Network`: the base of every architecture. It maps named features to each task's output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

from ctrflow.deferred import Deferred, nn, torch
from ctrflow.errors import listed
from ctrflow.models.contexts import Contexts
from ctrflow.models.items import Items, SequenceShape
from ctrflow.models.search_space import USUAL_SPACE, SearchSpace
from ctrflow.models.settings import Init, Settings, Tables, TopMlp, TrainingDefaults

if TYPE_CHECKING:
    from torch.nn import Module

    from ctrflow.models import first_weights
    from ctrflow.models import layers as layers
    from ctrflow.schema.batch import Batch
    from ctrflow.schema.tasks.spec import TaskSpec
    from ctrflow.transform.texts import Array

    Outputs = torch.Tensor | dict[str, torch.Tensor]
else:
    Module = object  # an instance is torch's module all the same; see `Network.__new__`
    first_weights = Deferred("ctrflow.models.first_weights")
    layers = Deferred("ctrflow.models.layers")


@dataclass(frozen=True)
class Signature:
    """What a network takes and predicts. `dense` has the names of the dense features."""

    dense: list[str]
    looked_up: dict[str, int]  # the width of each such feature's vector
    tasks: list[TaskSpec]
    counters: tuple[str, ...] = ()  # each has the same measures, which are the last dense features
    # The length of each of `data.vectors`. Their components are the first dense features.
    content_vectors: dict[str, int] = field(default_factory=dict)
    sequences: dict[str, SequenceShape] = field(default_factory=dict)  # if it `reads_items`

    @property
    def task_keys(self) -> dict[str, str]:
        """Names for each task's weights, which stay when a task is added."""
        main, *others = (task.name for task in self.tasks)
        return {main: "label"} | {name: f"task_{name}" for name in others}

    @property
    def numbers(self) -> list[str]:
        """The dense features that are no counter's measure."""
        return [name for name in self.dense if name.rpartition(".")[0] not in self.counters]

    @property
    def widths(self) -> list[int]:
        return list(self.looked_up.values())


@dataclass(frozen=True)
class Features:
    """A batch as a network gets it: packed, or by name as `features["user"]`.

    In an export with `export.rank`, `contexts.features` names the features that all rows of a
    request share. `contexts.once(tensor)` keeps one row a request, and `contexts.spread(tensor)`
    repeats results to all its rows. A network may ignore this.
    """

    signature: Signature
    dense: torch.Tensor  # [rows, dense features]
    vectors: torch.Tensor  # [rows, sum of widths]: the looked-up features, side by side
    sequences: dict[str, Items] = field(default_factory=dict)
    contexts: Contexts | None = None  # only while a model is exported with `export.rank`

    def __getitem__(self, name: str) -> torch.Tensor:
        """[rows, width], where a dense feature's width is 1."""
        signature = self.signature
        if length := signature.content_vectors.get(name):
            return self.dense.narrow(1, signature.dense.index(f"{name}[0]"), length)
        if name in self.sequences:
            raise LookupError(f"{name} is a sequence. Its entries are in features.sequences.")
        if name in signature.dense:
            return self.dense.narrow(1, signature.dense.index(name), 1)
        if name not in signature.looked_up:
            names = listed([*signature.dense, *signature.looked_up])
            raise LookupError(f"{name} is not a feature. The features are {names}.")
        width, at = signature.looked_up[name], list(signature.looked_up).index(name)
        return self.vectors.narrow(1, sum(signature.widths[:at]), width)

    def stacked(self) -> torch.Tensor:
        """[rows, looked-up features, width], where the tables have one width."""
        if len(set(self.signature.widths)) > 1:
            raise ValueError("stacked() needs one width. Declare tables = Tables(one_width=True).")
        return torch.unflatten(self.vectors, 1, (len(self.signature.looked_up), -1))


@dataclass(frozen=True)
class Start:
    """What first weights may depend on. It is the same on every rank."""

    seed: int
    biases: dict[str, float]  # for each task, the output that predicts its mean label
    sample: Callable[[], Batch]  # reads up to 200,000 training rows
    device: str  # that will train: `cpu` or `cuda`


@dataclass(frozen=True)
class TrainingStats:
    """How much the training rows tell about the weights that a batch uses."""

    counts: torch.Tensor  # [rows, looked-up features]: in how many training rows each id is
    rows: int
    curvature: float  # of a row's loss in the main task's output, on average
    task_curvatures: dict[str, float] = field(default_factory=dict)  # of the other tasks


class FusedStep(Protocol):
    """A CPU kernel that stands in for `forward`, the main task's loss and autograd."""

    def without_pools(self) -> AbstractContextManager[Any]:
        """Holds for the kernel and the optimizer's step."""

    def run(
        self, parameters: Array, dense: Array, vectors: Array, targets: Array, weights: Array | None
    ) -> tuple[Any, Array, Array]:
        """The loss, and its gradients by the parameters, end to end, and by the vectors."""


class FusedObjective(Protocol):
    """A CPU kernel that stands in for `members`, the main task's loss, `penalty` and autograd."""

    def without_pools(self) -> AbstractContextManager[Any]: ...

    def run(
        self,
        parameters: Array,
        dense: Array,
        vectors: Array,
        targets: Array,
        weights: Array | None,
        stats: TrainingStats,
    ) -> tuple[Any, Array, Array]:
        """As `FusedStep.run`, but the gradients take in the penalty's."""


class Network(Module):
    """The base of an architecture: a torch module that maps `Features` to each task's output.

    `__init__` takes the settings and the `Signature`. Only it and `forward` are required.
    """

    name: ClassVar[str]  # of a built-in one
    settings_class: ClassVar[type[Settings]] = Settings
    tables: ClassVar[Tables] = Tables()
    defaults: ClassVar[TrainingDefaults] = TrainingDefaults()
    search_space: ClassVar[SearchSpace] = USUAL_SPACE  # for the keys that a config leaves open
    is_in_tensorflow: ClassVar[bool] = False
    is_multi_task: ClassVar[bool] = False  # of a built-in one
    reads_items: ClassVar[bool] = False  # it gets sequences as `Items`, and not pooled
    needs_sequences: ClassVar[bool] = False
    output_bias: ClassVar[str] = "output.bias"  # the parameter that starts at the mean label

    def __new__(cls, *arguments: Any) -> Self:
        return object.__new__(_as_module(cls))  # type: ignore[arg-type]

    def __init__(self, settings: Any, signature: Signature) -> None:
        super().__init__()
        self.settings, self.signature = settings, signature

    def forward(self, features: Features) -> Outputs:
        """One output a row, before the link: a tensor for the main task, or a dict by task.

        It must pass `torch.onnx.export`. Under `cuda_graphs` it must neither read a tensor's values
        nor copy one from the CPU, and no Python of the class runs in a replayed step.
        """
        raise NotImplementedError

    def outputs(self, features: Features) -> dict[str, torch.Tensor]:
        return self.by_task(self(features))

    def by_task(self, found: Outputs) -> dict[str, torch.Tensor]:
        named = found if isinstance(found, dict) else {self.signature.tasks[0].name: found}
        return {task: values.reshape(-1) for task, values in named.items()}

    @property
    def stored(self) -> nn.Module:
        """The module whose weights the model's files hold."""
        return self

    def initialise(self, start: Start) -> None:
        """Hook: set the first weights. No gradient is recorded.

        The base class draws each `nn.Linear`'s weights as the key `init` says, with biases of
        deviation 1/√outputs, and starts `output.bias` at the mean label.
        """
        init: Init = self.settings.init if isinstance(self.settings, TopMlp) else "glorot_normal"
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                shape = layer.in_features, layer.out_features
                drawn = first_weights.of_linear(init, start.seed, name, *shape)
                for parameter, values in zip(layer.parameters(), drawn, strict=False):
                    parameter.copy_(torch.from_numpy(values))
        if (bias := dict(self.named_parameters()).get(self.output_bias)) is not None:
            bias.fill_(start.biases[self.signature.tasks[0].name])

    def members(self, features: Features) -> Sequence[Outputs]:
        """Hook: the outputs of an ensemble's members. Each learns alone; `forward` blends them."""
        return []

    def choose(self, validation_loss: Callable[[], float]) -> None:
        """Hook: before each validation, set buffers such as a blend's weights to lower the loss.

        Each call of `validation_loss` scores up to 32,768 validation rows.
        """

    def penalty(self, features: Features, stats: TrainingStats) -> torch.Tensor:
        """Hook: a tensor of one number a row, which training adds to that row's loss."""
        raise NotImplementedError

    @property
    def has_penalty(self) -> bool:
        return type(self).penalty is not Network.penalty

    def rate_factors(self) -> dict[nn.Parameter, float]:
        """Hook: multiples of the layers' rate by parameter, such as `{self.output.weight: 0.1}`."""
        return {}

    def after_step(self) -> None:
        """Hook: runs after each update of the layers. No gradient is recorded."""

    @classmethod
    def fused_step(
        cls, settings: Any, signature: Signature, rows: int, threads: int
    ) -> FusedStep | None:
        """Hook: a CPU kernel that replaces autograd for float32 steps of `rows` rows, or `None`."""
        return None

    def fused_objective(self, rows: int, threads: int) -> FusedObjective | None:
        """Hook: as `fused_step`, for a network with a penalty. The kernel may read its buffers.

        ctrflow first checks its gradients against autograd's, which it does not for `fused_step`.
        """
        return None


@cache
def _as_module(architecture: type) -> type:
    """torch's class becomes a base only now, so that an architecture's file loads without it."""
    if issubclass(architecture, nn.Module):
        return architecture
    return type(architecture.__name__, (architecture, nn.Module), {})
