"""Saving and resuming. A checkpoint is a model, its optimizer's state and the loop's position.

Each rank writes its own slices, and rank 0 then commits the whole with a manifest. Randomness and
the data's order follow from the seed and the step, so they need no more than that.
"""

import hashlib
import time
from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel, Field
from upath import UPath

from ctrflow import storage
from ctrflow.artifacts import chunks
from ctrflow.artifacts.checkpoint_folders import (
    MANIFEST,
    OPTIMIZER,
    CheckpointFolder,
    CheckpointFolders,
)
from ctrflow.artifacts.chunks import Chunk, Part
from ctrflow.artifacts.damage import DamagedError
from ctrflow.artifacts.layer_names import renumbering
from ctrflow.artifacts.model_files import StoredModel, commit_model
from ctrflow.errors import NewerFormatError, UserError
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.training.job import Emit, Learner, ProcessGroup, TrainingJob

_FORMAT = storage.Format("checkpoint", 1)
_DAMAGE = (OSError, ValueError, KeyError, TypeError, UserError)


class Position(BaseModel, serialize_by_alias=True):
    step: int = 0
    rows: int = 0
    seconds: float = 0.0
    loss_sum: float = 0.0  # since the last point of the curve
    loss_count: int = 0
    validated_step: int = 0
    evals_without_improvement: int = Field(0, alias="vain_validations")  # its key in the format
    best: Metrics = {}
    best_step: int = 0
    history: list[storage.Json] = []


class _Manifest(BaseModel):
    position: Position
    model_digest: str
    optimizer_sha256: str
    state: list[Chunk]


