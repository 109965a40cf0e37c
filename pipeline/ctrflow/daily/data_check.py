"""Compare the encoded data with the champion's, before anything trains on it."""

from contextlib import ExitStack
from dataclasses import asdict

from ctrflow import progress
from ctrflow.artifacts.plan import FROZEN_CONFIG, Reference
from ctrflow.config import Config, load_config
from ctrflow.errors import DataStopError, UserError
from ctrflow.etl.drift import comparable
from ctrflow.etl.profile import PROFILE
from ctrflow.runs.checks import drift_findings
from ctrflow.runs.run import Run
from ctrflow.tracking.registry import Registry

_MOST_SHOWN = 8


def champion_reference(config: Config, registry: Registry) -> Reference | None:
    champion = registry.champion()
    if champion is None or "export" not in champion.tags:
        return None
    with ExitStack() as stack:
        try:
            path = stack.enter_context(registry.downloaded(champion, "profile.json"))
            earlier = load_config(stack.enter_context(registry.downloaded(champion, FROZEN_CONFIG)))
        except UserError as error:
            progress.warn(f"the data is not checked. {error}")
            return None
        inputs = comparable(PROFILE.read(path)["inputs"], earlier, config)
        return Reference(version=champion.number, inputs=inputs)


def check_data(run: Run) -> None:
    if run.plan.reference is None:
        return
    found, version = drift_findings(run), run.plan.reference.version
    with run.tracked.store.unless_down():
        content = {"champion": version, "findings": list(map(asdict, found))}
        run.tracked.log_json(content, "data_check.json")
    for finding in [finding for finding in found if finding.level == "warn"][:_MOST_SHOWN]:
        progress.warn(finding.text)
    refuse_stopped_data(run)
    progress.say(f"data check: {len(found)} warning(s), against version {version}")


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
