"""A planned run: what every stage starts from."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field

from upath import UPath

from ctrflow import progress
from ctrflow.config import Config
from ctrflow.errors import UserError
from ctrflow.evaluation.held_out import HeldOut
from ctrflow.runs.folder import Manifest, Outcome, RunFolder
from ctrflow.runs.plan import Plan
from ctrflow.stages import fingerprints
from ctrflow.tracking.runs import TrackedRun


class _NotCurrentError(UserError):
    """An earlier step has not run."""


@dataclass(frozen=True)
class Run:
    config: Config
    folder: RunFolder
    plan: Plan
    tracked: TrackedRun
    is_catching_up: bool = False  # steps are then only recorded, and never made
    skipped: set[str] = field(default_factory=set)
    _required: dict[str, Manifest] = field(default_factory=dict)  # by step, as they were read

    def step(
        self,
        step: str,
        fingerprint: str,
        make: Callable[[UPath], Outcome],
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

        if self.is_catching_up:
            return record_unless_done(self._require(step, fingerprint))
        with self.folder.lock(step):
            found = self.folder.current(step, fingerprint)
            if found and still_holds(found):
                manifest = found
                self.skipped.add(step)
                progress.say(f"{label}: up to date, skipped")
            else:
                with self.tracked.running(), child.running() if child else nullcontext():
                    self._refuse_replaced_inputs()
                    manifest = self.folder.build(step, fingerprint, make)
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

    def selected(self) -> Manifest:
        return self._require("select", fingerprints.of_selection(self.all_evaluated()))

    def exported(self) -> Manifest:
        return self._require("export", fingerprints.of_export(self.config, self.selected()))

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
        raise _NotCurrentError(
            f"{self.folder / step} is missing or out of date. Run `ctrflow {step.split('/')[0]}` "
            "first, with the same config and --set, or `ctrflow run` for all stages."
        )
