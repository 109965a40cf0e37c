"""Hold the encoded data against the champion's, before anything trains on it."""

from dataclasses import asdict

from ctrflow import progress
from ctrflow.errors import DataStopError
from ctrflow.runs.checks import drift_findings
from ctrflow.runs.run import Run

_MOST_SHOWN = 8


def check_data(run: Run) -> None:
    if run.plan.reference is None:
        return
    found = drift_findings(run)
    with run.tracked.store.unless_down():
        content = {"champion": run.plan.reference.version, "findings": list(map(asdict, found))}
        run.tracked.log_json(content, "data_check.json")
    for finding in [finding for finding in found if finding.level == "warn"][:_MOST_SHOWN]:
        progress.warn(finding.text)
    refuse_stopped_data(run)
    progress.say(
        f"data check: {len(found)} warning(s), against version {run.plan.reference.version}"
    )


def refuse_stopped_data(run: Run) -> None:
    stops = [finding.text for finding in drift_findings(run) if finding.level == "stop"]
    if not stops or run.plan.reference is None:
        return
    remedy = "add the day to daily.exclude, " if run.plan.days else ""
    error = DataStopError(
        f"The data is too unlike that of the champion, version {run.plan.reference.version}, "
        "which stays.\n" + "".join(f"  {text}\n" for text in stops[:_MOST_SHOWN]) +
        f"Fix the files, {remedy}or raise the limit if the change is real."
    )  # fmt: skip
    with run.tracked.store.unless_down():
        run.tracked.set_tag("ctrflow.outcome", "stopped")
        run.tracked.set_tag("ctrflow.verdict", str(error))
        run.tracked.set_status("FAILED")
    raise error
