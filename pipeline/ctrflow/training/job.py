"""What the stage asks of each rank, and what a rank needs from its backend."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, Protocol, SupportsFloat

from pydantic import BaseModel

from ctrflow.artifacts.chunks import Shard
from ctrflow.config import ModelConfig
from ctrflow.dataset.ranks import OneRank, Ranks
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.batch import Batch
from ctrflow.training.hyperparameters import Hyperparameters
from ctrflow.transform.texts import Array

USUAL_UNREAD_STEPS = 32

Event = Literal["say", "warn", "placement", "start", "step", "point", "checkpoint"]
# Tells the stage's process what happens. Only rank 0 is heard. A value must be JSON.
Emit = Callable[[Event, Any], None]


class TrainingJob(BaseModel):
    name: str
    config: ModelConfig
    spec: ModelSpec
    settings: Hyperparameters
    seed: int
    training_fingerprint: str  # of all that decides each step, but not of their number
    encoded: str  # the ETL's folder
    checkpoints: str
    model: str  # the folder that gets the best model
    keeps_state: bool = False  # that model gets its optimizer's state, for a later warm start
    parent: str | None = None  # the folder of such a model, to warm-start from

    def as_json(self) -> Any:
        return self.model_dump(exclude_unset=True)


class ProcessGroup(Ranks, Protocol):
    """The ranks of a job. All must make the same calls in the same order."""

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value. It returns once all have arrived."""

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has it."""


class SingleProcess(OneRank):
    def gather(self, value: Any) -> list[Any]:
        return [value]

    def any(self, *flags: bool) -> list[bool]:
        return list(flags)


class Learner(Protocol):
    """A model in training. A batch is what the loader gives this rank: see `Ranks.shares`."""

    unread_steps: int  # how many may pass before their losses are read, which means waiting

    def prefetched(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The batches that `step` will get, in order. It may read ahead to prepare them."""

    def step(self, batch: Batch, step: int) -> SupportsFloat:
        """Returns this rank's loss, which may still be on its way. Their mean is the batch's."""

    def score(self, batch: Batch) -> Array: ...

    def choose(self, validation_loss: Callable[[], float]) -> None:
        """Let the model set what it chooses on validation rows."""

    def shards(self) -> list[Shard]: ...

    def dense_weights(self) -> Mapping[str, Array]: ...

    def dense_state(self) -> Mapping[str, Array]:
        """The optimizer's."""

    def load_dense(self, weights: Mapping[str, Array], state: Mapping[str, Array]) -> None: ...
