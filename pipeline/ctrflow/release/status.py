"""`ctrflow status`: what is live, and how the newest versions fared. It changes nothing."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from ctrflow import storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.artifacts.run_folder import REPORT
from ctrflow.config import Config
from ctrflow.errors import StageError, UserError
from ctrflow.evaluation.report.rivals import champion_gaps
from ctrflow.release.live_repository import LiveRepository
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.serving.repository import CHALLENGER_SUFFIX
from ctrflow.serving.triton_server import TritonServer
from ctrflow.tracking.registry import CHALLENGER, CHAMPION, AliasState, Registry, Version
from ctrflow.tracking.runs import TrackedRun

_NEWEST, _SEARCHED = 10, 300
_METRICS = {"valid_auc": "AUC", "valid_log_loss": "Log loss", "valid_rmse": "RMSE"}


def status(config: Config) -> str:
    registry = Registry.of(config)
    state, numbers = registry.alias_state(), registry.numbers()
    title = f"{registry.name} in {registry.store.public_registry_uri}"
    if not numbers:
        return f"{title} has no version yet. `ctrflow run` makes the first."
    holders = filter(None, map(registry.find, state.aliases.values()))
    trained = (int(own.tags["refresh_of"]) for own in holders if "refresh_of" in own.tags)
    explained = {numbers[-1], *state.aliases.values(), *trained}
    explained |= {state.hold["from"]} if state.hold else set()
    shown = sorted({*_newest_trained(registry, numbers), *explained}, reverse=True)
    versions = [version for version in map(registry.find, shown) if version]
    older = f", of which {len(versions)} are shown" if len(versions) < len(numbers) else ""
    verdicts = [
        _verdict(version)
        for version in versions
        if version.number in explained and "verdict" in version.tags
    ]
    parts = [
        [f"{title} has {len(numbers):,} version(s){older}."],
        _live(config, state, registry),
        _table([_row(config, registry, version, state) for version in versions]),
        verdicts,
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _newest_trained(registry: Registry, numbers: list[int]) -> Iterator[int]:
    """Hourly refreshes would push yesterday's model out of the table."""
    versions = filter(None, map(registry.find, reversed(numbers[-_SEARCHED:])))
    return islice((own.number for own in versions if "refresh_of" not in own.tags), _NEWEST)


def _verdict(version: Version) -> str:
    text, it = version.tags["verdict"], f"version {version.number}"
    text = text if text.startswith(f"{it} ") else f"{it}: {text}"
    return f"V{text[1:].removesuffix('.')}."


def _live(config: Config, state: AliasState, registry: Registry) -> list[str]:
    lines = [] if CHAMPION in state.aliases else ["There is no champion."]
    for alias, suffix in ((CHAMPION, ""), (CHALLENGER, CHALLENGER_SUFFIX)):
        if number := state.aliases.get(alias):
            published = _published(config, config.name + suffix, number)
            lines.append(f"The {alias} is version {number}. {published}")
            lines += _report(registry, version) if (version := registry.find(number)) else []
    if state.hold:
        lines.append(
            f"Promotion is on hold since the rollback on {state.hold['since'][:10]}. To release "
            "it, run `ctrflow rollback CONFIG --release`."
        )
    return lines


def _report(registry: Registry, version: Version) -> list[str]:
    """A later run may have taken over its folder, and MLflow then has the only copy."""
    tags, lines = version.tags, []
    with suppress(UserError, StageError, OSError, KeyError), storage.reaching(tags.get("out", "")):
        folder, number = storage.locate(tags["out"]), int(tags.get("refresh_of", version.number))
        is_same = StoredModel(folder / f"train/{tags['model']}/model").digest == tags["weights"]
        if is_same and storage.read_json(folder / "promote/promotion.json")["version"] == number:
            lines.append(storage.shown(folder / f"evaluate/{tags['model']}/{REPORT}"))
    if run := _run(registry, version):
        in_store = f"{REPORT} of the MLflow run {run.id}"
        lines.append(f"{run.url}/artifacts/{REPORT}" if run.url else in_store)
    return [f"Its report is {', or '.join(lines)}"] if lines else []


def _run(registry: Registry, version: Version) -> TrackedRun | None:
    return TrackedRun.find(registry.store, version.run_id) if version.run_id else None


def _comparison(task: TaskSpec, registry: Registry, version: Version) -> str:
    """With the champion of its time, on the same rows. Its run may have been deleted since."""
    with suppress(UserError), registry.downloaded(version, "promotion.json") as path:
        decision = storage.read_json(path)
        compared = decision["version"] == version.number and decision["comparison"]
        if compared and task.metric_titles.keys() <= compared["candidate"].keys():
            gaps = champion_gaps(task, None, decision)
            shown = [gap for gap in gaps if not gap.is_loss] or gaps
            figures = ", ".join(f"{gap.title} {gap.difference}" for gap in shown)
            return f"version {decision['champion']}: {figures}"
    return ""


def _published(config: Config, name: str, number: int) -> str:
    rules = config.promotion
    if not rules.repository:
        return "Nothing is published, since promotion.repository is not set."
    root = storage.locate(rules.repository)
    with storage.reaching(root):
        live = LiveRepository(root, name, None).live_version()
    if live != number:
        holds = f"version {live}" if live else "no version"
        return f"But {storage.shown(root)} holds {holds} of {name}: run `ctrflow promote` again."
    published = f"It is published as {name} in {storage.shown(root)}"
    if not rules.triton:
        return f"{published}."
    server = TritonServer(rules.triton, rules.load_timeout_seconds)
    try:
        serves = "serves" if server.is_ready(name, number) else "does not serve"
    except StageError as error:
        return f"{published}. {error}"
    return f"{published}, and Triton at {server.address} {serves} it."


def _row(config: Config, registry: Registry, version: Version, state: AliasState) -> dict[str, str]:
    run = _run(registry, version)
    metrics, tags = run.metrics if run else {}, version.tags
    hours = max(time.time() - version.created, 0) / 3600
    return {
        "Version": str(version.number),
        "Alias": ", ".join(name for name, own in state.aliases.items() if own == version.number),
        "Outcome": tags.get("outcome", ""),
        "Refresh of": tags.get("refresh_of", ""),
        "Model": tags.get("model", ""),
        "Data until": tags.get("day", ""),
        **{
            title: f"{metrics[key]:.4f}" if key in metrics else ""
            for key, title in _METRICS.items()
        },
        "Age": f"{hours:.0f} h" if hours < 48 else f"{hours / 24:.0f} days",
        "Against the champion of its time": _comparison(config.data.label.spec, registry, version),
    }


def _table(rows: list[dict[str, str]]) -> list[str]:
    """Without the columns that are empty."""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    rows = [{title: title for title in titles}, *rows]
    widths = {title: max(len(row[title]) for row in rows) for title in titles}
    return ["  ".join(row[title].ljust(widths[title]) for title in titles).rstrip() for row in rows]
