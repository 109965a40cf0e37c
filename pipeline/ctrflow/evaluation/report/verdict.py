"""Whether to ship a model, and why."""

from ctrflow.evaluation.report.contents import Answer, Contents, Live
from ctrflow.evaluation.report.rivals import against_baseline, against_champion
from ctrflow.storage import Json

_SHOWN_REASONS = 2
_PASSED = {
    "promoted": ("good", "Ship it: it is promoted to champion"),
    "challenger": ("good", "Fit to ship: it is the challenger, and waits for approval"),
    "passed": ("good", "Fit to ship: it passed the gate, but promotion.to is none"),
    "held": ("wait", "Wait: it passed the gate, but promotion is on hold"),
}
_DOUBTED = {"promoted": "Promoted", "challenger": "The challenger", "passed": "Passed the gate"}


def verdict(contents: Contents) -> Answer:
    if contents.selected not in (None, contents.model):
        why = f"{contents.selected} was chosen on the validation rows. Its report has the verdict."
        return Answer("plain", "Not selected: do not ship it", why)
    if (decision := contents.decision) and contents.live:
        return _gated(contents, decision, contents.live)
    if contents.leaks:
        return Answer("bad", "Do not ship: the label seems to leak", _first(contents.leaks))
    why = "Selection and the gate have not run yet."
    if contents.selected:
        why = "It did best on the validation rows. The gate has not run yet."
    return Answer("plain", "Not decided yet", f"{why} {contents.valid.get('note', '')}".rstrip())


def _gated(contents: Contents, decision: Json, live: Live) -> Answer:
    outcome, number = decision["outcome"], decision["version"]
    if outcome == "rejected":
        return Answer("bad", "Do not ship: the gate rejected it", _first(decision["reasons"]))
    outcome = "promoted" if live.champion == number else outcome
    if outcome == "promoted" and live.champion != number:
        now = f"Version {live.champion} took its place." if live.champion else "There is none now."
        now += " It is a refresh, with the same weights." if live.refresh_of == number else ""
        why = f"It was promoted as version {number}, and is no longer the champion. {now}"
        return Answer("plain", "Superseded: there is nothing to ship", why)
    if outcome == "challenger" and live.challenger != number:
        now = f"version {live.challenger} took its place" if live.challenger else "it was retired"
        why = f"It was the challenger as version {number}, and {now}."
        return Answer("plain", "Superseded: there is nothing to ship", why)
    if failed := [check["detail"] for check in decision["checks"] if not check["passed"]]:
        return Answer("bad", "It is the champion, but now fails the gate", _first(failed))
    rivals = against_champion(contents), against_baseline(contents)
    found = {own.lead[0].lower() + own.lead[1:]: own.tone for own in rivals if own.is_comparison}
    why = f"It passed all {len(decision['checks'])} checks of the gate."
    why += f" It is {', and '.join(found)}." if found else ""
    if rivals[0].is_comparison and rivals[0].tone in ("bad", "wait"):
        why += " The gate's checks say why they allow that loss to the champion."
    why = " ".join([why, *decision["reasons"]])
    worse = [standing for standing, tone in found.items() if tone == "bad"]
    if worse and outcome in _DOUBTED:
        return Answer("wait", f"{_DOUBTED[outcome]}, but {worse[0]}: look closer", why)
    return Answer(*_PASSED[outcome], why)


def _first(reasons: list[str]) -> str:
    more = [f"The page lists all {len(reasons)} reasons."] if reasons[_SHOWN_REASONS:] else []
    return " ".join([*reasons[:_SHOWN_REASONS], *more])
