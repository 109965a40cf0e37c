"""Drift and label leaks in a run's encoded rows, for the console, the report and the gate."""

import math
from dataclasses import replace
from functools import lru_cache

from ctrflow import storage
from ctrflow.dataset.encoded import Dataset
from ctrflow.dataset.loader import spread_chunks
from ctrflow.etl.drift import Finding, findings
from ctrflow.etl.profile import PROFILE
from ctrflow.evaluation.gate_rules import LEAK, Check, without_leak
from ctrflow.evaluation.leaks import Leak, find_leaks
from ctrflow.runs.run import Run
from ctrflow.schema.batch import Batch
from ctrflow.transform.kinds.counter import PREFIX

_CHUNKS = 2  # of each split


def drift_findings(run: Run) -> list[Finding]:
    if (reference := run.plan.reference) is None:
        return []
    inputs = PROFILE.read(run.folder / "etl/profile.json")["inputs"]
    return findings(run.config, inputs, reference.inputs)


def leak_checks(run: Run) -> list[Check]:
    """One for each leak. What is derived from a leaking or accepted column counts as that."""
    config = run.config
    leaks = _leaks(
        str(run.folder / "etl"), run.encoded().digests["training"], *config.guarded_tasks
    )
    if leaks is None:
        return [Check(LEAK, True, "Label leaks were not looked for: too few rows of a label.")]
    sources = {name: [column] for name, column in config.binned.items()} | config.data.crosses
    if time := config.data.time:
        sources |= {name: [time.column] for name in time.derived}
    named = {*(leak.feature for leak in leaks), *config.promotion.accepted_features}

    def is_of_the_past(name: str) -> bool:
        """Such a feature never holds its row's label, however well it predicts it."""
        return bool(config.data.past) and (name.startswith(PREFIX) or name in config.data.histories)

    return [
        without_leak(leak, config.promotion)
        for leak in leaks
        if named.isdisjoint(sources.get(leak.feature, ())) and not is_of_the_past(leak.feature)
    ] or [Check(LEAK, True, "No feature alone gives the label away, accepted ones aside.")]


@lru_cache(maxsize=1)
def _leaks(location: str, _digest: str, *tasks: str) -> list[Leak] | None:
    dataset = Dataset.load(folder := storage.locate(location))
    if "valid" not in dataset.splits:
        return None
    training, valid = (
        Batch.concatenate(list(spread_chunks(dataset.open(folder, split), _CHUNKS)))
        for split in ("train", "valid")
    )
    rows = dataset.features, training, valid, math.exp(dataset.logit_offset)
    leaks = find_leaks(*rows)
    for task in (task for task in dataset.features.tasks[1:] if task.name in tasks):
        for leak in find_leaks(*rows, task) or ():
            leaks = [
                *(leaks or ()),
                replace(leak, evidence=f"{leak.evidence} for task {task.name}"),
            ]
    return leaks
