"""A planned run: what every stage starts from."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from upath import UPath

from ctrflow import progress
from ctrflow.config import Config
from ctrflow.errors import UserError
from ctrflow.runs.folder import Manifest, Outcome, RunFolder
from ctrflow.runs.plan import Plan
from ctrflow.stages import fingerprints
from ctrflow.tracking.runs import TrackedRun


@dataclass(frozen=True)
class Run:
    config: Config
    folder: RunFolder
    plan: Plan
    tracked: TrackedRun
    skipped: set[str] = field(default_factory=set)
    _required: dict[str, Manifest] = field(default_factory=dict)  # by step, as they were read

    def step(
        self,
        step: str,
        fingerprint: str,
        make: Callable[[UPath], Outcome],
        record: Callable[[Manifest], None],
        child: TrackedRun | None = None,
    ) -> Manifest:
        """Make a step's files unless they are current, and record them unless MLflow has them.

        The two are apart since a changed config starts a new MLflow run, in which the steps that
        are reused must appear too.
        """
        label, tag = step.replace("/", " "), f"ctrflow.recorded.{step}"
        with self.folder.lock(step), ExitStack() as stack:
            manifest = self.folder.current(step, fingerprint)
            if manifest:
                self.skipped.add(step)
                progress.say(f"{label}: up to date, skipped")
                if (child or self.tracked).tag(tag) == fingerprint:
                    return manifest
            for tracked in filter(None, [self.tracked, child]):
                stack.enter_context(tracked.running())
            if not manifest:
                self._refuse_replaced_inputs()
                manifest = self.folder.build(step, fingerprint, make)
                took = progress.duration(manifest.seconds)
                progress.say(f"{label}: {manifest.facts['summary']} ({took})")
            record(manifest)
            (child or self.tracked).set_tag(tag, fingerprint)
            if child:
                child.set_status("FINISHED")
            return manifest

    def encoded(self) -> Manifest:
        return self._require("etl", fingerprints.of_etl(self.config, self.plan.inputs))

    def trained(self, name: str) -> Manifest:
        fingerprint = fingerprints.of_training(self.config, name, self.plan, self.encoded())
        return self._require(f"train/{name}", fingerprint)

    def evaluated(self, name: str) -> Manifest:
        fingerprint = fingerprints.of_evaluation(self.encoded(), self.trained(name))
        return self._require(f"evaluate/{name}", fingerprint)

    def all_evaluated(self) -> dict[str, Manifest]:
        return {name: self.evaluated(name) for name in self.config.models}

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
        raise UserError(
            f"{self.folder / step} is missing or out of date. Run `ctrflow {step.split('/')[0]}` "
            "first, with the same config and --set, or `ctrflow run` for all stages."
        )
