"""Publishing a version into a model repository that Triton may be serving from.

Triton looks only at the versions that a config names. So the files are copied first; then the
members load the new version beside the live one; and the ensemble's config is replaced last.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.damage import RESTORE, DamagedError, reporting
from ctrflow.errors import StageError, UserError
from ctrflow.serving.repository import Export, ExportInfo
from ctrflow.serving.signature import SCORE
from ctrflow.serving.triton_config import (
    CONFIG,
    PLACEHOLDER_CONFIG,
    RANK_SUFFIX,
    Ensemble,
    served_version,
)
from ctrflow.serving.triton_server import TritonServer
from ctrflow.serving.verification import INFO, SAMPLE_RANKING, SAMPLE_REQUEST
from ctrflow.storage import Json

_FORMAT = storage.Format("published", 2)
_BYTECODE = "__pycache__"

Fetch = Callable[[], AbstractContextManager[Path]]


class _Version(BaseModel):
    export: str  # its fingerprint
    variant: str


class _Ledger(BaseModel):
    """Written before any folder that it names, so it tells ctrflow's folders from the user's."""

    # A member has one config for all its versions. So other tensors need other members, whose
    # names end in a suffix. By a digest of the tensors:
    variants: dict[str, str] = {}
    versions: dict[int, _Version] = {}  # those that are fully copied
    ranking: list[str] = []  # the variants that `NAME_rank` can use. Version 1 has none


class LiveRepository:
    def __init__(self, root: UPath, name: str, server: TritonServer | None) -> None:
        self._root, self.name, self._server = root, name, server
        self._rank = name + RANK_SUFFIX
        self._ledger_path = root / f".ctrflow-{name}.json"

    def publish(self, version: int, export: str, fetch: Fetch) -> bool:
        """Make this version the live one. Returns whether it was not. The caller holds a lock."""
        self._root.fs.invalidate_cache()
        ledger, live = self._read_ledger(), self.live_version()
        stored = ledger.versions.get(version)
        if stored and stored.export != export and version == live:
            raise UserError(
                f"{self._root} serves a version {version} of {self.name} from another registry. "
                "Check tracking.uri, or publish into another promotion.repository."
            )
        if not stored or stored.export != export or not self._is_intact(ledger, version, live):
            with fetch() as folder:
                with reporting(RESTORE):
                    (source := Export.find(folder)).verify()
                self._copy(source, version, export, ledger)
        elif version == live and self._is_served(ledger, version):
            return False
        self._switch(ledger, version, live)
        if ledger.ranking and ledger.versions[version].variant not in ledger.ranking:
            self._remove(self._rank)
        if version != live:
            self._prune(ledger, {version, live})
        return True

    def withdraw(self) -> bool:
        """Remove and unload what was published. Returns whether there was any. Hold the lock."""
        self._root.fs.invalidate_cache()
        if not self._ledger_path.is_file():
            return False
        ledger = self._read_ledger()
        was_published, ledger.versions = bool(ledger.versions), {}
        self._save(ledger)
        models = self._all_models(ledger)
        for model in models:
            was_published |= self._remove_own_files(self._root / model)
            if self._server:  # also without files: an earlier attempt may have stopped here
                self._server.unload(model)
        if not any(storage.files_under(self._root / model) for model in models):
            storage.check_fences()
            self._ledger_path.unlink()
        return was_published

    def _remove_own_files(self, folder: UPath) -> bool:
        """A model's config and versions. Returns whether it had any."""
        found = {name.split("/")[0] for name in storage.files_under(folder)}
        own = {name for name in found if name == CONFIG or name.isdigit()}
        for path in [folder] if own == found else [folder / name for name in sorted(own)]:
            storage.remove_tree(path)
        return bool(own)

    def _read_ledger(self) -> _Ledger:
        if self._ledger_path.is_file():
            return _Ledger.model_validate(_FORMAT.read(self._ledger_path))
        self._refuse_foreign([self.name])
        return _Ledger()

    def live_version(self) -> int | None:
        return served_version(self._config(self.name))

    def _config(self, model: str) -> str:
        """Empty for a model that is not published yet."""
        path = self._root / model / CONFIG
        text = path.read_text() if path.is_file() else ""
        return "" if text == PLACEHOLDER_CONFIG else text

    def _roles(self, ledger: _Ledger, variant: str) -> dict[str, str]:
        """The name of each role's model, in the order in which they load."""
        members = Ensemble.members(self.name, variant, can_rank=variant in ledger.ranking)
        ensembles = {RANK_SUFFIX: self._rank} if variant in ledger.ranking else {}
        roles = dict(zip(("_transform", "_model", "_top"), members, strict=False))
        return roles | ensembles | {"": self.name}

    def _all_models(self, ledger: _Ledger) -> list[str]:
        """The ensembles come first, since they must never name a member that is gone."""
        models = (m for own in ledger.variants.values() for m in self._roles(ledger, own).values())
        return list(dict.fromkeys([self.name, *[self._rank] * bool(ledger.ranking), *models]))

    def _is_served(self, ledger: _Ledger, version: int) -> bool:
        """A publish that was killed may have left `NAME_rank` at another version."""
        due = version if ledger.versions[version].variant in ledger.ranking else None
        if ledger.ranking and served_version(self._config(self._rank)) != due:
            return False
        ensembles = [self.name, *([self._rank] if due else [])]
        return not self._server or all(self._server.is_ready(own, version) for own in ensembles)

    def _is_intact(self, ledger: _Ledger, version: int, live: int | None) -> bool:
        models = self._roles(ledger, ledger.versions[version].variant).values()
        folders = [f"{model}/{version}" for model in models]
        if not all((self._root / folder).is_dir() for folder in folders):
            return False
        try:
            if storage.is_local(self._root):
                Export(Path(self._root.path), self.name, version).verify()
            elif version != live:  # every run checks the live one, too often to download it
                with (
                    tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch,
                    reporting(None, scratch, str(self._root).rstrip("/")),
                ):
                    for folder in folders:
                        storage.copy_tree(self._root / folder, UPath(scratch, folder))
                    Export(Path(scratch), self.name, version).verify()
        except DamagedError as error:
            progress.warn(f"{error.path} {error.problem}. It is copied from the registry again.")
            return False
        return True

    def _refuse_foreign(self, models: list[str]) -> None:
        for model in models:
            if (self._root / model).is_file() or storage.files_under(self._root / model):
                raise UserError(
                    f"{self._root / model} is in the way, and promotion did not publish it. Move "
                    "it, or choose another promotion.repository."
                )

    def _copy(self, source: Export, version: int, export: str, ledger: _Ledger) -> None:
        signature = Ensemble.of(self.name, version, info := source.read_info()).signature
        if signature not in ledger.variants:
            variant = f"_{len(ledger.variants) + 1}" if ledger.variants else ""
            self._refuse_foreign(
                Ensemble.members(self.name, variant, can_rank=bool(info.options.rank))
            )
            if info.options.rank:
                self._refuse_foreign([] if ledger.ranking else [self._rank])
                ledger.ranking.append(variant)
            ledger.variants[signature] = variant
        variant = ledger.variants[signature]
        ledger.versions.pop(version, None)
        self._save(ledger)
        roles = self._roles(ledger, variant)
        new = [model for model in roles.values() if not self._config(model)]
        try:
            for model in new:
                self._write(storage.make_folder(self._root / model) / CONFIG, PLACEHOLDER_CONFIG)
            for role, model in roles.items():
                storage.remove_tree(target := self._root / model / str(version))
                storage.copy_tree(UPath(source.folder(role)), target)
                _keep_bytecode_out(target)
        except BaseException:
            self._restore(dict.fromkeys(new, ""))
            raise
        ledger.versions[version] = _Version(export=export, variant=variant)
        self._save(ledger)

    def _switch(self, ledger: _Ledger, version: int, live: int | None) -> None:
        folder, variant = self._root / self.name / str(version), ledger.versions[version].variant
        info, sample = ExportInfo.read(folder / INFO), storage.read_json(folder / SAMPLE_REQUEST)
        in_use = {live, served_version(self._config(self._rank)) if ledger.ranking else None}
        beside = {v for v, own in ledger.versions.items() if v in in_use and own.variant == variant}
        configs = Ensemble.of(self.name, version, info, variant).configs(also_loaded=beside)
        roles = self._roles(ledger, variant)
        earlier = {model: self._config(model) for model in roles.values()}

        def load(*chosen: str) -> list[str]:
            for model in (models := [roles[role] for role in chosen]):
                self._write(self._root / model / CONFIG, configs[model])
            if self._server:
                self._server.load(models, version)
            return models

        try:
            self._check(load("_transform", "_model"), version, sample["inputs"], info)
            if RANK_SUFFIX in roles:
                load("_top")
                load(RANK_SUFFIX)
                self._check_ranking(version)
            self._check(load(""), version, sample["inputs"], info)
        except BaseException:
            self._restore(earlier)
            if version != live:  # the copy may be at fault, so the next attempt makes another
                del ledger.versions[version]
                self._save(ledger)
            raise

    def _check(
        self, models: list[str], version: int, tensors: list[Json], info: ExportInfo
    ) -> None:
        """Pass the sample request through the models."""
        if not self._server:
            return
        for at, model in enumerate(models):
            if at:  # the transform's outputs are the model's inputs, under reserved names
                tensors = [tensor | {"name": tensor["name"][2:-2]} for tensor in tensors]
            tensors = self._server.infer(model, version, tensors)
        names = SCORE.name, f"__{SCORE.name}__"  # the second where a raw column has the first
        scores = next(tensor["data"] for tensor in tensors if tensor["name"] in names)
        expected = info.sample_scores
        if not np.allclose(scores, expected, rtol=0, atol=info.sample_tolerance):
            raise StageError(
                f"Triton scores the sample request with version {version} of {models[-1]} as "
                f"{scores}, and not as {expected}. Check that it reads promotion.repository, and "
                "that it computes in full float32."
            )

    def _check_ranking(self, version: int) -> None:
        """Only that it answers: its scores come from the members that have been checked."""
        if self._server:
            sample = storage.read_json(self._root / self._rank / str(version) / SAMPLE_RANKING)
            self._server.infer(self._rank, version, sample["inputs"])

    def _restore(self, earlier: dict[str, str]) -> None:
        """The ensemble first, since it must never name a version that a member has unloaded."""
        for model, text in reversed(earlier.items()):
            with suppress(Exception):  # the first failure is the one to report
                if not text:
                    self._remove(model)
                elif text != self._config(model):
                    self._write(self._root / model / CONFIG, text)
                    if self._server:
                        self._server.reload(model)

    def _prune(self, ledger: _Ledger, kept: set[int | None]) -> None:
        """Remove all other versions. The registry still has them."""
        ledger.versions = {number: own for number, own in ledger.versions.items() if number in kept}
        self._save(ledger)
        variants = {own.variant for own in ledger.versions.values()}
        in_use = {model for own in variants for model in self._roles(ledger, own).values()}
        try:
            for model in self._all_models(ledger):
                if model not in in_use:
                    self._remove(model)
                found = {name.split("/")[0] for name in storage.files_under(self._root / model)}
                for number in {int(name) for name in found if name.isdigit()} - kept:
                    storage.remove_tree(self._root / model / str(number))
        except (StageError, OSError) as error:
            progress.warn(f"old versions stay in {self._root}: {error}")

    def _remove(self, model: str) -> None:
        if (self._root / model).exists():
            storage.remove_tree(self._root / model)
            if self._server:
                self._server.unload(model)

    def _save(self, ledger: _Ledger) -> None:
        self._write(self._ledger_path, _FORMAT.text(ledger.model_dump(mode="json")))

    def _write(self, path: UPath, text: str) -> None:
        """Through a file and not a folder, since Triton takes each folder for a model."""
        storage.check_fences()
        if not storage.is_local(path):
            path.write_text(text)
            return
        draft = storage.make_folder(self._root) / f".ctrflow-{self.name}.draft"
        draft.write_text(text)
        os.replace(draft.path, path.path)


def _keep_bytecode_out(folder: UPath) -> None:
    """Python caches `model.py` before a line of it runs, and a polling Triton then reloads it.

    With a file in the place of the cache's folder, Python silently does without.
    """
    for name in storage.files_under(folder):
        above, cache, _ = name.partition(f"{_BYTECODE}/")
        if cache:
            storage.remove_tree(folder / above / _BYTECODE)
    if storage.is_local(folder) and (folder / "model.py").is_file():
        (folder / _BYTECODE).write_text("Keeps Python from writing bytecode into this folder.\n")
