"""What an architecture declares beside its maths. Reading it takes no ML package."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

from pydantic import Field

from ctrflow.settings import Count, Section

Optimizer = Literal["sgd", "adagrad", "rowwise_adagrad", "adam"]
Pooling = Literal["mean", "sum"]
Init = Literal["glorot_normal", "truncated_normal"]
Rates = Mapping[Optimizer, float]

RATES: Rates = {"sgd": 0.5, "adagrad": 0.02, "rowwise_adagrad": 0.02, "adam": 0.002}
# For weights that are the logit's own terms, and so have much further to go.
HIGH_RATES: Rates = {"sgd": 2.0, "adagrad": 0.2, "rowwise_adagrad": 0.2, "adam": 0.02}


@dataclass(frozen=True)
class InputCounts:
    """What is known of a model's features before any data is read."""

    dense: int
    looked_up: int
    embedding_dim: int | Literal["auto"]
    has_one_width: bool


class Settings(Section):
    """An architecture's own keys. For a built-in one, each becomes a key of a `models` entry."""

    def resolved(self, counts: InputCounts) -> Self:
        """Hook: a copy with the automatic values worked out. The network gets that copy."""
        return self

    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        """Hook: yield a message for each mistake. `key` is the entry's place in the config."""
        yield from ()

    def activations(self, dense: int, widths: list[int]) -> int:
        """About how many numbers a row takes in a training step, for the memory plan."""
        return 4 * sum(widths) + 3 * self.hidden_units

    @property
    def hidden_units(self) -> int:
        return 512


class TopMlp(Settings):
    """A base for the settings of an architecture that ends in an MLP."""

    top_mlp: list[Count] = Field(
        [256, 128],
        description="The widths of the hidden layers, each with a ReLU. In `mmoe` and `ple` they "
        "are each expert's, and by default `[128, 64]`.",
    )
    batch_norm: bool = Field(
        False, description="Normalise after each hidden layer above the bottom MLP."
    )
    dropout: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="The dropout rate after each hidden layer above the bottom MLP, following any "
        "batch norm.",
    )
    init: Init = Field(
        "glorot_normal",
        description="How the layers' weights start: normal with deviation √(2/(inputs + "
        "outputs)), which `truncated_normal` cuts at two deviations.",
    )

    @property
    def hidden_units(self) -> int:
        return sum(self.top_mlp)


class BottomMlp(TopMlp):
    """As `TopMlp`, and with an MLP that turns the dense features into one vector."""

    bottom_mlp: list[Count] | None = Field(
        None,
        description="The widths of the MLP over the dense columns: by default 64, then the "
        "tables' width. `[]` passes them on as they are.",
    )
    batch_norm_inputs: bool = Field(False, description="Apply batch norm to the dense columns.")

    def resolved(self, counts: InputCounts) -> Self:
        usual = [64, 16 if counts.embedding_dim == "auto" else counts.embedding_dim]
        widths = usual if self.bottom_mlp is None else self.bottom_mlp
        return self.model_copy(update={"bottom_mlp": widths if counts.dense else []})

    def bottom_widths(self, dense: int) -> list[int]:
        return [dense, *(self.bottom_mlp or [])]

    @property
    def hidden_units(self) -> int:
        return super().hidden_units + sum(self.bottom_widths(0))


class Towers(BottomMlp):
    """Also an MLP for each task, above those that they share."""

    tower_mlp: list[Count] = Field([32], description="The widths of each task's own hidden layers.")

    @property
    def hidden_units(self) -> int:
        return super().hidden_units + 4 * sum(self.tower_mlp)


class Experts(Towers):
    top_mlp: list[Count] = [128, 64]  # noqa: RUF012 (pydantic copies it)
    experts: Count = Field(
        4, description="The number of MLPs that all tasks share, each a `top_mlp`."
    )

    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        if not self.top_mlp:
            yield f"{key}.top_mlp gives the experts' widths, so it cannot be empty."

    @property
    def hidden_units(self) -> int:
        return super().hidden_units + 2 * self.experts * sum(self.top_mlp)


class Attention(TopMlp):
    attention_heads: Count = Field(2, description="The heads of each attention layer.")
    attention_dim: Count = Field(32, description="An attention layer's width, over all heads.")

    def problems(self, key: str, counts: InputCounts) -> Iterator[str]:
        if self.attention_dim % self.attention_heads:
            yield (
                f"{key}.attention_dim, {self.attention_dim}, is not a multiple of "
                f"{key}.attention_heads, {self.attention_heads}. Change one."
            )


@dataclass(frozen=True)
class Tables:
    """What an architecture asks of its embedding tables."""

    one_width: bool = False  # so it takes `embedding_dim` alone
    width: int | None = None  # so it takes no key at all
    extra_columns: int = 0  # beyond `embedding_dim`
    columns_per_task: int = 0  # for each of `data.tasks`, after those
    largest_first_weight: float = 1.0  # rows start within this, and within 1/√rows

    @property
    def keys(self) -> set[str]:
        others = () if self.one_width else ("embedding_dims", "max_embedding_dim")
        return set() if self.width else {"embedding_dim", *others}


@dataclass(frozen=True)
class TrainingDefaults:
    """An architecture's defaults for the training keys that a config leaves unset."""

    layer_rates: Rates = field(default_factory=dict)  # an optimizer that is left out has `RATES`'
    # Without these, the layers' rate serves the tables too, as in the published models. Another
    # rate than the default one then stays constant, which release 1 documents for them.
    table_rates: Rates | None = None
    steps_per_epoch: int = 200
    least_batch: int = 32
    rows_to_see: int = 1_000_000
    most_epochs: int = 4
    decay_share: float = 0.75
    most_validations: int = 400  # in a run of the automatic length
    least_clicks_to_choose: int = 0  # held out; with fewer, only the last weights are validated
    # From 100,000 rows on, smaller steps and more of them. Most ids of large logs are rare, and
    # Adagrad's first step on a row is as large as the rate, whatever the gradient.
    is_finer_when_large: bool = False
    # Those first steps also move every pair's dot product at once, which throws a wide model off.
    warmup_per_pair: float = 0.0
    id_dropout: bool = False
    target_statistics: bool = False  # but not for a label that has counters

    def layer_rate(self, optimizer: Optimizer) -> float:
        return self.layer_rates.get(optimizer, RATES[optimizer])
