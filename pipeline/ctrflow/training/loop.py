"""The training loop, the same on every rank: steps, validation and checkpoints."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import SupportsFloat

from ctrflow import storage
from ctrflow.dataset.encoded import Dataset, Split
from ctrflow.dataset.loader import SampledSplit, repeated
from ctrflow.embeddings.initial import initialise
from ctrflow.errors import StageError
from ctrflow.evaluation.metrics import Measurement
from ctrflow.evaluation.ranking import Scored
from ctrflow.evaluation.sums import Sums
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.training.checkpoints import Checkpoints, Position
from ctrflow.training.id_dropout import IdDropout
from ctrflow.training.job import Emit, Learner, ProcessGroup, TrainingJob
from ctrflow.training.polling import Poll
from ctrflow.training.stopping import StoppedError, StopRequest
from ctrflow.training.validation import scored_by_ranks
from ctrflow.transform.texts import Array

_TIE = 0.001  # of the label's AUC or RMSE
_LEAST_CURVE_POINTS = 100
_SAMPLE_TO_CHOOSE = 16, 2048  # batches, and their rows


class TrainingLoop:
    def __init__(
        self, job: TrainingJob, learner: Learner, group: ProcessGroup, emit: Emit, stop: StopRequest
    ) -> None:
        self._job, self._learner, self._group, self._emit = job, learner, group, emit
        self._settings, self._stop, self._poll = job.settings, stop, Poll(group)
        folder = storage.locate(job.encoded)
        dataset = Dataset.load(folder)
        self._train, self._valid = dataset.open(folder, "train"), dataset.open(folder, "valid")
        if batches := job.settings.eval_batches:
            self._valid = SampledSplit.of(self._valid, batches, job.settings.batch_size)
        self._dropout = IdDropout.of(folder, dataset, job.seed) if job.settings.id_dropout else None
        self._checkpoints = Checkpoints(job, learner, group, emit)
        resumed = self._checkpoints.resume()
        if resumed is None:
            initialise(learner.shards(), job.spec, job.seed)
            if job.parent:
                self._checkpoints.warm_start_from(storage.locate(job.parent))
        self._at, self._saved_step = resumed or Position(), resumed.step if resumed else None
        self._losses: list[SupportsFloat] = []
        self._saved_time = self._running_since = time.perf_counter()

    def run(self) -> storage.Json:
        """Train, leave the best model in the job's folder, and return a summary."""
        at, first_step = self._at, self._at.step
        self._emit("start", first_step)
        try:
            self._run_steps()
            # After any checkpoint, so that a longer run can resume from it as if this had not been.
            if at.validated_step < at.step or not at.best:
                self._validate()
        except StoppedError:
            if at.step > (self._saved_step or 0):
                self._checkpoint()
            raise
        self._checkpoints.deliver(at.best_step)
        return {
            "rows_per_second": at.rows / at.seconds,
            "steps": at.step,
            "rows": at.rows,
            "best_step": at.best_step,
            "stopped_early": at.step < self._settings.steps,
            "resumed_from_step": first_step,
            "valid": at.best,
            "history": at.history,
        }

    def _run_steps(self) -> None:
        at, settings, config = self._at, self._settings, self._job.config
        batches = self._learner.prefetched(self._batches(at.step))
        while True:
            if at.step % settings.eval_every_steps == 0 and at.validated_step < at.step:
                self._validate()
            waited = time.perf_counter() - self._saved_time
            is_late = waited >= (config.checkpoint_every_seconds or math.inf) and at.step > 0
            must_stop, is_late = self._poll.any(bool(self._stop.signal), is_late)
            if must_stop:
                raise StoppedError
            if (is_late or self._is_checkpoint_step(at.step)) and at.step != self._saved_step:
                self._checkpoint()
            if at.step == settings.steps or at.evals_without_improvement >= (
                settings.patience or math.inf
            ):
                return
            self._step(next(batches))

    def _batches(self, done: int) -> Iterator[Batch]:
        size, drop_last = self._settings.batch_size, self._settings.drop_last
        batches = repeated(
            self._train, size, self._job.seed, done, self._group, drop_last=drop_last
        )
        for step, batch in enumerate(batches, start=done + 1):
            yield self._dropout(batch, "step", step) if self._dropout else batch

    def _is_checkpoint_step(self, step: int) -> bool:
        config, steps = self._job.config, self._settings.steps
        if step == 0:
            return config.checkpoint_at_start
        count, gap = config.checkpoint_count or 0, config.checkpoint_every_steps
        return bool(gap and step % gap == 0) or step * count // steps > (step - 1) * count // steps

    def _step(self, batch: Batch) -> None:
        at, report_gap = self._at, self._job.config.report_every_steps
        at.step, at.rows = at.step + 1, at.rows + batch.whole_rows
        self._losses.append(self._learner.step(batch, at.step))
        self._emit("step", at.step)
        usual_gap = max(self._settings.steps // _LEAST_CURVE_POINTS, self._learner.unread_steps)
        if at.step % (report_gap or usual_gap) == 0:
            with self._paused():
                self._add_point({})
        elif len(self._losses) == self._learner.unread_steps:
            self._read_losses()

    def _validate(self) -> None:
        at, task = self._at, self._job.spec.tasks[0]
        with self._paused():
            self._learner.choose(self._sampled_loss)
            measurement = Measurement(task)
            for rows in self._scored(self._valid):
                measurement.add(rows)
            metrics, _ = measurement.finish()
            curves = {f"valid_{k}": metrics[k] for k in task.curves if metrics.get(k) is not None}
            self._add_point(curves, task.headline(metrics))
            at.validated_step = at.step
            at.evals_without_improvement += 1
            if self._group.gather(self._is_best(metrics))[0]:
                at.best, at.best_step, at.evals_without_improvement = metrics, at.step, 0
                self._checkpoints.save_best(at)

    def _is_best(self, metrics: Metrics) -> bool:
        at, (label, *others) = self._at, self._job.spec.tasks
        is_last = at.step == self._settings.steps
        if self._settings.keeps_last:
            return is_last
        if not at.best:
            return True
        ours, best = label.rank_key(metrics), label.rank_key(at.best)
        # Before the rate has decayed, noise moves a rare task's mean score by several percent.
        return ours > best or (is_last and bool(others) and best[0] - ours[0] < _TIE * abs(best[0]))

    def _sampled_loss(self) -> float:
        sums = Sums(self._job.spec.tasks[0])
        for rows in self._scored(self._sampled_valid):
            sums.add(rows)
        loss: float = self._group.gather(sums.total("loss"))[0]
        return loss

    @cached_property
    def _sampled_valid(self) -> Split:
        return SampledSplit.of(self._valid, *_SAMPLE_TO_CHOOSE)

    def _scored(self, split: Split) -> Iterator[Scored]:
        return scored_by_ranks(self._score, split, self._job.spec.tasks[0].name, self._group)

    def _score(self, batch: Batch) -> Array:
        if self._poll.any(bool(self._stop.signal))[0]:  # validation may outlast the grace period
            raise StoppedError
        return self._learner.score(batch)

    def _checkpoint(self) -> None:
        with self._paused():
            self._checkpoints.save(self._at)
        self._saved_step, self._saved_time = self._at.step, time.perf_counter()

    def _add_point(self, curves: storage.Json, note: str = "") -> None:
        at = self._at
        if at.loss_count:
            curves["train_loss"] = at.loss_sum / at.loss_count
            curves["rows_per_second"] = at.rows / at.seconds
            factor = self._settings.rate_factor(at.step)
            curves["learning_rate"] = self._settings.learning_rate * factor
            at.loss_sum, at.loss_count = 0.0, 0
        if not at.history or at.history[-1]["step"] != at.step:
            at.history.append({"step": at.step})
        at.history[-1] |= curves
        self._emit("point", {"step": at.step, "curves": curves, "note": note})

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Training time takes in loading and waiting for the device, but not these pauses."""
        self._read_losses()
        self._at.seconds += time.perf_counter() - self._running_since
        try:
            yield
        finally:
            self._running_since = time.perf_counter()

    def _read_losses(self) -> None:
        at, name = self._at, self._job.name
        by_step = zip(*self._group.gather(list(map(float, self._losses))), strict=True)
        for step, shares in enumerate(by_step, start=at.step - len(self._losses) + 1):
            if not math.isfinite(loss := sum(shares) / len(shares)):
                raise StageError(
                    f"The loss of model {name} is {loss} at step {step}, so nothing is exported. "
                    f"Lower models.{name}.learning_rate, or scale the inputs."
                )
            at.loss_sum, at.loss_count = at.loss_sum + loss, at.loss_count + 1
        self._losses = []
