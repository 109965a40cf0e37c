"""A planned run: what every stage starts from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from upath import UPath

from ctrflow import progress
from ctrflow.artifacts.damage import DamagedError, reading
from ctrflow.artifacts.plan import Plan
from ctrflow.artifacts.run_folder import Manifest, RunFolder, StepResult
from ctrflow.config import Config
from ctrflow.errors import UserError
from ctrflow.evaluation.held_out import HeldOut
from ctrflow.runs import fingerprints, integrity
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.tracking.runs import TrackedRun


class _NotCurrentError(UserError):
    """An earlier step is missing or out of date."""


@dataclass(frozen=True)
class Run:
    config: Config
    folder: RunFolder
    plan: Plan
    tracked: TrackedRun
    is_catching_up: bool = False  # steps are only logged to MLflow, and never built
    skipped: set[str] = field(default_factory=set)
    _required: dict[str, Manifest] = field(default_factory=dict)  # by step, as they were read
    _verified: set[str] = field(default_factory=set)  # steps, so each is hashed once a command

    def step(
        self,
        step: str,
        fingerprint: str,
        make: Callable[[UPath], StepResult],
        record: Callable[[Manifest], None],
        child: TrackedRun | None = None,
        still_holds: Callable[[Manifest], bool] = lambda _manifest: True,
    ) -> Manifest:
        """Make a step's files unless they are current, and record them unless MLflow has them.

        The two are apart since a changed config starts a new MLflow run, in which the steps that
        are reused must appear too, and since MLflow may be down for a while.
        """
        label, tag = step.replace("/", " "), f"ctrflow.recorded.{step}"

        def record_unless_done(manifest: Manifest, *, is_new: bool = False) -> Manifest:
            if is_new or (child or self.tracked).tag(tag) != fingerprint:
                record(manifest)
                if child:
                    child.set_status("FINISHED")
                (child or self.tracked).set_tag(tag, fingerprint)
            return manifest

        def make_with_checksums(work: UPath) -> StepResult:
            if step == "etl" and self.plan.parent:
                integrity.verify_parents_transform(self.plan.parent)
            result = make(work)
            integrity.add_checksums(step, work)
            return result

        if self.is_catching_up:
            return record_unless_done(self._require(step, fingerprint))
        with self.folder.lock(step):
            found = self._intact(step, fingerprint)
            if found and still_holds(found):
                self._verify_input(step)
                manifest = found
                self.skipped.add(step)
                progress.say(f"{label}: up to date, skipped")
            else:
                with self.tracked.running(), child.running() if child else nullcontext():
                    self._refuse_replaced_inputs()
                    if not step.startswith(("evaluate", "convert", "export")):  # see `model`
                        self._verify_input(step)
                    manifest = self.folder.build(step, fingerprint, make_with_checksums)
                self._verified.add(step)
                took = progress.duration(manifest.seconds)
                progress.say(f"{label}: {manifest.facts['summary']} ({took})")
            with self.tracked.store.unless_down():
                record_unless_done(manifest, is_new=manifest is not found)
            return manifest

    def encoded(self) -> Manifest:
        return self._require(
            "etl", fingerprints.of_etl(self.config, self.plan.inputs, self.plan.days)
        )

    def trained(self, name: str) -> Manifest:
        fingerprint = fingerprints.of_training(self.config, name, self.plan, self.encoded())
        return self._require(f"train/{name}", fingerprint)

    @contextmanager
    def model(self, name: str) -> Iterator[Path]:
        """A trained model's folder, local and checked. A remote one is downloaded only once."""
        with reading(self.folder / (step := f"train/{name}") / "model") as folder:
            if step not in self._verified:
                integrity.verify_model(folder, self.trained(name))
            yield folder

    def evaluated(self, name: str) -> Manifest:
        fingerprint = fingerprints.of_evaluation(self.config, self.encoded(), self.trained(name))
        return self._require(f"evaluate/{name}", fingerprint)

    def all_evaluated(self) -> dict[str, Manifest]:
        """The candidates that got this far. One that failed does not stop the others."""
        evaluated, errors = {}, []
        for name in self.config.models:
            try:
                evaluated[name] = self.evaluated(name)
            except _NotCurrentError as error:
                errors.append(error)
        if not evaluated:
            raise errors[0]
        return evaluated

    def held_out(self, name: str, split: str) -> HeldOut:
        raw = [file for file in sorted(self.encoded().files) if file.startswith(f"raw/{split}/")]
        scores = self.folder / f"evaluate/{name}/{split}_scores.parquet"
        return HeldOut([self.folder / "etl" / file for file in raw], scores)

    def as_served(self, name: str) -> tuple[Metrics, HeldOut]:
        """The validation metrics and scores of the export, whose tables may be rounded."""
        held_out = self.held_out(name, "valid")
        if self.config.export.tables == "fp32":
            return self.evaluated(name).facts["metrics"]["valid"], held_out
        rounded = replace(held_out, scores_file=self.folder / "export/valid_scores.parquet")
        return self.exported().facts["metrics"]["valid"], rounded

    def selected(self) -> Manifest:
        return self._require("select", fingerprints.of_selection(self.all_evaluated()))

    def exported(self) -> Manifest:
        fingerprint = fingerprints.of_export(self.config, self.selected(), self.encoded())
        return self._require("export", fingerprint)

    def _intact(self, step: str, fingerprint: str) -> Manifest | None:
        """As `RunFolder.current`, with the checksums. Damage is reported, and the step reruns."""
        try:
            if found := self.folder.current(step, fingerprint):
                self._verify(step, found)
                return found
            self.folder.refuse_damaged(step, fingerprint)
        except DamagedError as error:
            progress.warn(f"{error.path} {error.problem}, so {step.replace('/', ' ')} runs again.")
        return None

    def _verify_input(self, step: str) -> None:
        stage, _, name = step.partition("/")
        if stage == "export":
            name = self.selected().facts["model"]
        if stage in ("search", "train"):
            self._verify("etl", self.encoded())
        elif stage in ("evaluate", "convert", "export"):
            self._verify(f"train/{name}", self.trained(name))
        elif stage == "promote":
            self._verify("export", self.exported())

    def _verify(self, step: str, manifest: Manifest) -> None:
        if step not in self._verified:
            integrity.verify_result(step, self.folder / step, manifest)
            if step == "export" and not integrity.has_checksums(self.folder / step):
                with self.model(self.selected().facts["model"]) as model:
                    integrity.verify_exported_tables(self.folder / step, model)
            self._verified.add(step)

    def _refuse_replaced_inputs(self) -> None:
        for step, manifest in self._required.items():
            if self.folder.current(step, manifest.fingerprint) != manifest:
                raise UserError(
                    f"Another process has replaced {self.folder / step}. Run this again, or use "
                    "another --out."
                )

    def _require(self, step: str, fingerprint: str) -> Manifest:
        if manifest := self.folder.current(step, fingerprint):
            self._required[step] = manifest
            return manifest
        self.folder.refuse_damaged(step, fingerprint)
        raise _NotCurrentError(
            f"{self.folder / step} is missing or out of date. Run `ctrflow {step.split('/')[0]}` "
            "first, with the same config and --set, or `ctrflow run` for all stages."
        )
