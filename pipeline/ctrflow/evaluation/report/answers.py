"""What users ask after a run, answered in sentences. The report and the console share them."""

from dataclasses import replace
from datetime import UTC, datetime

from ctrflow.errors import listed
from ctrflow.evaluation.outcomes import deciding
from ctrflow.evaluation.report.contents import Answer, Contents
from ctrflow.evaluation.report.rivals import against_baseline, against_champion, joined
from ctrflow.evaluation.weak_spots import weak_spots
from ctrflow.transform.kinds.counter import PREFIX
from ctrflow.transform.times import USUAL_SECONDS

_TOP_COLUMNS, _WEAK_SPOTS, _WEAK_TASKS = 3, 2, 5


def answers(contents: Contents) -> dict[str, Answer]:
    """By their titles."""
    return {
        "Against the champion": against_champion(contents),
        "Against the baseline": against_baseline(contents),
        "Columns that matter": _columns(contents),
        "Where it is weak": _weakness(contents),
        "What is live": _live(contents),
        "Data": _data(contents),
    }


def _columns(contents: Contents) -> Answer:
    if not (rises := contents.importance):
        return Answer("plain", "Not measured", "This evaluation has no importance.")
    about = contents.curves["importance"]
    clear = [name for name, rise in rises.items() if rise > 2 * about["errors"].get(name, 0)]
    droppable = about["droppable"]
    dropping = f"Could be dropped: {listed(droppable, 5)}." if droppable else ""
    if not (top := [name for name in clear if name not in droppable][:_TOP_COLUMNS]):
        detail = f"No column changes its {about['loss']} by more than noise."
        return Answer("wait", "None stands out", detail)
    figures = joined([f"{rises[name]:,.4f}" for name in top])
    without = "it" if len(top) == 1 else "each in turn"
    texts = [f"Without {without}, {about['loss']} rises by {figures}."]
    if counters := [name for name in top if name in contents.spec.features.counters]:
        key = joined(counters[0].removeprefix(PREFIX).split("+"))
        texts.append(f"{counters[0]} stands for the counters by {key}.")
    return Answer("plain", joined(top), "\n".join([*texts, dropping]).rstrip())


def _weakness(contents: Contents) -> Answer:
    of_rows = _weak_rows(contents)
    if not (names := _unlearnt_tasks(contents)):
        return of_rows
    shown = joined(names) if len(names) <= _WEAK_TASKS else listed(names, _WEAK_TASKS)
    tasks = f"task {shown}" if len(names) == 1 else f"tasks {shown}"
    verdict = "does no better than predicting the mean."
    if of_rows.tone == "wait":
        return replace(of_rows, detail=f"{of_rows.detail}\nOn the {tasks}, it {verdict}")
    return Answer(
        "wait",
        f"The {tasks}",
        f"There it {verdict}\nFor the label: {of_rows.lead.lower()}.\n{of_rows.detail}",
    )


def _unlearnt_tasks(contents: Contents) -> list[str]:
    """Without those that the validation rows cannot judge, for having one label or none."""
    return [
        task.name
        for task in contents.spec.tasks[1:]
        if (own := contents.valid["tasks"][task.name])["rows"]
        and (own["auc"] is not None if task.is_binary else own["label_deviation"])
        and not task.beats_the_mean(deciding(own))
    ]


def _weak_rows(contents: Contents) -> Answer:
    valid, slices = contents.valid, contents.slices
    if contents.task.is_binary and valid["auc"] is None:
        return Answer("plain", "Not known", "All validation rows have the same label.")
    if spots := weak_spots(contents.task, valid, slices):
        first, *others = spots[:_WEAK_SPOTS]
        texts = [f"There ({_percent(first.share)} of the rows), {first.evidence}."]
        texts += (f"Where {s.where} ({_percent(s.share)}), {s.evidence}." for s in others)
        return Answer("wait", f"Where {first.where}", "\n".join(texts))
    looked = [f"the slices by {listed(slices, 4)}"] if slices else []
    looked += [f"new values of {listed(valid['new'])}"] if "new" in valid else []
    if not looked:
        return Answer("plain", "Not known", "To find out, name columns in evaluation.slices.")
    return Answer(
        "plain", "No clear weak spot", f"None is beyond noise among {', or '.join(looked)}."
    )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.1 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _live(contents: Contents) -> Answer:
    if not (live := contents.live):
        detail = "The gate has not run yet. `ctrflow status` shows the champion."
        return Answer("plain", "Unchanged by this run", detail)
    own = contents.promotion["version"] if contents.promotion else None
    which = "this model" if contents.decision else f"the candidate {contents.selected}"

    def named(number: int) -> str:
        return f"Version {number}, {which}," if number == own else f"Version {number}"

    texts = [f"It is a refresh of version {live.refresh_of}."] if live.refresh_of else []
    whose = "That version's" if live.refresh_of else "Its"
    texts += [f"{whose} data ends on {live.champion_day}."] if live.champion_day else []
    texts += [f"{named(live.challenger)} is the challenger."] if live.challenger else []
    texts += ["Promotion is on hold since a rollback."] if live.is_on_hold else []
    lead = f"{named(live.champion)} is the champion" if live.champion else "There is no champion"
    return Answer("plain", lead, "\n".join(texts))


def _span(names: list[str]) -> str:
    return joined(names) if len(names) < 3 else f"{names[0]} to {names[-1]}"


def _data(contents: Contents) -> Answer:
    sources, trained = contents.sources, contents.profile["splits"]["train"]["rows"]
    cuts = (
        own.cut.start for own in contents.spec.lineage.files if own.cut and own.cut.by == "time"
    )
    lead = "Validated on held-out rows"
    if "valid" in sources:
        lead = f"Validated on {_span(sources['valid'])}"
    elif USUAL_SECONDS[0] < (start := max(cuts, default=0)) < USUAL_SECONDS[1]:
        lead = f"Validated on rows from {datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M} UTC on"
    origin = f" of {_span(sources['train'])}" if "train" in sources else ""
    texts = [
        f"Those are {contents.valid['rows']:,} rows.",
        f"It trained on {trained:,} rows{origin}.",
    ]
    if "test" in sources:
        texts.append(f"It was tested on {_span(sources['test'])}.")
    if series := contents.spec.lineage.parent and contents.spec.lineage.series:
        texts.append(f"It started warm, from weights that have seen data since {series.days[0]}.")
    if contents.findings:
        texts.append("Its inputs have drifted from the champion's, as the report's end shows.")
    return Answer("wait" if contents.findings else "plain", lead, "\n".join(texts))
