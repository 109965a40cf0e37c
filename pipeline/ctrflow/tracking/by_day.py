"""A daily pipeline's results over its data's dates.

MLflow draws a line only through one run's points, by step or by time. So each run takes over the
points of the one before and adds its own day, and a tag marks the run that has them all. A separate
run for the chart would break programs that take each of an experiment's runs for a result.
"""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from mlflow.entities import Metric

from ctrflow.tracking.registry import Registry
from ctrflow.tracking.runs import TrackedRun
from ctrflow.tracking.verdicts import title

BY_DAY = "by_day"
_EARLIER_VERSIONS = 100
_MOST_POINTS = 300  # of a line, so that all fit in one request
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


def add_day(run: TrackedRun, registry: Registry, name: str, day: str, metric: str) -> None:
    store, tag = run.store, f"ctrflow.{BY_DAY}"
    points = list(_points(day, run.metrics, metric))
    with store.errors():
        client = store.client
        found = client.search_runs([run.experiment], f"tags.`{tag}` = '{name}'")
        holders = [own.info.run_id for own in found]
        if holders:
            for line in series_of(metric):
                earlier = client.get_metric_history(holders[0], line)
                points += sorted(earlier, key=lambda point: point.step)[-_MOST_POINTS:]
        else:
            points += (point for own in _earlier_days(registry) for point in _points(*own, metric))
        distinct = {(own.key, own.value, own.timestamp, own.step) for own in points}
        client.log_batch(run.id, metrics=[Metric(*own) for own in sorted(distinct)])
        client.set_tag(run.id, tag, name)
        for holder in set(holders) - {run.id}:
            client.delete_tag(holder, tag)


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
