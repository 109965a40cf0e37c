"""An experiment's saved views, which MLflow's page offers under Views, and its links to them."""

import json
import time

from ctrflow.storage import Json
from ctrflow.tracking.by_day import BY_DAY, chart_title, series_of
from ctrflow.tracking.descriptions import DESCRIPTION, with_section
from ctrflow.tracking.runs import TrackedRun
from ctrflow.tracking.store import REFUSED, ignoring

_SAVED = "mlflow.sharedViewState."


def set_up(run: TrackedRun, metric: str, *, is_daily: bool) -> None:
    """MLflow 3.18 opens an experiment on traces, until a switch in the browser is set. That page
    shows the experiment's description, so the description leads to the runs."""
    views = {_key("runs", metric): ("Verdicts", _list_of_runs(metric))}
    if is_daily:
        views[_key("days", metric)] = chart_title(metric), _chart_by_day(metric)
    store, now = run.store, int(time.time() * 1000)
    with store.errors(), ignoring(*REFUSED):
        tags = store.client.get_experiment(run.experiment).tags
        for key, (name, state) in views.items():
            if _SAVED + key not in tags:  # or a user may have changed it
                view = {"name": name, "createdAt": now, "state": json.dumps(state)}
                store.client.set_experiment_tag(run.experiment, _SAVED + key, json.dumps(view))
        has_days = is_daily or _SAVED + _key("days", metric) in tags
        links = [runs_link(run, metric), *([chart_link(run, metric)] if has_days else [])]
        text = (
            f"Trained by ctrflow: {' · '.join(links)}. To open on the runs, choose Model training."
        )
        earlier = tags.get(DESCRIPTION, "")
        if (merged := with_section(earlier, "views", text)) != earlier:
            store.client.set_experiment_tag(run.experiment, DESCRIPTION, merged)


def runs_link(run: TrackedRun, metric: str) -> str:
    return f"[All runs]({_address(run, _key('runs', metric))})"


def chart_link(run: TrackedRun, metric: str) -> str:
    return f"[{chart_title(metric)}]({_address(run, _key('days', metric))}&compareRunsMode=CHART)"


def _key(view: str, metric: str) -> str:
    return f"ctrflow-{view}-{metric}"


def _address(run: TrackedRun, key: str) -> str:
    return f"{run.experiment_link}/runs?workflowType=machine_learning&viewStateShareKey={key}"


def _list_of_runs(metric: str) -> Json:
    """With their whole names, and their results as columns."""
    name = "attributes.`Run Name`"
    columns = [
        "tags.`ctrflow.outcome`",
        *(f"metrics.`{key}`" for key in series_of(metric).values()),
    ]
    return {
        "selectedColumns": columns,
        "columnOrder": [name, "runDateAndNestInfo", "duration", *columns],
        "columnWidths": {name: 400} | dict.fromkeys(columns, 150),
    }


def _chart_by_day(metric: str) -> Json:
    keys = list(series_of(metric))
    chart = {
        "uuid": BY_DAY,
        "type": "LINE",
        "metricSectionId": BY_DAY,
        "metricKey": keys[0],
        "selectedMetricKeys": keys,
        "xAxisKey": "time",
        "useGlobalXaxisKey": False,
        "displayPoints": True,
        "lineSmoothness": 0,
        "scaleType": "linear",
        "xAxisScaleType": "linear",
        "yAxisKey": "metric",
        "range": {},
    }
    section = {"uuid": BY_DAY, "name": BY_DAY, "display": True, "columns": 1, "cardHeight": 360}
    return {
        "searchFilter": f"tags.`ctrflow.{BY_DAY}` LIKE '%'",
        "compareRunCharts": [chart],
        "compareRunSections": [section | {"isReordered": True}],
        "chartsSearchFilter": keys[0],
        "globalLineChartConfig": {"xAxisKey": "time", "lineSmoothness": 0},
    }
