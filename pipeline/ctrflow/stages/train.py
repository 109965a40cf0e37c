"""Train one model, and keep the weights that did best on the validation rows."""

from dataclasses import asdict

from upath import UPath

from ctrflow import progress, storage
from ctrflow.data.encoded import Dataset
from ctrflow.errors import UserError
from ctrflow.models.files import SavedModel
from ctrflow.models.spec import Architecture, ConsumedFile, Lineage, ModelSpec
from ctrflow.runs.folder import Manifest, Outcome
from ctrflow.stages import fingerprints
from ctrflow.stages.run import Run
from ctrflow.storage import Json
from ctrflow.training.loop import TrainingLoop
from ctrflow.training.settings import Settings


def train(run: Run, name: str) -> Manifest:
    config, encoded, step = run.config.models[name], run.folder / "etl", f"train/{name}"
    fingerprint = fingerprints.of_training(run.config, name, run.encoded())
    dataset = Dataset.load(encoded)
    if "valid" not in dataset.splits:
        run.tracked.set_status("FAILED")
        raise UserError("No row is held out. Add rows, raise data.split.valid, or set data.valid.")
    spec = _spec(run, name, dataset)
    settings = Settings.resolve(config, dataset.splits["train"].rows)
    tracked = run.tracked.child(name)
    parameters = {"model": name, "backend": config.backend, "seed": run.config.seed}
    parameters |= spec.architecture.model_dump(exclude={"name"}) | asdict(settings)
    tracked.log_parameters(parameters | {"architecture": spec.architecture.name})

    def report(point: Json) -> None:
        curves = {key: value for key, value in point.items() if key != "step"}
        tracked.log_metrics({"curve": curves}, "/", point["step"])

    def make(work: UPath) -> Outcome:
        from ctrflow.training.pytorch.learner import TorchLearner
        from ctrflow.training.pytorch.model import choose_device

        device, seed = choose_device(config.device), run.config.seed
        progress.say(
            f"train {name}: {settings.epochs} epoch(s), {settings.steps:,} steps of "
            f"{settings.batch_size:,} rows, on {device}"
        )
        label_mean = dataset.splits["train"].label_mean
        learner = TorchLearner(spec, settings.optimizer, seed, label_mean, device)
        loop = TrainingLoop(name, learner, settings, spec.features.task, seed, report)
        with storage.local_draft(work / "model") as folder:
            summary = loop.run(
                dataset.open(encoded, "train"), dataset.open(encoded, "valid"), folder
            )
            digest = SavedModel(folder).digest
        storage.copy_tree(encoded / "transform", work / "model" / "transform")
        storage.write_json(work / "summary.json", summary | {"device": str(device)})
        storage.write_json(work / "history.json", {"points": loop.history})
        line = f"{summary['rows_per_second']:,.0f} rows/s; best at step {summary['best_step']:,}"
        return Outcome({"model": digest}, {"summary": line})

    def record(manifest: Manifest) -> None:
        if step in run.skipped:
            for point in storage.read_json(run.folder / step / "history.json")["points"]:
                report(point)
        summary = storage.read_json(run.folder / step / "summary.json")
        totals = {key: summary[key] for key in ("rows_per_second", "steps", "best_step")}
        tracked.log_metrics(totals | {"train_seconds": manifest.seconds})
        tracked.log_file(run.folder / step / "summary.json")
        tracked.set_tag("ctrflow.data_digest.train", spec.lineage.data_digest)

    return run.step(step, fingerprint, make, record, tracked)


def _spec(run: Run, name: str, dataset: Dataset) -> ModelSpec:
    sources = [file.source for file in run.plan.inputs["train"]]
    files = [ConsumedFile(path=s.path, size=s.size, version=s.version) for s in sources]
    is_binary, training = dataset.features.task == "binary", dataset.splits["train"]
    return ModelSpec(
        architecture=Architecture.resolve(run.config.models[name], dataset.features),
        features=dataset.features,
        lineage=Lineage(data_digest=dataset.digests["train"], files=files),
        output_offset=dataset.logit_offset if is_binary else training.label_mean,
        output_scale=1.0 if is_binary else training.label_deviation or 1.0,
    )
