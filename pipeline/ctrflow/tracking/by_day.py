"""A daily pipeline's results over its data's dates.

MLflow draws a line only through one run's points, by step or by time. So one more run holds a point
for each day, stamped with that day. A day costs the same however many came before it.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from mlflow.entities import Metric

from ctrflow.tracking.registry import Registry
from ctrflow.tracking.runs import TrackedRun
from ctrflow.tracking.verdicts import title

BY_DAY = "by_day"
_EARLIER_VERSIONS = 100
_DAY = 86_400


def chart_title(metric: str) -> str:
    return f"{title(metric)} by day"


def series_of(metric: str) -> dict[str, str]:
    """The chart's lines, and the metric of a pipeline's run that each follows."""
    return {
        f"{BY_DAY}/{metric}": f"valid_{metric}",
        f"{BY_DAY}/champion_{metric}": f"champion_valid_{metric}",
        f"{BY_DAY}/baseline_{metric}": f"valid_baseline_{metric}",
    }


def add_day(run: TrackedRun, registry: Registry, name: str, day: str, metric: str) -> TrackedRun:
    """Add a pipeline's run to the chart, and return the run that holds the chart."""
    store, days = run.store, [(day, run.metrics)]
    with store.errors():
        client, tags = store.client, {f"ctrflow.{BY_DAY}": name}
        found = client.search_runs([run.experiment], f"tags.`ctrflow.{BY_DAY}` = '{name}'")
        if not found:
            days += _earlier_days(registry)
        points = [point for own in days for point in _points(*own, metric)]
        if found:
            holder = found[-1].info
        else:
            # Older than all others, since programs take an experiment's newest run for a result.
            born = client.get_experiment(run.experiment).creation_time or 1
            named = f"{chart_title(metric)} ({name})"
            holder = client.create_run(run.experiment, born, tags, named).info
        client.log_batch(holder.run_id, metrics=points)  # MLflow keeps an equal point once
        if holder.status != "FINISHED":
            client.set_terminated(holder.run_id, end_time=holder.start_time)
    return TrackedRun(store, holder.run_id)


def _earlier_days(registry: Registry) -> Iterator[tuple[str, dict[str, float]]]:
    for version in map(registry.find, registry.numbers()[-_EARLIER_VERSIONS:]):
        if not (version and version.run_id and "day" in version.tags):
            continue
        if "refresh_of" not in version.tags and (
            run := TrackedRun.find(registry.store, version.run_id)
        ):
            yield version.tags["day"], run.metrics


def _points(day: str, metrics: Mapping[str, float], metric: str) -> Iterator[Metric]:
    """At noon, which the browsers of most time zones show on that day."""
    noon = int(datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC).timestamp())
    for line, key in series_of(metric).items():
        if key in metrics:
            yield Metric(line, metrics[key], noon * 1000, noon // _DAY)
