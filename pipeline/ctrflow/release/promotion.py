"""Acting on the gate's result: a version's outcome, its alias and its tags."""

from collections.abc import Callable
from dataclasses import asdict, replace

from ctrflow.artifacts.run_folder import Manifest
from ctrflow.evaluation.outcomes import deciding
from ctrflow.release import version_notes
from ctrflow.release.aliases import Releases, now
from ctrflow.release.gate import GateResult
from ctrflow.runs.run import Run
from ctrflow.storage import Json
from ctrflow.tracking.registry import CHALLENGER, CHAMPION, AliasState, Registry, Version

Gate = Callable[[Version | None], GateResult]  # against a champion, if there is one


def still_holds(registry: Registry, manifest: Manifest) -> bool:
    """Whether a stored decision stands, or the gate must run again."""
    outcome, state = manifest.facts["outcome"], registry.alias_state()
    if outcome in ("promoted", "challenger"):  # a rerun must not push out a later model
        version = registry.find(manifest.facts["version"])
        return version is not None and version.tags.get("outcome") != "rolled back"
    is_same_champion: bool = manifest.facts["champion"] == state.aliases.get(CHAMPION)
    return is_same_champion and (outcome == "held") == bool(state.hold and outcome != "rejected")


def as_of_now(manifest: Manifest, state: AliasState) -> Manifest:
    """The decision, as `superseded` if its alias has moved since."""
    facts = manifest.facts
    alias = {"promoted": CHAMPION, "challenger": CHALLENGER}.get(facts["outcome"])
    if alias is None or (holder := state.aliases.get(alias)) == facts["version"]:
        return manifest
    since = f"which is now version {holder}" if holder else "and has been retired"
    summary = f"version {facts['version']} was the {alias}, {since}."
    return manifest.model_copy(
        update={"facts": facts | {"outcome": "superseded", "summary": summary}}
    )


def decide(run: Run, releases: Releases, model: str, number: int, gate: Gate) -> Json | None:
    """Gate the version, and act on the result. None if the champion changes before that."""
    registry, alias = releases.registry, run.config.promotion.to
    state, version = registry.alias_state(), registry.find(number)
    assert version is not None
    champion = registry.find(state.aliases.get(CHAMPION))
    rival = None if champion and champion.number == number else champion
    result = gate(rival)
    if is_champion := rival is not champion:
        note = "It was the champion already"
        note += ", and stays live although it now fails the gate." if result.reasons else "."
        result = replace(result, note=note)
    outcome, summary, reasons = _outcome(registry.name, alias, version, state, result)
    summary = f"{summary} {result.grounds}".rstrip()
    if outcome == "promoted" and rival and "refresh_of" in rival.tags:
        summary += (
            f" Version {rival.number} had been refreshed, and this one has only its own run's"
        )
        summary += " logs and side tables, so run `ctrflow refresh` now."
    with releases.lock():
        if outcome == "promoted" and not is_champion:  # before the alias: a rollback reads it
            registry.tag(number, previous=rival.number if rival else "")
        is_moving = outcome in ("promoted", "challenger") and not is_champion
        if is_moving and version.run_id != run.tracked.id:  # this run's own upload was checked
            releases.refuse_damaged(version)
        if is_moving and not releases.move(alias, version, state):
            return None
        if outcome == "promoted" and (is_moving or "promoted_at" not in version.tags):
            registry.tag(number, promoted_at=now())
        if outcome != "promoted" and rival:
            summary += _tag_next_warm_start(run, registry, version, rival, outcome)
        date = now()[:10]
        decision: Json = {
            "name": run.config.name,
            "model": model,
            "version": number,
            "outcome": outcome,
            "date": date,
            "summary": summary,
            "reasons": reasons,
            "champion": champion and champion.number,
            "checks": [asdict(check) for check in result.checks],
            "comparison": result.compared and asdict(result.compared),
        }
        is_explained = is_champion and version.tags.get("outcome") == outcome  # by its own gate
        if version.tags.get("outcome") != "rolled back" and not is_explained:
            verdict = version_notes.timeless(outcome, date, summary)
            registry.tag(number, outcome=outcome, verdict=verdict)
            valid = run.evaluated(model).facts["metrics"]["valid"]
            version_notes.describe_gated(registry, version, run.tracked, decision, date, valid)
    return decision


def _tag_next_warm_start(
    run: Run, registry: Registry, version: Version, champion: Version, outcome: str
) -> str:
    """Tag the champion so that a lost rebuild is not repeated. Returns a note for the verdict."""
    days = run.plan.days
    if not (days and run.config.is_incremental) or champion.tags.get("day", "") > days.newest:
        return ""
    if days.is_routine and outcome == "rejected":
        registry.tag(champion.number, rebuild_lost_on=days.newest)
        return " The next run warm-starts from the champion."
    is_of_champion = days.is_routine or (days.parent and days.parent.version == champion.number)
    if is_of_champion:
        return ""
    metrics = run.evaluated(version.tags["model"]).facts["metrics"]["valid"]
    if not run.config.data.label.spec.beats_the_mean(deciding(metrics)):  # new weights do as well
        return ""
    registry.tag(champion.number, contender=version.number)
    return " If the next run cannot warm-start from the champion, it uses this version."


def _outcome(
    name: str, alias: str, version: Version, state: AliasState, result: GateResult
) -> tuple[str, str, list[str]]:
    """The outcome, its summary and its reasons."""
    reasons = result.reasons
    it, champion = f"version {version.number}", state.aliases.get(CHAMPION)
    if champion == version.number:
        return "promoted", f"{it} is models:/{name}@{CHAMPION}.", []
    stays = f", and version {champion} stays the champion" if champion else ""
    rejected = f"{it} is rejected{stays}."
    if version.tags.get("outcome") == "rolled back":
        restoring = f"ctrflow rollback CONFIG --to {version.number}"
        reason = f"It was rolled back. To restore it, run `{restoring}`."
        return "rejected", f"{rejected} {reason}", [reason, *reasons]
    if reasons:
        return "rejected", rejected, reasons
    if alias == "none":
        return "passed", f"{it} passed the gate, and gets no alias: promotion.to is none.", []
    if hold := state.hold:
        reason = (
            f"Promotion is on hold since the rollback to version {hold['to']} on "
            f"{hold['since'][:10]}. To release it, run `ctrflow rollback CONFIG --release`."
        )
        return "held", f"{it} passed the gate, and waits. {reason}", [reason]
    return "promoted" if alias == CHAMPION else alias, f"{it} is models:/{name}@{alias}.", []
