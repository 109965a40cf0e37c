"""Committing a step's files, and telling whether they are current.

A step builds in a private work folder. Its files then move into place, and its manifest is written
last. Before they move, their names go into a ledger, so that even after a crash ctrflow knows which
files are its own. It replaces and deletes no others.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from pydantic import BaseModel
from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.damage import RUN_AGAIN, DamagedError
from ctrflow.artifacts.lease import HeldError
from ctrflow.artifacts.locks import exclusive
from ctrflow.errors import UserError

_MANIFEST = storage.Format("manifest", 1)
_LEDGER = storage.Format("ledger", 1)
_MANIFEST_NAME = "manifest.json"
_STAGES = ("etl", "search", "train", "evaluate", "convert", "select", "export", "promote")
CHECKPOINTS = "checkpoints"  # in a step's folder, but written in place and by rules of its own
REPORT = "report.html"  # later steps add to it, so its size may change
IMPORTANCE = "importance.json"


@dataclass(frozen=True)
class StepResult:
    digests: dict[str, str] = field(default_factory=dict)  # what later steps depend on
    facts: storage.Json = field(default_factory=dict)  # what the summary shows


class Manifest(BaseModel):
    fingerprint: str  # of all that went in
    digests: dict[str, str]
    facts: storage.Json
    seconds: float
    files: dict[str, int]


class RunFolder:
    """Steps are named by their folders, such as `etl` and `train/main`."""

    def __init__(self, root: UPath) -> None:
        self.root = root
        self._private = root / ".ctrflow"

    def __truediv__(self, name: str) -> UPath:
        return self.root / name

    def scratch(self, step: str) -> UPath:
        """For a step's unfinished work. Unlike its work folder, it outlasts a crash."""
        return self._private / "scratch" / step

    def current(self, step: str, fingerprint: str) -> Manifest | None:
        """The step's manifest, if it was made from these inputs and its files are intact."""
        manifest = self._manifest(step)
        if manifest is None or manifest.fingerprint != fingerprint:
            return None
        return None if self._first_damage(step, manifest) else manifest

    def refuse_damaged(self, step: str, fingerprint: str) -> None:
        """Name the file, if that is why the step is not current."""
        manifest = self._manifest(step)
        matches = manifest and manifest.fingerprint == fingerprint
        if manifest and matches and (damage := self._first_damage(step, manifest)):
            raise damage

    def _first_damage(self, step: str, manifest: Manifest) -> DamagedError | None:
        present = storage.files_under(self / step)
        for name, size in manifest.files.items():
            if name not in present:
                return DamagedError(self / step / name, "is missing", RUN_AGAIN)
            if present[name] != size and name != REPORT:
                problem = f"is damaged: it has {present[name]:,} bytes, and had {size:,}"
                return DamagedError(self / step / name, problem, RUN_AGAIN)
        return None

    def build(self, step: str, fingerprint: str, make: Callable[[UPath], StepResult]) -> Manifest:
        """Have `make` fill an empty folder, and commit that. The caller holds the step's lock."""
        self.refuse_foreign(step)
        self._refuse_readers(step)
        work, started = self._private / "work" / step, time.perf_counter()
        storage.remove_tree(work)
        try:
            result = make(storage.make_folder(work))
            files = storage.files_under(work)
            self._replace(step, work, files)
        finally:
            with suppress(OSError):  # a cluster's cancelled tasks may still be writing
                storage.remove_tree(work)
        manifest = Manifest(
            fingerprint=fingerprint,
            digests=result.digests,
            facts=result.facts,
            seconds=time.perf_counter() - started,
            files=files,
        )
        _MANIFEST.write(self / step / _MANIFEST_NAME, manifest.model_dump())
        return manifest

    def ensure(self, step: str, fingerprint: str, make: Callable[[UPath], StepResult]) -> None:
        """Build a short step unless it is current, waiting for any other process that does."""
        with self.lock(step, wait=True):
            if not self.current(step, fingerprint):
                self.build(step, fingerprint, make)

    @contextmanager
    def lock(self, step: str, *, wait: bool = False) -> Iterator[None]:
        """One writer at a time. Steps that `wait` are short, and unguarded on an object store."""
        path = self._private / "locks" / f"{step}.lock"
        with ExitStack() as stack:
            try:
                if storage.is_local(path) or not wait:
                    stack.enter_context(exclusive(path, wait=wait))
            except HeldError:
                raise UserError(
                    f"Another process is running {step} in {self.root}. Wait for it, or use "
                    "another --out."
                ) from None
            except OSError as error:
                raise UserError(f"--out {self.root} cannot be written: {error}.") from error
            yield

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Holds the lock of each step that has ever had one, so none is running."""
        with ExitStack() as stack:
            for step in self._locked_steps():
                stack.enter_context(self.lock(step))
            yield

    def clear(self, then: list[str]) -> None:
        """Delete the steps' files, and last those named in `then`. The user's own stay."""
        for ledger in storage.files_under(self._private / "ledgers"):
            step = ledger.removesuffix(".json")
            for name in (_MANIFEST_NAME, *self._own_files(step)):
                storage.check_fences()
                (self / step / name).unlink(missing_ok=True)
        for name in then:
            storage.check_fences()
            (self / name).unlink(missing_ok=True)

    def remove_remains(self) -> None:
        storage.remove_tree(self._private)
        if not storage.is_local(self.root):
            return
        for path, _, _ in os.walk(self.root.path, topdown=False):
            with suppress(OSError):  # it holds a file of the user's
                os.rmdir(path)

    def refuse_foreign(self, step: str) -> None:
        """Before any work: the step's folder must be new, empty or ours."""
        self._refuse_files_among(_folders_of(f"{step}/{CHECKPOINTS}/"), self.root)
        for name in () if self._own_files(step) else storage.files_under(self / step):
            if not name.startswith(f"{CHECKPOINTS}/"):
                raise not_ours(self / step / name)

    def _replace(self, step: str, work: UPath, files: dict[str, int]) -> None:
        target, own = self / step, self._own_files(step)
        present = set(storage.files_under(target))
        for name in sorted(present.intersection(files) - own):
            raise not_ours(target / name)
        self._refuse_files_among({f for name in files for f in _folders_of(name)} - own, target)
        _LEDGER.write(self._ledger(step), {"files": sorted(own.union(files))})
        self._withdraw(step)
        for name in own & present:
            storage.check_fences()
            (target / name).unlink(missing_ok=True)
        if storage.is_local(target):
            for folder in sorted({f for name in own for f in _folders_of(name)}, reverse=True):
                with suppress(OSError):  # it holds a file of the user's
                    (target / folder).rmdir()
        for name in files:
            storage.check_fences()
            storage.make_folder((target / name).parent)
            work.fs.mv((work / name).path, (target / name).path)
        _LEDGER.write(self._ledger(step), {"files": sorted(files)})

    def _withdraw(self, step: str) -> None:
        """A reader takes its lock and then looks for this manifest, so one of us sees the other."""
        if manifest := self._manifest(step):
            storage.check_fences()
            (self / step / _MANIFEST_NAME).unlink()
            try:
                self._refuse_readers(step)
            except UserError:
                _MANIFEST.write(self / step / _MANIFEST_NAME, manifest.model_dump())
                raise

    def _refuse_readers(self, step: str) -> None:
        """A later step that is running must not have its input replaced."""
        stage, _, model = step.partition("/")
        later = _STAGES[_STAGES.index(stage) + 1 :] if stage in _STAGES else ()
        for reader in self._locked_steps():
            its_stage, _, its_model = reader.partition("/")
            reads = its_stage in later and (not model or its_model in ("", model))
            if reads and (stage, its_stage) != ("evaluate", "convert"):
                with self.lock(reader):
                    pass

    def _locked_steps(self) -> list[str]:
        """On an object store, a lock's files end in a number."""
        names = storage.files_under(self._private / "locks")
        return sorted({name.rpartition(".lock")[0] for name in names} - {""})

    def _refuse_files_among(self, folders: Iterable[str], parent: UPath) -> None:
        for folder in folders:
            if (parent / folder).is_file():
                raise not_ours(parent / folder)

    def _own_files(self, step: str) -> set[str]:
        ledger, manifest = self._ledger(step), self._manifest(step)
        listed = _LEDGER.read(ledger)["files"] if ledger.is_file() else []
        return {*listed, *(manifest.files if manifest else ())}

    def _manifest(self, step: str) -> Manifest | None:
        path = self / step / _MANIFEST_NAME
        path.fs.invalidate_cache()
        try:
            return Manifest.model_validate(_MANIFEST.read(path)) if path.is_file() else None
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} is damaged. Move it away and run again.") from None

    def _ledger(self, step: str) -> UPath:
        return self._private / "ledgers" / f"{step}.json"


def not_ours(path: UPath) -> UserError:
    return UserError(
        f"{path} is in the way, and ctrflow did not write it. Move it, or use another --out."
    )


def _folders_of(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:depth]) for depth in range(1, len(parts))]
