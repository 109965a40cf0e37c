"""All that a model's report tells."""

from dataclasses import dataclass, field

from ctrflow.evaluation.own_past import follows_groups
from ctrflow.models.spec import ModelSpec
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.storage import Json
from ctrflow.transform.past import Past


@dataclass(frozen=True)
class Live:
    """The registry's aliases when the page is written."""

    champion: int | None
    challenger: int | None
    champion_day: str | None  # on which its data ends
    refresh_of: int | None  # the version whose weights the champion has
    is_on_hold: bool


@dataclass(frozen=True)
class Contents:
    pipeline: str
    model: str
    spec: ModelSpec
    group_by: str | None
    past: Past | None
    metrics: dict[str, Json]  # by split
    curves: dict[str, Json]
    importance: dict[str, float]  # largest first
    default_slices: dict[str, list[Metrics]]
    history: list[Json]
    training: Json
    profile: Json
    start: str | None  # of a dated run
    sources: dict[str, list[str]]  # the days, or else the files, of each input
    findings: list[str]  # of the data check
    leaks: list[str]
    # Their validation metrics, once one is selected.
    candidates: dict[str, Json] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    selected: str | None = None
    promotion: Json | None = None
    live: Live | None = None  # once the gate has run

    @property
    def task(self) -> TaskSpec:
        return self.spec.tasks[0]

    @property
    def valid(self) -> Metrics:
        return self.metrics["valid"]

    @property
    def slices(self) -> dict[str, list[Metrics]]:
        found: dict[str, list[Metrics]] = self.default_slices | self.valid.get("slices", {})
        return found

    @property
    def follows_groups(self) -> bool:
        return self.task.is_binary and follows_groups(self.past, self.group_by)

    @property
    def decision(self) -> Json | None:
        """The gate's, if it judged this model."""
        return self.promotion if self.model == self.selected else None


@dataclass(frozen=True)
class Answer:
    """A few words, and the sentences behind them."""

    tone: str  # a CSS class: good, bad, wait or plain
    lead: str
    detail: str = ""
    is_comparison: bool = False  # the lead then completes "It is"

    def __str__(self) -> str:
        return f"{self.lead}.\n{self.detail}".rstrip()
