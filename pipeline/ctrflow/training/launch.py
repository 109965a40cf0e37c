"""Local ranks: starting them, hearing them, and ending all when one fails.

A worker reads its job from standard input, and writes events to a pipe, one JSON line each.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ctrflow.errors import StageError, UserError
from ctrflow.resources import usable_cores
from ctrflow.startup import tune_process
from ctrflow.storage import Json, read_json, write_json
from ctrflow.training.interpreter import Interpreter, end_with_parent, last_words
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.stopping import StopRequest

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_SECONDS_FOR_THE_CAUSE = 0.5

# From the job, the rank and a file through which the ranks can meet, to the summary.
Work = Callable[[TrainingJob, int, str, Emit, StopRequest], Json]


@dataclass(frozen=True)
class Workers:
    module: str  # which calls `serve`
    names: list[str]  # of the processes, by rank
    interpreter: Interpreter = field(default_factory=Interpreter)
    spare: frozenset[int] = frozenset()  # ranks of which one is enough


def worker_names(count: int) -> list[str]:
    return [f"Worker {rank}" for rank in range(count)]


def run_workers(job: TrainingJob, workers: Workers, emit: Emit, stop: StopRequest) -> Json:
    """Returns rank 0's summary."""
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch, ExitStack() as stack:
        return _Supervisor(job, workers, Path(scratch), stack, emit).watch(stop)


def meet(meeting: str, rank: int, decide: Callable[[], Json]) -> Json:
    """What rank 0 decides, on every rank. The wait ends with this process if rank 0 fails."""
    if rank == 0:
        write_json(Path(meeting), decide())
    while not os.path.exists(meeting):
        time.sleep(0.02)
    return read_json(Path(meeting))


def serve(work: Work) -> NoReturn:
    """A worker's whole life. It ends when the stage's process does, however that ends."""
    tune_process()
    stop = StopRequest()
    signal.signal(signal.SIGTERM, stop.note)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the stage's process passes Ctrl-C on
    order = json.loads(sys.stdin.readline())
    end_with_parent()
    pipe = os.fdopen(order["pipe"], "w", buffering=1)

    def send(event: str, value: Any) -> None:
        if order["rank"] == 0 or event == "failed":
            pipe.write(json.dumps([event, value]) + "\n")

    try:
        job = TrainingJob.model_validate(order["job"])
        send("done", work(job, order["rank"], order["meeting"], send, stop))
    except (UserError, StageError, OSError) as error:
        send("failed", {"is_users": isinstance(error, UserError), "text": str(error)})
    except Exception:
        text = f"{order['name']} failed:\n{traceback.format_exc()}"
        send("failed", {"is_users": False, "text": text})
    sys.stdout.flush()
    while True:  # leaving would look like a crash to the ranks that still work
        signal.pause()


class _Supervisor:
    def __init__(
        self, job: TrainingJob, workers: Workers, scratch: Path, stack: ExitStack, emit: Emit
    ) -> None:
        self._job, self._workers, self._scratch, self._emit = job, workers, scratch, emit
        self._events = queue.Queue[tuple[int, Any, Any]]()
        self._lost: set[int] = set()
        self._processes: list[subprocess.Popen[bytes]] = []
        for rank in range(len(workers.names)):
            self._processes.append(stack.enter_context(self._start(rank)))
            stack.callback(self._processes[-1].kill)

    def watch(self, stop: StopRequest) -> Json:
        is_told = False
        while True:
            if stop.signal and not is_told:
                is_told = True
                for worker in self._processes:
                    worker.terminate()
            with suppress(queue.Empty):
                rank, event, value = self._events.get(timeout=0.1)
                if event == "done":
                    return dict(value)
                if event == "ended" and self._lost | {rank} < self._workers.spare:
                    self._lost.add(rank)
                    self._processes[rank].wait()
                    self._emit("warn", f"{self._fate(rank)}. The others take over its steps.")
                elif event in ("failed", "ended"):
                    raise self._failure(rank, value)
                else:
                    self._emit(event, value)

    def _start(self, rank: int) -> "subprocess.Popen[bytes]":
        workers = self._job.config.workers
        threads = os.environ.get("OMP_NUM_THREADS", str(max(usable_cores() // workers, 1)))
        environment = {"OMP_NUM_THREADS": threads, "LOCAL_WORLD_SIZE": str(workers)}
        environment |= {"GLOO_SOCKET_IFNAME": LOOPBACK, "NCCL_SOCKET_IFNAME": LOOPBACK}
        reading, writing = os.pipe()
        worker = self._workers.interpreter.start(
            [self._workers.module], self._scratch / str(rank), environment, pass_fds=[writing]
        )
        os.close(writing)
        order = {"job": self._job.as_json(), "rank": rank, "name": self._workers.names[rank]}
        order |= {"meeting": str(self._scratch / "meeting"), "pipe": writing}

        def talk() -> None:
            assert worker.stdin is not None
            with open(reading) as lines, suppress(BrokenPipeError, ValueError):  # it was killed
                worker.stdin.write(json.dumps(order).encode() + b"\n")
                worker.stdin.flush()
                for event, value in map(json.loads, lines):
                    self._events.put((rank, event, value))
            self._events.put((rank, "ended", None))

        threading.Thread(target=talk, daemon=True).start()
        return worker

    def _failure(self, rank: int, report: Json | None) -> Exception:
        """The others' broken connections can be heard of before the death that caused them."""
        with suppress(subprocess.TimeoutExpired):
            self._processes[rank].wait(_SECONDS_FOR_THE_CAUSE)
        for _, event, value in list(self._events.queue):  # such as the last checkpoint's duration
            if event not in ("done", "failed", "ended"):
                self._emit(event, value)
        for number, worker in enumerate(self._processes):
            if number not in self._lost and worker.poll() is not None:
                others = ", so the others were ended too" if len(self._processes) > 1 else ""
                words = (
                    ""
                    if worker.returncode == -signal.SIGKILL
                    else last_words(self._scratch / str(number))
                )
                return StageError(
                    f"{self._fate(number)}{others}. The same command resumes from the last "
                    f"checkpoint.{words}"
                )
        report = report or {"is_users": False, "text": f"{self._workers.names[rank]} fell silent."}
        return (UserError if report["is_users"] else StageError)(report["text"])

    def _fate(self, rank: int) -> str:
        status = self._processes[rank].returncode
        how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        hint = " (memory may have run out)" if status == -signal.SIGKILL else ""
        return f"{self._workers.names[rank]} of model {self._job.name} ended {how}{hint}"
