"""Generate synthetic logs: for `ctrflow synth`, and for a config that asks for them."""

from typing import IO

import numpy as np
from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import RunFolder, StepResult
from ctrflow.evaluation.ranking import auc
from ctrflow.onboarding import synthetic_logs

_FILE = "logs.tsv"
_MOST_ROWS_FOR_AUC = 10_000_000


def write(stream: IO[bytes], rows: int, seed: int, split: str = "") -> float | None:
    """Returns the AUC of the true click probabilities, which no model can be expected to beat."""
    steps, written = [], 0
    with progress.track("synth", rows) as advance:
        for labels, probabilities in synthetic_logs.write_logs(stream, rows, seed, split):
            if written < _MOST_ROWS_FOR_AUC:
                steps.append((labels, probabilities))
            written += len(labels)
            advance(len(labels))
    return auc(*map(np.concatenate, zip(*steps, strict=True)))


def logs(folder: RunFolder, split: str, rows: int, seed: int) -> str:
    """The path of a split's logs in a run folder."""

    def make(work: UPath) -> StepResult:
        with (work / _FILE).open("wb") as stream:
            stream.write("\t".join(synthetic_logs.COLUMNS).encode() + b"\n")
            return StepResult(facts={"best_auc": write(stream, rows, seed, split)})

    step = f"synthetic/{split}"
    folder.ensure(step, storage.fingerprint(rows, seed), make)
    return str(folder / step / _FILE)


def best_auc(folder: RunFolder, split: str, rows: int, seed: int) -> float | None:
    manifest = folder.current(f"synthetic/{split}", storage.fingerprint(rows, seed))
    return manifest.facts["best_auc"] if manifest else None
