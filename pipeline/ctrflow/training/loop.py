"""The training loop: steps, validation, and keeping the best weights."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, SupportsFloat

from ctrflow import progress
from ctrflow.config.data import Task
from ctrflow.data.batch import Batch
from ctrflow.data.encoded import Split
from ctrflow.data.loader import shuffled
from ctrflow.errors import StageError
from ctrflow.evaluation.metrics import Metrics, headline, rank_key
from ctrflow.evaluation.scoring import evaluate_split
from ctrflow.storage import Json
from ctrflow.training.settings import Settings
from ctrflow.transform.texts import Array

_STEPS_BETWEEN_LOSS_CHECKS = 32  # reading a loss makes the host wait for a GPU
_LEAST_CURVE_POINTS = 100


class Learner(Protocol):
    """A model in training, on some backend."""

    def step(self, batch: Batch, learning_rate: float) -> SupportsFloat:
        """Train on a batch, and return its loss, which may still be on its way."""

    def score(self, batch: Batch) -> Array: ...

    def save(self, folder: Path) -> None: ...


@dataclass
class TrainingLoop:
    name: str
    learner: Learner
    settings: Settings
    task: Task
    seed: int
    report: Callable[[Json], None]  # gets each point of the curves, as it is measured
    history: list[Json] = field(default_factory=list)

    def run(self, train: Split, valid: Split, folder: Path) -> Json:
        """Train, leave the best model in `folder`, and return a summary."""
        settings, meter = self.settings, _Meter(self.name)
        curve_every = max(settings.steps // _LEAST_CURVE_POINTS, _STEPS_BETWEEN_LOSS_CHECKS)
        best: Metrics = {}
        best_step, note = 0, ""
        with progress.track(f"train {self.name}", settings.steps) as advance:
            for step, batch in enumerate(self._batches(train), start=1):
                meter.add(self.learner.step(batch, settings.rate_at(step)), len(batch))
                validating = step % settings.eval_every_steps == 0 or step == settings.steps
                if validating or step % curve_every == 0:
                    point = meter.pause()
                    if validating:
                        metrics, _ = evaluate_split(self.learner.score, valid, self.task)
                        point |= {f"valid_{key}": value for key, value in _curves(metrics).items()}
                        note = headline(metrics)
                        if not best or rank_key(metrics) > rank_key(best):
                            best, best_step = metrics, step
                            self.learner.save(folder)
                    self.history.append(point)
                    self.report(point)
                    meter.resume()
                advance(1, note)
        return {
            "rows_per_second": meter.rows_per_second,
            "steps": settings.steps,
            "rows": meter.rows,
            "best_step": best_step,
            "valid": best,
        }

    def _batches(self, train: Split) -> Iterator[Batch]:
        for epoch in range(self.settings.epochs):
            yield from shuffled(train, self.settings.batch_size, self.seed, epoch)


def _curves(metrics: Metrics) -> Metrics:
    return {
        key: metrics[key] for key in ("auc", "log_loss", "rmse") if metrics.get(key) is not None
    }


class _Meter:
    """Counts rows, loss and training time, which takes in loading but not the pauses."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._pending: list[SupportsFloat] = []
        self._losses: list[float] = []
        self._steps = self.rows = 0
        self._seconds, self._resumed = 0.0, time.perf_counter()

    @property
    def rows_per_second(self) -> float:
        return self.rows / self._seconds

    def add(self, loss: SupportsFloat, rows: int) -> None:
        self._pending.append(loss)
        self.rows += rows
        if len(self._pending) == _STEPS_BETWEEN_LOSS_CHECKS:
            self._read_losses()

    def pause(self) -> Json:
        self._read_losses()
        self._seconds += time.perf_counter() - self._resumed
        loss, self._losses = sum(self._losses) / len(self._losses), []
        return {"step": self._steps, "train_loss": loss, "rows_per_second": self.rows_per_second}

    def resume(self) -> None:
        self._resumed = time.perf_counter()

    def _read_losses(self) -> None:
        for loss in map(float, self._pending):
            self._steps += 1
            if not math.isfinite(loss):
                raise StageError(
                    f"The loss of model {self._name} is {loss} at step {self._steps}, so nothing "
                    f"is exported. Lower models.{self._name}.learning_rate, or scale the inputs."
                )
            self._losses.append(loss)
        self._pending = []
