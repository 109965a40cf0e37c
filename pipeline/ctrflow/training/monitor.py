"""What the stage's process shows and logs of a job, wherever its ranks run."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ctrflow import progress
from ctrflow.storage import Json
from ctrflow.training.job import Emit, Event, TrainingJob

LogMetrics = Callable[[Json, int], None]  # by group and name, at a step


@contextmanager
def monitoring(
    job: TrainingJob, log: LogMetrics, log_placement: Callable[[Json], None]
) -> Iterator[Emit]:
    with progress.track(f"train {job.name}", job.settings.steps, lines=False) as advance:
        monitor = _Monitor(job, log, log_placement, advance)
        try:
            yield monitor.hear
        finally:
            monitor.close()


class _Monitor:
    def __init__(
        self,
        job: TrainingJob,
        log: LogMetrics,
        log_placement: Callable[[Json], None],
        advance: progress.Advance,
    ) -> None:
        self._job, self._log, self._log_placement, self._advance = job, log, log_placement, advance
        self._step, self._note = 0, ""
        self._closed = threading.Event()
        self._timer: threading.Thread | None = None

    def hear(self, event: Event, value: Any) -> None:
        if event in ("start", "step"):
            self._advance(value - self._step, self._note)
            self._step = value
        if event == "start":
            self._timer = threading.Thread(target=self._report_rates, args=(value,), daemon=True)
            self._timer.start()
        elif event == "point":
            self._hear_point(value["step"], value["curves"], value["note"])
        elif event == "checkpoint":
            self._say(f"checkpoint at step {value['step']:,} took {value['seconds']:.2f} s")
            self._log({"checkpoint": {"seconds": value["seconds"]}}, value["step"])
        elif event == "placement":
            progress.say("\n".join(f"  {line}" for line in value["lines"]))
            self._log_placement(value["plan"])
        elif event == "say":
            self._say(value)
        elif event == "warn":
            progress.warn(value)

    def close(self) -> None:
        self._closed.set()
        if self._timer:
            self._timer.join()

    def _hear_point(self, step: int, curves: Json, note: str) -> None:
        self._note, gap = note or self._note, self._job.config.report_every_steps
        if gap and step % gap == 0 and "train_loss" in curves:
            rate = f"{curves['rows_per_second']:,.0f} rows/s"
            self._say(f"step {step:,}: loss {curves['train_loss']:.4f}, {rate}")
        self._log({"curve": curves}, step)

    def _report_rates(self, last_step: int) -> None:
        """On a thread of its own, so that a stall is reported as zero steps."""
        gap, total = self._job.config.report_every_seconds, self._job.settings.steps
        number, last_time = 0, time.monotonic()
        while not self._closed.wait(last_time + gap - time.monotonic()):
            number, step, now = number + 1, self._step, time.monotonic()
            steps, seconds = step - last_step, now - last_time
            line = f"report {number}: {steps:,} steps in {seconds:.1f} s, {step:,} of {total:,}"
            self._say(f"{line}; {self._note}" if self._note else line)
            self._log({"rate": {"steps_per_second": steps / seconds}}, step)
            last_step, last_time = step, now

    def _say(self, text: str) -> None:
        progress.say(f"train {self._job.name}: {text}")
