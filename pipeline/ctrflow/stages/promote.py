"""Register the export in MLflow, and give it an alias if it passes the gate."""

from dataclasses import asdict, replace

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import Manifest, StepResult
from ctrflow.release.aliases import Releases, now
from ctrflow.release.gate import GateResult, run_gate
from ctrflow.runs import reports
from ctrflow.runs.run import Run
from ctrflow.serving.repository import REPOSITORY
from ctrflow.storage import Json
from ctrflow.tracking.pyfunc import upload
from ctrflow.tracking.registry import CHALLENGER, CHAMPION, AliasState, Registry, Version

_BRIEF = ("name", "version", "outcome", "summary", "reasons", "champion")


def promote(run: Run) -> Manifest:
    exported, releases = run.exported(), Releases(run.config, run.tracked.store)
    registry, model = releases.registry, run.selected().facts["model"]

    def make(work: UPath) -> StepResult:
        repository = run.folder / "export" / REPOSITORY
        path = upload(run.tracked, repository, run.config.name, exported.fingerprint)
        with releases.lock():
            number = registry.register(run.tracked, path, exported.fingerprint).number
            weights, day = run.trained(model).digests["model"], run.plan.days
            registry.tag(number, out=run.folder.root, model=model, weights=weights)
            if day:
                registry.tag(number, day=day.newest)
        while not (decision := _decide(run, releases, model, number)):
            progress.say("promote: the champion has changed meanwhile, so the gate runs again")
        storage.write_json(work / "promotion.json", decision)
        return StepResult(facts={key: decision[key] for key in _BRIEF})

    def still_holds(manifest: Manifest) -> bool:
        outcome, standing = manifest.facts["outcome"], registry.standing()
        if outcome in ("promoted", "challenger"):  # a rerun must not push out a later model
            version = registry.find(manifest.facts["version"])
            return version is not None and version.tags.get("outcome") != "rolled back"
        is_alike: bool = manifest.facts["champion"] == standing.aliases.get(CHAMPION)
        return is_alike and (outcome == "held") == bool(standing.hold and outcome != "rejected")

    def record(manifest: Manifest) -> None:
        run.tracked.log_file(run.folder / "promote/promotion.json")
        run.tracked.set_tag("ctrflow.outcome", manifest.facts["outcome"])
        run.tracked.set_tag("ctrflow.verdict", manifest.facts["summary"])
        reports.revise(run, gated=True)
        reports.log(run)

    rules = run.config.promotion.model_dump(
        exclude={"repository", "triton", "load_timeout_seconds"}
    )
    fingerprint = storage.fingerprint(exported.fingerprint, run.tracked.id, rules)
    manifest = run.step("promote", fingerprint, make, record, still_holds=still_holds)
    reports.revise(run, gated=True)
    with releases.lock():
        releases.reconcile()
    if run.tracked.status != "FINISHED":  # a rerun with nothing to do keeps the end time
        run.tracked.set_status("FINISHED")
    return _as_of_now(manifest, registry.standing())


def _as_of_now(manifest: Manifest, standing: AliasState) -> Manifest:
    facts = manifest.facts
    alias = {"promoted": CHAMPION, "challenger": CHALLENGER}.get(facts["outcome"])
    if alias is None or (holder := standing.aliases.get(alias)) == facts["version"]:
        return manifest
    since = f"which is now version {holder}" if holder else "and has been retired"
    summary = f"version {facts['version']} was the {alias}, {since}."
    return manifest.model_copy(
        update={"facts": facts | {"outcome": "superseded", "summary": summary}}
    )


def _decide(run: Run, releases: Releases, model: str, number: int) -> Json | None:
    """Gate the version, and act on the result. None if the champion changes before that."""
    registry, alias = releases.registry, run.config.promotion.to
    standing, version = registry.standing(), registry.find(number)
    assert version is not None
    champion = registry.find(standing.aliases.get(CHAMPION))
    rival = None if champion and champion.number == number else champion
    result = run_gate(run, model, registry, rival)
    if is_champion := rival is not champion:
        note = "It was the champion already"
        note += ", and stays live although it now fails the gate." if result.reasons else "."
        result = replace(result, note=note)
    outcome, summary, reasons = _outcome(run, version, standing, result)
    summary = f"{summary} {result.grounds}".rstrip()
    with releases.lock():
        if outcome == "promoted" and not is_champion:  # before the alias, for a rollback's sake
            registry.tag(number, previous=rival.number if rival else "")
        is_moving = outcome in ("promoted", "challenger") and not is_champion
        if is_moving and version.run_id != run.tracked.id:  # this run's own upload was checked
            releases.refuse_damaged(version)
        if is_moving and not releases.move(alias, version, standing):
            return None
        if outcome == "promoted" and (is_moving or "promoted_at" not in version.tags):
            registry.tag(number, promoted_at=now())
        if outcome != "promoted" and rival:
            summary += _spare_a_rebuild(run, registry, version, rival, outcome)
        is_explained = is_champion and version.tags.get("outcome") == outcome  # by its own gate
        if version.tags.get("outcome") != "rolled back" and not is_explained:
            registry.tag(number, outcome=outcome, verdict=summary)
    return {
        "name": run.config.name,
        "model": model,
        "version": number,
        "outcome": outcome,
        "summary": summary,
        "reasons": reasons,
        "champion": champion and champion.number,
        "checks": [asdict(check) for check in result.checks],
        "comparison": result.compared and asdict(result.compared),
    }


def _spare_a_rebuild(
    run: Run, registry: Registry, version: Version, champion: Version, outcome: str
) -> str:
    """Keep tomorrow's run from starting from scratch again. Returns what the verdict says of it."""
    days = run.plan.days
    if not (days and run.config.is_incremental) or champion.tags.get("day", "") > days.newest:
        return ""
    if days.is_routine and outcome == "rejected":
        registry.tag(champion.number, rebuild_lost_on=days.newest)
        return " The next run goes on from the champion."
    is_of_champion = days.is_routine or (days.parent and days.parent.version == champion.number)
    if is_of_champion or not _has_learned(run, version.tags["model"]):
        return ""
    registry.tag(champion.number, contender=version.number)
    return " If the next run cannot go on from the champion, it goes on from this version."


def _has_learned(run: Run, model: str) -> bool:
    """Whether it beats the mean label. Weights that do not are no better a start than new ones."""
    metrics = run.evaluated(model).facts["metrics"]["valid"]
    if "rmse" in metrics:
        return bool(metrics["rmse"] < metrics["label_deviation"])
    return bool((metrics["normalized_entropy"] or 1) < 1)


def _outcome(
    run: Run, version: Version, standing: AliasState, result: GateResult
) -> tuple[str, str, list[str]]:
    alias, name, reasons = run.config.promotion.to, run.config.registered_model, result.reasons
    it, champion = f"version {version.number}", standing.aliases.get(CHAMPION)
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
    if hold := standing.hold:
        reason = (
            f"Promotion is on hold since the rollback to version {hold['to']} on "
            f"{hold['since'][:10]}. To release it, run `ctrflow rollback CONFIG --release`."
        )
        return "held", f"{it} passed the gate, and waits. {reason}", [reason]
    return "promoted" if alias == CHAMPION else alias, f"{it} is models:/{name}@{alias}.", []