class Checkpoints:
    def __init__(self, job: TrainingJob, learner: Learner, group: ProcessGroup, emit: Emit) -> None:
        self._job, self._learner, self._group, self._emit = job, learner, group, emit
        self._folders = CheckpointFolders(storage.locate(job.checkpoints), job.training_fingerprint)
        self._damaged: set[CheckpointFolder] = set()

    def resume(self) -> Position | None:
        """Load the newest whole checkpoint that lies on this job's way."""
        listed = self._folders.newest_first() if self._group.rank == 0 else []
        found = self._group.gather(
            [(s.step, s.training_fingerprint) for s in listed if s.kind == "step"]
        )[0]
        last, own = self._job.settings.steps, self._folders.training_fingerprint
        steps = [step for step, fingerprint in found if fingerprint == own and step <= last]
        for checkpoint in (self._folders.own("step", step) for step in steps):
            if not (damage := self._damage(self._folders.folder(checkpoint), has_state=True)):
                return self._load(checkpoint)
            self._damaged.add(checkpoint)
            self._emit("warn", f"{self._shown(checkpoint)} is not used, since {damage}.")
        if steps:
            self._emit("warn", "no checkpoint is whole, so training starts from the beginning.")
        elif found:
            self._emit("say", "the checkpoints are of other settings or data; training from step 0")
        return None

    def warm_start_from(self, folder: UPath) -> None:
        """Load another run's model and state. Rows that its tables lack stay as they are."""
        damage = self._damage(folder, has_state=True)
        damage = "it has been removed" if damage == f"{MANIFEST} is missing" else damage
        if damage or StoredModel(folder).digest != self._job.spec.lineage.parent:
            reason = damage or "it has been replaced"
            raise UserError(
                f"Training cannot warm-start from {folder}, since {reason}. "
                "Run again with --set daily.rebuild=true."
            )
        self._read_into_learner(folder)

    def save(self, position: Position) -> None:
        started = time.perf_counter()
        checkpoint = self._folders.own("step", position.step)
        self._write_state(self._write_model(checkpoint), position)
        if self._group.rank == 0:
            self._damaged.discard(checkpoint)
            self._prune(position.best_step, up_to=position.step)
        self._group.gather(None)
        self._emit("checkpoint", {"step": position.step, "seconds": time.perf_counter() - started})

    def save_best(self, position: Position) -> None:
        folder = self._write_model(self._folders.own("best", position.step))
        if self._job.keeps_state:
            self._write_state(folder, position)
        if self._group.rank == 0:
            self._prune(position.step)

    def deliver(self, best_step: int) -> None:
        if self._group.rank == 0:
            best = self._folders.own("best", best_step)
            self._folders.copy(best, storage.locate(self._job.model))
            self._prune(None, up_to=self._job.settings.steps)

    def _write_model(self, checkpoint: CheckpointFolder) -> UPath:
        if self._group.rank == 0:
            self._folders.remove(checkpoint)  # what a killed attempt left
        self._group.gather(None)
        folder = self._folders.folder(checkpoint)
        written = self._write_tables(folder, "weight")
        if self._group.rank == 0:
            commit_model(folder, self._job.spec, self._learner.dense_weights(), written)
        return folder

    def _write_state(self, folder: UPath, position: Position) -> None:
        state = self._write_tables(folder, "state")
        if self._group.rank == 0:
            content = _Manifest(
                position=position,
                model_digest=StoredModel(folder).digest,
                optimizer_sha256=chunks.write_tensors(
                    folder / OPTIMIZER, self._learner.dense_state()
                ),
                state=state,
            )
            _write_manifest(folder, content)

    def _write_tables(self, folder: UPath, part: Part) -> list[Chunk]:
        own = chunks.write_chunks(folder, self._learner.shards(), [*self._job.spec.tables], part)
        by_rank = self._group.gather([chunk.model_dump() for chunk in own])
        return [Chunk.model_validate(chunk) for written in by_rank for chunk in written]

    def _prune(self, best_step: int | None, up_to: int | None = None) -> None:
        """Keep the newest checkpoints, and the best models that they name.

        Those of other settings stay until `up_to` is given, once there is one to replace them.
        """
        folders, found = self._folders, self._folders.newest_first()
        own = [s for s in found if s.training_fingerprint == folders.training_fingerprint]
        kept = [checkpoint for checkpoint in own if checkpoint.kind == "step"]
        if up_to is not None:
            kept = [s for s in kept if s.step <= up_to and s not in self._damaged]
            kept = kept[: self._job.config.keep_checkpoints]
        best_steps = {best_step}
        for checkpoint in kept:
            with suppress(*_DAMAGE):
                best_steps.add(_read_manifest(folders.folder(checkpoint)).position.best_step)
        kept += [s for s in own if s.kind == "best" and s.step in best_steps]
        for checkpoint in own if up_to is None else found:
            if checkpoint not in kept:
                folders.remove(checkpoint)

    def _read_into_learner(self, folder: UPath) -> Position:
        model, manifest = StoredModel(folder), _read_manifest(folder)
        weights, state = model.dense_weights(), chunks.read_tensors(folder / OPTIMIZER)
        if model.spec.architecture != self._job.spec.architecture:  # in its dropout, or its tasks
            rename = renumbering(weights, self._learner.dense_weights())
            weights, state = ({rename(k): v for k, v in own.items()} for own in (weights, state))
        if model.spec.fits.keys() != self._job.spec.fits.keys():  # a new task's start as they are
            weights = {**self._learner.dense_weights(), **weights}
            state = {**self._learner.dense_state(), **state}
        self._learner.load_dense(weights, state)
        stored: dict[Part, list[Chunk]] = {"weight": model.chunks, "state": manifest.state}
        for shard in self._learner.shards():
            held, size = shard.region.rows, model.spec.features.tables[shard.region.table]
            for part in (part for part in stored if shard.width(part)):
                for rows in chunks.blocks(
                    held[: max(size - held.start, 0)], width := shard.width(part)
                ):
                    region = replace(shard.region, rows=rows)
                    shard.write(part, rows, chunks.read_region(folder, stored[part], region, width))
        return manifest.position

    def _load(self, checkpoint: CheckpointFolder) -> Position:
        position = self._read_into_learner(self._folders.folder(checkpoint))
        self._emit("say", f"resuming at step {position.step:,}, from {self._shown(checkpoint)}")
        best = self._folders.own("best", position.best_step)
        folder, has_state = self._folders.folder(best), self._job.keeps_state
        if position.best and (damage := self._damage(folder, has_state=has_state)):
            lost = f"the best weights so far, in {self._shown(best)}, are lost, since {damage}"
            self._emit("warn", f"{lost}. The best from here on will be kept.")
            position.best, position.evals_without_improvement = {}, 0
        return position

    def _damage(self, folder: UPath, *, has_state: bool) -> str | None:
        """What is wrong with a checkpoint. The ranks share the reading."""
        damage = None
        try:
            self._verify(folder, _read_manifest(folder) if has_state else None)
        except NewerFormatError:
            raise
        except FileNotFoundError as error:
            damage = f"{str(error.filename or error).rpartition('/')[2]} is missing"
        except OSError:  # a store that is out of reach is no reason to give up a checkpoint
            raise
        except _DamagedFileError as error:
            damage = f"{error} is damaged"
        except DamagedError as error:
            damage = f"{error.path.rpartition('/')[2]} {error.problem}"
        except _DAMAGE:
            damage = f"{MANIFEST} is damaged"
        return next(filter(None, self._group.gather(damage)), None)

    def _verify(self, folder: UPath, manifest: _Manifest | None) -> None:
        model = StoredModel(folder)
        checksums = dict(model.checksums)
        if manifest:
            if model.digest != manifest.model_digest:
                raise _DamagedFileError("model.json")
            checksums[OPTIMIZER] = manifest.optimizer_sha256
            checksums |= {chunk.file: chunk.sha256 for chunk in manifest.state}
        for name in list(checksums)[self._group.rank :: self._group.size]:
            if hashlib.sha256((folder / name).read_bytes()).hexdigest() != checksums[name]:
                raise _DamagedFileError(name)

    def _shown(self, checkpoint: CheckpointFolder) -> str:
        return storage.shown(self._folders.folder(checkpoint))


def reseal(folder: UPath) -> None:
    """After a delivered model has changed, so that the optimizer's state is still its own."""
    if (folder / MANIFEST).is_file():
        digest = {"model_digest": StoredModel(folder).digest}
        _write_manifest(folder, _read_manifest(folder).model_copy(update=digest))


def _write_manifest(folder: UPath, manifest: _Manifest) -> None:
    content = manifest.model_dump()
    _FORMAT.write(folder / MANIFEST, content | {"digest": storage.fingerprint(content)})


def _read_manifest(folder: UPath) -> _Manifest:
    content = _FORMAT.read(folder / MANIFEST)
    if content.pop("digest") != storage.fingerprint(content):
        raise _DamagedFileError(MANIFEST)
    return _Manifest.model_validate(content)


class _DamagedFileError(ValueError):
    """Names the file."""
