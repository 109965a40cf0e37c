"""What MLflow's pages say of a run at a glance: its name, its description and its links."""

from ctrflow import storage
from ctrflow.artifacts.plan import TrainingDays
from ctrflow.artifacts.run_folder import IMPORTANCE, REPORT
from ctrflow.config import Config
from ctrflow.evaluation.outcomes import WITH_POSITION
from ctrflow.runs.run import Run
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.storage import Json
from ctrflow.tracking import by_day, verdicts, views
from ctrflow.tracking.descriptions import plain
from ctrflow.tracking.registry import Registry

_TOP_COLUMNS = 5


def first_name(name: str, days: TrainingDays | None) -> str:
    return f"{days.newest[5:]} {name}" if days else name


def charted_metric(config: Config) -> str:
    return next(iter(config.data.label.spec.metric_titles))


def show_verdict(run: Run, registry: Registry, decision: Json, date: str) -> None:
    model, tracked, days = decision["model"], run.tracked, run.plan.days
    valid = run.evaluated(model).facts["metrics"]["valid"]
    # The list shows a name's first 16 characters or so, and no metric unless one adds its column.
    # A rejected run stays FINISHED, with a green tick, since programs take FAILED for a crash.
    mark = "✗" if decision["outcome"] == "rejected" else "✓"
    brief = first_name(f"{mark} {_figure(valid)} {model}", days)
    tracked.rename(f"{brief} ({_dated(run)}, {decision['outcome']})")

    # With a position the gate compares other scores than those behind `valid_*`.
    if (compared := decision["comparison"]) and WITH_POSITION not in valid:
        theirs = {key: compared["champion"].get(key) for key in verdicts.TITLES}
        tracked.log_metrics({"champion_valid": theirs})
    metric = charted_metric(run.config)
    views.set_up(tracked, metric, is_daily=bool(days))  # release 1 may have made the plan
    links = [f"[Report]({tracked.link}/artifacts/{REPORT})", views.runs_link(tracked, metric)]
    if days:
        links.append(views.chart_link(tracked, metric))
        by_day.add_day(tracked, registry, run.config.name, days.newest, metric)
    if task := tracked.tag("ctrflow.airflow"):
        links.append(f"[Airflow]({task})")

    path = run.folder / f"evaluate/{model}" / IMPORTANCE
    rises = storage.read_json(path) if path.is_file() else {}
    if top := [plain(name, 40) for name, rise in rises.items() if rise > 0][:_TOP_COLUMNS]:
        links.append(f"Top columns: {', '.join(top)}")
    more = f"The model is {plain(model)}, and it is registered as version {decision['version']}. "
    more += verdicts.of_data(days.newest, days.describe()) if days else ""
    tracked.describe("verdict", verdicts.described(decision, date, valid, " · ".join(links), more))


def _dated(run: Run) -> str:
    return f"{run.config.name} {run.plan.days.newest}" if run.plan.days else run.config.name


def _figure(metrics: Metrics) -> str:
    key = verdicts.main_metric(metrics)
    return f"{metrics[key]:.3f}" if key == "auc" else f"{verdicts.title(key)} {metrics[key]:.4g}"
