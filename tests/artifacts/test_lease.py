"""Processes that contend for a lease, played in one thread on a clock that the test moves."""

import contextvars
import itertools
import uuid
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest
from fsspec.implementations.memory import MemoryFileSystem
from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.lease import HeldError, lease
from ctrflow.artifacts.run_folder import RunFolder
from ctrflow.errors import StageError, UserError

WRITES = ("pipe_file", "rm_file")


class Process:
    def __init__(self, path):
        self._path, self._stack, self._context = path, ExitStack(), contextvars.Context()
        self.has_entered = False

    def take(self):
        with suppress(HeldError):
            self._context.run(self._stack.enter_context, lease(self._path))
            self.has_entered = True
        return self.has_entered

    def write(self, text="x"):
        self._context.run(storage.write_text, self._path.parent / "published", text)

    def can_write(self):
        with suppress(StageError):
            self.write()
            return self.has_entered
        return False

    def leave(self):
        with suppress(StageError):
            self._context.run(self._stack.close)


@pytest.fixture
def clock(monkeypatch):
    """There is no heartbeat: a holder renews only when it writes."""
    clock = SimpleNamespace(now=0.0, meanwhile=lambda: None)

    def sleep(seconds):
        clock.now += seconds
        clock.meanwhile()

    clock.sleep, clock.time, clock.monotonic = sleep, lambda: clock.now, lambda: clock.now
    monkeypatch.setattr("ctrflow.artifacts.lease.time", clock)
    monkeypatch.setattr("ctrflow.artifacts.lease._SECONDS_BETWEEN_BEATS", 3000.0)
    return clock


@pytest.fixture
def processes(clock):
    started = []

    def start(count, path=None):
        path = path or UPath(f"memory://{uuid.uuid4().hex}/publishing.lock")
        started.extend(Process(path) for _ in range(count))
        return path, *started[-count:]

    yield start
    for process in started:
        process.leave()


def pause_before(patch, methods, call, meanwhile):
    """Runs `meanwhile` before that call to the store, counted from 0."""
    calls = itertools.count()

    def pausing(method):
        def paused(*arguments, **options):
            if next(calls) == call:
                meanwhile()
            return method(*arguments, **options)

        return paused

    for name in methods:
        patch.setattr(MemoryFileSystem, name, pausing(getattr(MemoryFileSystem, name)))


def test_of_two_that_take_over_a_stale_lease_one_gets_it(processes, monkeypatch):
    _, dead, slow, quick = processes(3)
    assert dead.take()
    pause_before(monkeypatch, WRITES, 0, quick.take)
    assert (slow.take(), quick.has_entered) == (False, True)


@pytest.mark.parametrize("rival", ["takes", "takes and leaves", "is the old holder"])
def test_wherever_a_taker_is_paused_at_most_one_process_can_write(processes, rival):
    for call in itertools.count():
        _, old, slow, quick, third = processes(4)
        assert old.take()
        interrupted = []

        def meanwhile(old=old, quick=quick, third=third, interrupted=interrupted):
            interrupted.append(old.can_write() if rival == "is the old holder" else quick.take())
            if rival == "takes and leaves":
                quick.leave()
                quick.has_entered = False
                third.take()

        with pytest.MonkeyPatch.context() as patch:
            pause_before(patch, (*WRITES, "cat_file", "ls"), call, meanwhile)
            slow.take()
        assert sum(own.can_write() for own in (old, slow, quick, third)) <= 1, call
        if not interrupted:
            assert slow.can_write()
            return


def test_a_paused_holder_neither_writes_nor_releases_its_successors_lease(processes, clock):
    path, paused, successor, third = processes(3)
    assert paused.take()
    assert successor.take()
    successor.write("new")
    with pytest.raises(StageError, match=r"taken over the lease .*publishing\.lock"):
        paused.write("old")
    assert (path.parent / "published").read_text() == "new"
    paused.leave()
    clock.meanwhile = successor.write
    assert not third.take()
    assert successor.can_write()


def test_a_holder_that_was_only_slow_keeps_its_lease_and_hands_over_at_once(processes, clock):
    path, holder, *later = processes(4)
    assert holder.take()
    clock.now = 1e6
    assert holder.can_write()
    for process in later:
        holder.leave()
        assert process.take()
        holder = process
    assert clock.now == 1e6
    assert len(list(path.parent.glob("*.lock*"))) == 1


def test_release_1s_lease_counts_while_it_beats(processes, clock):
    path, first, second = processes(2)
    clock.meanwhile = lambda: path.write_bytes(uuid.uuid4().bytes)
    clock.meanwhile()
    assert not first.take()
    clock.meanwhile = lambda: None
    assert second.take()


def test_a_run_folder_is_not_idle_while_a_step_holds_its_lease(processes, clock):
    root = UPath(f"memory://{uuid.uuid4().hex}")
    path, training = processes(1, root / ".ctrflow/locks/train/m.lock")
    assert training.take()

    def beat():
        training.write()
        (path.parent / "published").unlink()

    clock.meanwhile = beat
    with pytest.raises(UserError, match="is running train/m in"), RunFolder(root).idle():
        pass
