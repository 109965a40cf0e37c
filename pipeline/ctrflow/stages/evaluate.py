"""Score every held-out row with a model as it was saved, and with a simple baseline."""

from itertools import islice

import numpy as np
from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import IMPORTANCE, REPORT, Manifest, StepResult
from ctrflow.dataset.encoded import Dataset, Split
from ctrflow.dataset.loader import spread_chunks
from ctrflow.runs import fingerprints, reports
from ctrflow.runs.measuring import Measuring
from ctrflow.runs.run import Run
from ctrflow.schema.positions import EXACT_SLOTS
from ctrflow.schema.tasks.spec import Metrics

_FEW_CLICKS = 20
_MOST_CHARTED = 50


def evaluate(run: Run, name: str) -> Manifest:
    fingerprint = fingerprints.of_evaluation(run.config, run.encoded(), run.trained(name))
    step, tracked = f"evaluate/{name}", run.tracked.child(name)

    def make(work: UPath) -> StepResult:
        from ctrflow.runs.explaining import Explaining
        from ctrflow.training.pytorch.model import TorchModel, choose_device
        from ctrflow.training.pytorch.threads import sharing_cores

        dataset, metrics, curves = Dataset.load(run.folder / "etl"), {}, storage.Json()
        config, task = run.config.models[name], dataset.features.tasks[0]
        is_tensorflow_gpu = config.backend == "tensorflow" and config.device == "cuda"
        device = choose_device("auto" if is_tensorflow_gpu else config.device)
        with run.model(name) as folder:
            saved = StoredModel(folder)
            model = TorchModel.load(saved, device)  # its mappings outlive a download
            measuring = Measuring.of(run, name, saved)
        explaining = Explaining(measuring, dataset)
        for split in (split for split in dataset.splits if split != "train"):
            scorer = explaining.sampling(model.served) if split == "valid" else model.served
            with sharing_cores():
                metrics[split], own = measuring.split(split, scorer, work, f"evaluate {name}")
            curves |= own
            _warn_of_few_clicks(split, metrics[split])
        if baseline := explaining.baseline(work / "valid_scores.parquet"):
            curves["baseline"], by_split = baseline
            metrics = {split: own | {"baseline": by_split[split]} for split, own in metrics.items()}
        with sharing_cores():
            if importance := explaining.importance(model.served):
                storage.write_json(work / IMPORTANCE, importance.rises)
                curves["importance"] = importance.details
        storage.write_json(work / "metrics.json", metrics)
        if effects := measuring.effects:
            shown = _shown_slots(dataset.open(run.folder / "etl", "valid"))
            curves["position"] = {
                "effects": [[slot - 1, effects[task.name][slot]] for slot in shown]
            }
        storage.write_json(work / "curves.json", curves)
        reports.write_first(run, name, work)
        summary = "; ".join(f"{split} {task.headline(own)}" for split, own in metrics.items())
        return StepResult(facts={"summary": summary, "metrics": metrics})

    def record(manifest: Manifest) -> None:
        tracked.log_metrics(manifest.facts["metrics"])
        tracked.log_file(run.folder / step / "metrics.json")
        tracked.log_file(run.folder / step / REPORT)
        if (path := run.folder / step / IMPORTANCE).exists():
            tracked.log_file(path)
            largest = dict(islice(storage.read_json(path).items(), _MOST_CHARTED))
            tracked.log_metrics({"importance": largest}, "/")

    return run.step(step, fingerprint, make, record, tracked)


def _shown_slots(valid: Split) -> list[int]:
    """Those of the first positions that are frequent enough to plot."""
    slots = np.concatenate([np.asarray(own.positions) for own in spread_chunks(valid, 2)])
    counts = np.bincount(slots)[: EXACT_SLOTS + 1]
    return [slot for slot in np.flatnonzero(counts >= _FEW_CLICKS).tolist() if slot]


def _warn_of_few_clicks(split: str, metrics: Metrics) -> None:
    if metrics.get("auc") is not None and metrics["clicks"] < _FEW_CLICKS:
        progress.warn(
            f"the {split} rows hold {metrics['clicks']} click(s): their AUC is mostly chance."
        )
