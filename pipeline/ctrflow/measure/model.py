"""A model to measure: its export, how its rows are labelled, and the run that it came from."""

from contextlib import suppress
from dataclasses import dataclass, field

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.plan import FROZEN_CONFIG
from ctrflow.config.evaluation import EvaluationConfig
from ctrflow.config.labelled import LabelledRows, labelling_of
from ctrflow.config.loading import apply_overrides, load_config, validate
from ctrflow.config.outcomes import MAIN, TaskConfig
from ctrflow.errors import UserError, listed
from ctrflow.serving.predictor import Predictor
from ctrflow.serving.repository import REPOSITORY, ExportInfo
from ctrflow.serving.verification import INFO
from ctrflow.storage import Json

_BREAKDOWN_KEYS = "evaluation.group_by and evaluation.slices"


@dataclass
class Model:
    name: str  # as typed
    predictor: Predictor
    run_folder: UPath | None  # if that still holds these weights
    labelling: Json  # empty if neither the export nor its run tells
    evaluation: EvaluationConfig | None  # of its run, if that is known
    notes: list[str] = field(default_factory=list)
    spans_periods: bool = False  # the measured rows, of its past

    @classmethod
    def of(cls, name: str, predictor: Predictor) -> "Model":
        config, folders = None, []
        if name.startswith("models:"):
            from ctrflow.tracking.registry import resolve

            registry, version = resolve(name)
            folders += [version.tags["out"]] if "out" in version.tags else []
            with suppress(UserError), registry.downloaded(version, FROZEN_CONFIG) as path:
                config = load_config(path)
        else:
            folders += map(str, [given := storage.locate(name), *given.parents[:3]])
        run = next(filter(None, (_run_folder(own, predictor) for own in folders)), None)
        if run and not config:
            with suppress(UserError):
                config = load_config(str(run / FROZEN_CONFIG))
        labelling = predictor.info.labelling or (labelling_of(config.data) if config else {})
        return cls(name, predictor, run, labelling, config.evaluation if config else None)

    def note(self, text: str) -> None:
        """A reason to doubt its figures. The console and both files show it."""
        self.notes.append(text)
        progress.warn(f"{self.name}: {text}")

    def settings(self, others: list["Model"], overrides: list[str]) -> LabelledRows:
        """Weights and bad rows belong to the rows, so the first model that knows decides them."""
        features = self.predictor.info.model.features
        known = [own.labelling for own in others if own.labelling]
        bare = {"column": features.label, "task": features.task}
        alike = (own["label"] for own in known if bare.items() <= own["label"].items())
        data = self.predictor.info.file_options.model_dump()
        data |= self.labelling or {"label": next(alike, bare)}
        data |= {key: own[key] for own in known[:1] for key in ("weight", "bad_rows")}
        apply_overrides(raw := {"data": data}, overrides)
        if raw.keys() - {"data", "evaluation"}:
            keys = listed((f"data.{key}" for key in LabelledRows.model_fields), 20)
            raise UserError(f"--set for measure takes only {keys}, {_BREAKDOWN_KEYS}.")
        settings = validate(LabelledRows, raw["data"], "--set data")
        kinds = {own.name: own.task for own in features.outcomes}
        tasks = {name: own for name, own in settings.tasks.items() if name in kinds}
        for name, own in {"label": settings.label, **tasks}.items():
            key = f"data.tasks.{name}" if name in tasks else "data.label"
            if own.task != (kind := kinds.get(name, features.task)):
                raise UserError(
                    f"It predicts a {kind} outcome, and {key} is {own.task}. Add --set "
                    f"{key}.task={kind}, or measure it apart from models of another kind."
                )
            if own.column in (*self.predictor.info.inputs, *self.predictor.transform.spec.joined):
                raise UserError(
                    f"It takes {own.column} as an input, so it would see the labels that it is "
                    f"judged on. Name another column in {key}."
                )
        column, usable = settings.label.column, dict[str, TaskConfig]()
        is_a_task = column != features.label and any(
            column in (name, own.column) for name, own in tasks.items()
        )
        for outcome in (own for own in features.outcomes if own.name in tasks):
            # What a task is given is part of the model, and no longer holds for another outcome.
            given = MAIN if outcome.given == features.label else outcome.given
            if given is None or (not is_a_task and given in (MAIN, *usable)):
                usable[outcome.name] = tasks[outcome.name].model_copy(update={"given": given})
            else:
                self.note(f"Task {outcome.name} is not measured, since {outcome.given} is not.")
        return settings.model_copy(update={"tasks": usable})


def _run_folder(location: str, predictor: Predictor) -> UPath | None:
    with suppress(UserError), storage.reaching(location):
        folder = storage.locate(location)
        info = folder / "export" / REPOSITORY / predictor.export.name / "1" / INFO
        if info.is_file() and (folder / FROZEN_CONFIG).is_file():
            is_same = ExportInfo.read(info).model_digest == predictor.info.model_digest
            return folder if is_same else None
    return None
