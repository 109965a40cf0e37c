"""`plan.json` and the frozen `config.yaml`: all that could change under a run, pinned."""

from pydantic import BaseModel

from ctrflow import storage
from ctrflow.artifacts.run_folder import RunFolder, not_ours
from ctrflow.models.spec import ModelSpec
from ctrflow.readers.layout import Inputs
from ctrflow.schema.features import Schema
from ctrflow.schema.lineage import DailyLineage
from ctrflow.settings import added_field

_FORMAT = storage.Format("plan", 4)
PLAN, FROZEN_CONFIG = "plan.json", "config.yaml"


class ParentModel(BaseModel):
    digest: str
    spec: ModelSpec
    steps: int  # with its ancestors'


class Parent(BaseModel):
    """The run that an incremental one warm-starts from: the champion's, or else a contender's."""

    version: int
    folder: str
    features: Schema
    may_grow: bool  # whether its vocabularies take new values
    series: DailyLineage  # of its selected model; the name is a stored key
    models: dict[str, ParentModel]  # a candidate that it lacks trains from scratch on the new days


class PastStart(BaseModel):
    """The run whose counters and histories a dated run continues."""

    folder: str
    digest: str


class TrainingDays(BaseModel):
    train: list[str]
    newest: str
    parent: Parent | None = None
    rebuild_reason: str | None = None
    is_routine: bool = False  # a warm start was possible, but a rebuild is due by age or size
    chosen_by: str = ""  # a digest of the settings behind this choice
    past: PastStart | None = added_field(None)
    past_chosen_by: str = added_field("")

    def describe(self) -> str:
        first, last = self.train[0], self.train[-1]
        span = first if first == last else f"{len(self.train)} days, {first} to {last}"
        if self.parent:
            full = "" if self.parent.may_grow else ", and no new ids (daily.max_growth)"
            return f"warm start from version {self.parent.version}, with {span}{full}"
        since = f", since {self.rebuild_reason}" if self.rebuild_reason else ""
        return f"training from scratch on {span}{since}"


class Reference(BaseModel):
    """The profile of the champion's inputs, for the data check."""

    version: int
    inputs: storage.Json


class Plan(BaseModel):
    name: str
    planned_at: float
    fingerprint: str  # of all that decides the results
    inputs: Inputs
    architectures: dict[str, str]  # for each model with a class of the user's, its code's digest
    days: TrainingDays | None
    reference: Reference | None
    tracking_uri: str  # without credentials
    mlflow_run_id: str
    # Of the frozen config, and of the one it replaces: the two files cannot be written at once.
    config_digests: list[str]
    defaults_version: int = 1  # of the rules for the training settings that a config leaves out

    @property
    def parent(self) -> Parent | None:
        return self.days.parent if self.days else None

    def parent_of(self, model: str) -> ParentModel | None:
        return self.parent.models.get(model) if self.parent else None


def read_plan(folder: RunFolder) -> Plan | None:
    """Refuses a folder whose `config.yaml` is not the plan's frozen one: that is the user's."""
    path, frozen = folder / PLAN, folder / FROZEN_CONFIG
    plan = Plan.model_validate(_FORMAT.read(path)) if path.is_file() else None
    if frozen.exists() and not (plan and frozen_digest(folder) in plan.config_digests):
        raise not_ours(frozen)
    return plan


def write_plan(folder: RunFolder, plan: Plan, config_text: str) -> None:
    _FORMAT.write(folder / PLAN, plan.model_dump(mode="json"))
    storage.write_text(folder / FROZEN_CONFIG, config_text)


def frozen_digest(folder: RunFolder) -> str:
    frozen = folder / FROZEN_CONFIG
    text = frozen.read_bytes().decode(errors="replace") if frozen.is_file() else ""
    return storage.fingerprint(text)
