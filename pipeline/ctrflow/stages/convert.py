"""A trained model in the other forms that its config asks for. It is the end of `train`."""

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.npz import write_tables
from ctrflow.artifacts.run_folder import StepResult
from ctrflow.runs.run import Run
from ctrflow.serving.saved_model_copy import copy_saved_model
from ctrflow.training.tensorflow.start import write_saved_model


def convert(run: Run, name: str) -> None:
    config, step = run.config.models[name], f"convert/{name}"
    asked = {"saved_model": config.saved_model, "tables.npz": config.tables_npz}
    if not (forms := [form for form in asked if asked[form]]):
        return
    trained = run.trained(name)

    def make(work: UPath) -> StepResult:
        with run.model(name) as model:
            if config.tables_npz:
                write_tables(StoredModel(model), work / "tables.npz")
            if config.saved_model:
                with storage.local_draft(work / "saved_model") as draft:
                    write_saved_model(name, config, model, draft)
        written = (storage.shown(run.folder / step / form) for form in forms)
        return StepResult(facts={"summary": ", ".join(written)})

    run.step(step, storage.fingerprint(trained.digests, forms), make, lambda _manifest: None)
    if isinstance(config.saved_model, str):
        source, target = run.folder / step / "saved_model", storage.locate(config.saved_model)
        if copy_saved_model(source, target, trained.digests["model"], f"models.{name}"):
            progress.say(f"convert {name}: the SavedModel is also in {storage.shown(target)}")
