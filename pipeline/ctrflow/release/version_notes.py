"""What the registry says of each version. Only the alias tells which one is the champion."""

import re
import tempfile
from contextlib import suppress
from datetime import UTC, datetime

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.run_folder import REPORT
from ctrflow.errors import StageError, UserError
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.storage import Json
from ctrflow.tracking import verdicts
from ctrflow.tracking.descriptions import plain
from ctrflow.tracking.registry import Registry, Version
from ctrflow.tracking.runs import TrackedRun

_NAMES_AN_ALIAS = re.compile(r"version \d+ is (models:/|rejected)")


def timeless(outcome: str, date: str, summary: str) -> str:
    """A summary's first sentence names who has the alias, which will not stay true."""
    return f"{outcome} on {date}. {summary.partition('. ')[2]}".rstrip()


def describe_gated(
    registry: Registry, version: Version, run: TrackedRun, decision: Json, date: str, valid: Metrics
) -> None:
    data = verdicts.of_data(version.tags.get("day"), run.tag("ctrflow.start"))
    text = verdicts.described(decision, date, valid, _report(registry, run), data)
    registry.describe(version.number, "verdict", text)


def describe_refreshed(registry: Registry, number: int, date: str, changes: str) -> None:
    if (version := registry.find(number)) is None:
        return
    trained = version.tags["refresh_of"]
    until = f" The data of their run ends on {day}." if (day := version.tags.get("day")) else ""
    text = (
        f"Refreshed on {date}: {plain(changes)}.\n\nIt has the weights of version {trained}, whose "
        f"description has the gate's comparison.{until}\n\n"
    )
    run = TrackedRun(registry.store, str(version.run_id))
    registry.describe(number, "verdict", text + _report(registry, run))


def describe_rollback_in_runs(registry: Registry, left: int, target: Version, date: str) -> None:
    """A run's name and report keep the gate's verdict. Undoing a refresh leaves that verdict be."""
    with registry.store.unless_down():
        if (version := registry.find(left)) is None or version.run_id == target.run_id:
            return
        texts = {target.run_id: f"Restored as version {target.number} on {date}."}
        if left > target.number:
            texts[version.run_id] = f"Rolled back to version {target.number} on {date}."
        for run_id, text in texts.items():
            if run_id and (run := TrackedRun.find(registry.store, run_id)):
                run.describe("since", text)


def update_older(registry: Registry, newest: int) -> None:
    """Reword and describe the versions that release 1 registered. Each is looked at once."""
    with registry.store.unless_down():
        first = registry.described_until() + 1
        for version in filter(None, map(registry.find, range(first, newest + 1))):
            if "outcome" in version.tags:
                _update(registry, version)
        if newest >= first:
            registry.set_described_until(newest)


def _update(registry: Registry, version: Version) -> None:
    tags = version.tags
    created = datetime.fromtimestamp(version.created, UTC).isoformat()
    date = tags.get("promoted_at", created)[:10]
    if _NAMES_AN_ALIAS.match(verdict := tags.get("verdict", "")):
        registry.tag(version.number, verdict=timeless(tags["outcome"], date, verdict))
    if "<!-- ctrflow verdict " in version.description or "refresh_of" in tags:
        return
    # The run, or its files, may have been deleted since.
    with suppress(UserError, StageError), tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
        decision = storage.read_json(UPath(registry.download(version, scratch, "promotion.json")))
        metrics = storage.read_json(UPath(registry.download(version, scratch, "metrics.json")))
        if decision["version"] == version.number:
            run = TrackedRun(registry.store, str(version.run_id))
            describe_gated(registry, version, run, decision, date, metrics["valid"])


def _report(registry: Registry, run: TrackedRun) -> str:
    is_apart = registry.store.public_registry_uri != registry.store.public_uri
    return f"[Report]({(is_apart and run.url) or run.link}/artifacts/{REPORT})"
