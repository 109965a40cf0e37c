"""`ctrflow status`: what is live, and how the newest versions fared. It changes nothing."""

import time

from ctrflow import storage
from ctrflow.config import Config
from ctrflow.errors import StageError
from ctrflow.release.live_repository import LiveRepository
from ctrflow.serving.repository import CHALLENGER_SUFFIX
from ctrflow.serving.triton_server import TritonServer
from ctrflow.tracking.registry import CHALLENGER, CHAMPION, AliasState, Registry, Version
from ctrflow.tracking.runs import TrackedRun

_NEWEST = 10
_METRICS = {"valid_auc": "AUC", "valid_log_loss": "Log loss", "valid_rmse": "RMSE"}


def status(config: Config) -> str:
    registry = Registry.of(config)
    state, numbers = registry.alias_state(), registry.numbers()
    title = f"{registry.name} in {registry.store.public_registry_uri}"
    if not numbers:
        return f"{title} has no version yet. `ctrflow run` makes the first."
    shown = sorted({*numbers[-_NEWEST:], *state.aliases.values()}, reverse=True)
    versions = [version for version in map(registry.find, shown) if version]
    older = f", of which {len(versions)} are shown" if len(versions) < len(numbers) else ""
    verdicts = [
        f"Version {version.number}: {version.tags['verdict']}"
        for version in versions
        if version.number in (numbers[-1], *state.aliases.values()) and "verdict" in version.tags
    ]
    parts = [
        [f"{title} has {len(numbers):,} version(s){older}."],
        _live(config, state),
        _table([_row(registry, version, state) for version in versions]),
        verdicts,
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _live(config: Config, state: AliasState) -> list[str]:
    lines = [] if CHAMPION in state.aliases else ["There is no champion."]
    for alias, suffix in ((CHAMPION, ""), (CHALLENGER, CHALLENGER_SUFFIX)):
        if number := state.aliases.get(alias):
            published = _published(config, config.name + suffix, number)
            lines.append(f"The {alias} is version {number}. {published}")
    if state.hold:
        lines.append(
            f"Promotion is on hold since the rollback on {state.hold['since'][:10]}. To release "
            "it, run `ctrflow rollback CONFIG --release`."
        )
    return lines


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


def _row(registry: Registry, version: Version, state: AliasState) -> dict[str, str]:
    run = TrackedRun.find(registry.store, version.run_id) if version.run_id else None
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
    }


def _table(rows: list[dict[str, str]]) -> list[str]:
    """Without the columns that are empty."""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    rows = [{title: title for title in titles}, *rows]
    widths = {title: max(len(row[title]) for row in rows) for title in titles}
    return ["  ".join(row[title].ljust(widths[title]) for title in titles).rstrip() for row in rows]
