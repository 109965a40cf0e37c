"""One writer at a time on an object store, which has no locks.

A lease is a series of files, `NAME.1`, `NAME.2`, ..., and belongs to whoever created the last. A
store creates a file only once, so of all who want the next one, one gets it. Nobody writes
another's file or deletes the last, so a process that was paused can spoil nothing.

The holder keeps rewriting its file. Another process watches it: if it changes, the holder is
alive, and if it does not, the holder is gone. No two clocks are compared.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from upath import UPath

from ctrflow import progress, storage
from ctrflow.errors import StageError

_SECONDS_BETWEEN_BEATS = 3.0
_BEATS_TO_WAIT = 5
_BEATS_TO_TRUST = 3  # fewer, so that a write that has begun can end before a takeover
_RELEASED = b"released"


class HeldError(Exception):
    """Another process has the lease."""


@contextmanager
def lease(path: UPath) -> Iterator[None]:
    """If another process takes the lease over, the block's next write raises `StageError`."""
    with storage.reaching(path):
        own = _take(path)
    if own is None:
        raise HeldError
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_SECONDS_BETWEEN_BEATS):
            with suppress(Exception):  # the next beat may get through
                own.renew()

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        with storage.fenced(own.confirm):
            yield
        own.confirm()
    finally:
        ended.set()
        thread.join()
        with suppress(Exception):  # it runs out by itself
            own.release()


class _Generation:
    """One holder's term. Its clock starts before its file exists, so before any rival's wait."""

    def __init__(self, path: UPath, number: int) -> None:
        self._path, self._number, self._file = path, number, _file(path, number)
        self._renewed, self._is_lost = _clocks(), False
        self._renewing = threading.Lock()

    def create(self) -> bool:
        token = uuid.uuid4().bytes
        try:
            self._file.fs.pipe_file(self._file.path, token, mode="create")
        except FileExistsError:  # a client that repeats its request may meet its own file
            pass
        except OSError:  # stores name a lost race in many ways
            if _read(self._file) is None:
                raise
        return _read(self._file) == token

    def renew(self) -> None:
        """It writes and then looks, as a successor does, so one of the two sees the other."""
        with self._renewing:
            if not self._is_lost:
                started = _clocks()
                self._file.fs.pipe_file(self._file.path, uuid.uuid4().bytes)
                self._is_lost = _numbers(self._path)[-1] != self._number
                self._renewed = started

    def confirm(self) -> None:
        if not self._is_trusted():
            try:
                self.renew()
            except Exception as error:
                raise StageError(
                    f"The lease {self._path} cannot be renewed: {error}. Run this again."
                ) from error
        if self._is_lost:
            raise StageError(
                f"Another process has taken over the lease {self._path}, while this one was "
                "paused or cut off. Let it finish, and run this again."
            )

    def release(self) -> None:
        if self._is_lost:
            self._file.fs.rm_file(self._file.path)
        else:
            self._file.fs.pipe_file(self._file.path, _RELEASED)

    def _is_trusted(self) -> bool:
        age = max(now - then for now, then in zip(_clocks(), self._renewed, strict=True))
        return age < _BEATS_TO_TRUST * _SECONDS_BETWEEN_BEATS


def _take(path: UPath) -> _Generation | None:
    last = max(_numbers(path), default=0)
    # Release 1 holds a lease as the bare name.
    watched = [path, _file(path, last)] if last else [path]
    seen = _beats(watched)
    if seen:
        progress.say(f"{path} is taken; watching whether its holder is alive")
    for _ in range(3 * _BEATS_TO_WAIT):
        if not seen:
            break
        time.sleep(_SECONDS_BETWEEN_BEATS / 3)
        earlier, seen = seen, _beats(watched)
        if seen - earlier:
            return None
    own = _Generation(path, last + 1)
    # A number is free again once a later holder has tidied up, and a holder may have just woken.
    if not own.create() or (numbers := _numbers(path))[-1] != last + 1 or _beats(watched) - seen:
        return None
    for outdated in (path, *(_file(path, number) for number in numbers[:-1])):
        with suppress(OSError):
            path.fs.rm_file(outdated.path)
    return own


def _file(path: UPath, number: int) -> UPath:
    return path.with_name(f"{path.name}.{number}")


def _numbers(path: UPath) -> list[int]:
    try:
        names = path.fs.ls(path.parent.path, detail=False, refresh=True)
    except FileNotFoundError:
        return []
    finally:  # others must not find this listing cached
        path.fs.invalidate_cache(path.parent.path)
    parts = (name.rpartition("/")[2].rpartition(".") for name in names)
    return sorted(int(end) for stem, _, end in parts if stem == path.name and end.isdecimal())


def _beats(files: list[UPath]) -> set[bytes]:
    return {beat for beat in map(_read, files) if beat is not None and beat != _RELEASED}


def _read(path: UPath) -> bytes | None:
    try:
        return bytes(path.fs.cat_file(path.path))
    except FileNotFoundError:
        return None


def _clocks() -> tuple[float, float]:
    """The first stands still while the machine is suspended, and the second can be set back."""
    return time.monotonic(), time.time()
