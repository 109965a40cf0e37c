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
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from ctrflow.errors import StageError, UserError
from ctrflow.storage import Json
from ctrflow.training.job import Emit, Job
from ctrflow.training.stopping import StopRequest

_SECONDS_FOR_THE_CAUSE = 0.5
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

# From the job, the rank and a file through which the ranks can meet, to the summary.
Work = Callable[[Job, int, str, Emit, StopRequest], Json]
_Events = queue.Queue[tuple[int, Any, Any]]


def run_workers(job: Job, module: str, emit: Emit, stop: StopRequest) -> Json:
    """Run `module`, which calls `serve`, once for each rank."""
    events: _Events = queue.Queue()
    with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch, ExitStack() as stack:
        workers = []
        for rank in range(job.config.workers):
            workers.append(_start(job, module, rank, f"{scratch}/meeting", events))
            stack.enter_context(workers[-1])
            stack.callback(workers[-1].kill)
        summaries: dict[int, Json] = {}
        is_told = False
        while len(summaries) < len(workers):
            if stop.signal and not is_told:
                is_told = True
                for worker in workers:
                    worker.terminate()
            with suppress(queue.Empty):
                rank, event, value = events.get(timeout=0.1)
                if event == "done":
                    summaries[rank] = value
                elif event in ("failed", "ended") and rank not in summaries:
                    raise _failure(job, workers, rank, value, events, emit)
                elif rank == 0 and event != "ended":
                    emit(event, value)
        return summaries[0]


def serve(work: Work) -> NoReturn:
    """A worker's whole life. It ends when the stage's process does, however that ends."""
    stop = StopRequest()
    signal.signal(signal.SIGTERM, stop.note)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the stage's process passes Ctrl-C on
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    pipe = os.fdopen(order["pipe"], "w", buffering=1)

    def send(event: str, value: Any) -> None:
        if order["rank"] == 0 or event in ("done", "failed"):
            pipe.write(json.dumps([event, value]) + "\n")

    try:
        job = Job.model_validate(order["job"])
        send("done", work(job, order["rank"], order["meeting"], send, stop))
    except (UserError, StageError, OSError) as error:
        send("failed", {"is_users": isinstance(error, UserError), "text": str(error)})
    except Exception:
        text = f"Worker {order['rank']} failed:\n{traceback.format_exc()}"
        send("failed", {"is_users": False, "text": text})
    sys.stdout.flush()
    while True:  # leaving would look like a crash to the ranks that still work
        signal.pause()


def _start(
    job: Job, module: str, rank: int, meeting: str, events: _Events
) -> "subprocess.Popen[bytes]":
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    environment = {"OMP_NUM_THREADS": str(max(cores // job.config.workers, 1)), **os.environ}
    environment |= {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK}
    environment["LOCAL_WORLD_SIZE"] = str(job.config.workers)
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    reading, writing = os.pipe()
    command = [sys.executable, "-P", "-m", module]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writing], env=environment)
    os.close(writing)

    def talk() -> None:
        assert worker.stdin is not None
        order = {"job": job.as_json(), "rank": rank, "meeting": meeting, "pipe": writing}
        with open(reading) as lines, suppress(BrokenPipeError, ValueError):  # it was killed
            worker.stdin.write(json.dumps(order).encode() + b"\n")
            worker.stdin.flush()
            for event, value in map(json.loads, lines):
                events.put((rank, event, value))
        events.put((rank, "ended", None))

    threading.Thread(target=talk, daemon=True).start()
    return worker


def _failure(
    job: Job,
    workers: "list[subprocess.Popen[bytes]]",
    rank: int,
    report: Json | None,
    events: _Events,
    emit: Emit,
) -> Exception:
    """The others' broken connections can be heard of before the death that caused them."""
    with suppress(subprocess.TimeoutExpired):
        workers[rank].wait(_SECONDS_FOR_THE_CAUSE)
    for sender, event, value in list(events.queue):  # such as the last checkpoint's duration
        if sender == 0 and event not in ("done", "failed", "ended"):
            emit(event, value)
    for number, worker in enumerate(workers):
        if (status := worker.poll()) is not None:
            how = f"by {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
            hint = " (memory may have run out)" if status == -signal.SIGKILL else ""
            return StageError(
                f"Worker {number} of model {job.name} ended {how}{hint}, so the others were ended "
                "too. The same command goes on from the last checkpoint."
            )
    report = report or {"is_users": False, "text": f"Worker {rank} fell silent."}
    return (UserError if report["is_users"] else StageError)(report["text"])
