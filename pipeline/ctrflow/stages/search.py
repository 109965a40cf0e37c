"""Tune one model's settings on the validation rows. With `search`, it is the start of `train`."""

from collections import Counter

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import StepResult
from ctrflow.config.search import SearchConfig
from ctrflow.config.search_checks import entry_with
from ctrflow.config.yaml_text import format_yaml
from ctrflow.errors import UserError, listed
from ctrflow.runs import fingerprints
from ctrflow.runs.run import Run
from ctrflow.tuning import jobs
from ctrflow.tuning.space import SCHEDULE_KEYS
from ctrflow.tuning.trials import Search
from ctrflow.tuning.tuner import Tuner, log_trial

WINNER = "winner.yaml"


def search(run: Run, name: str, trials: int | None = None) -> Search:
    model, step = run.config.models[name], f"search/{name}"
    if run.plan.parent and run.plan.parent_of(name):
        raise UserError(
            f"Model {name} warm-starts from version {run.plan.parent.version}, whose weights fix "
            "its shape. To tune it from scratch, add --set daily.rebuild=true and another --out."
        )
    count = trials or (model.search or SearchConfig()).trials
    tuner = Tuner(run, name, jobs.dataset_of(run))

    def make(work: UPath) -> StepResult:
        progress.say(f"search {name}: {count} trials over {listed(tuner.space, 20) or 'nothing'}")
        if not tuner.space:
            progress.warn(
                f"models.{name} fixes each setting that has a default range. To tune one, remove "
                f"it there, or give it a range under models.{name}.search."
            )
        found = tuner.search(count)
        found.write(work)
        entry = entry_with(model, found.settings)
        storage.write_text(work / WINNER, format_yaml({"models": {name: entry}}))
        return StepResult(facts={"summary": _summary(run, found, count)})

    def stored() -> Search:
        found = Search.read(run.folder / step)
        assert found is not None
        return found

    fingerprint = storage.fingerprint(tuner.fingerprint, count)
    run.step(step, fingerprint, make, lambda _manifest: record(run, name, stored()))
    if step not in run.skipped:  # or it may hold a longer search's trials
        storage.remove_tree(tuner.scratch)
    return stored()


def search_for_training(run: Run, name: str) -> Search | None:
    """The search whose winner is to be trained. A warm start keeps its parent's."""
    if not run.config.models[name].search:
        return None
    step, parent = f"train/{name}", run.plan.parent
    fingerprint = fingerprints.of_training(run.config, name, run.plan, run.encoded())
    if run.is_catching_up or run.folder.current(step, fingerprint):
        return Search.read(run.folder / step)
    if not (parent and run.plan.parent_of(name)):
        return search(run, name)
    if not (found := Search.read(storage.locate(f"{parent.folder}/{step}"))):
        raise UserError(
            f"The tuned settings of version {parent.version} are no longer in {parent.folder}. "
            "Run again with --set daily.rebuild=true."
        )
    progress.say(f"search {name}: a warm start keeps its settings; the next rebuild tunes them")
    kept = {k: v for k, v in found.settings.items() if k not in {*SCHEDULE_KEYS, "epochs"}}
    return Search(fingerprint=found.fingerprint, settings=kept)


def record(run: Run, name: str, found: Search) -> None:
    for trial in found.trials:
        log_trial(run, name, found, trial)
    if found.trials:
        run.tracked.set_tag(f"ctrflow.best_trial.{name}", str(found.best))


def _summary(run: Run, found: Search, count: int) -> str:
    headline, first = run.config.data.label.spec.headline, found.trials[0]
    states = Counter(trial.state for trial in found.trials[:count])
    counts = listed(f"{number} {state}" for state, number in sorted(states.items()))
    against = f"; as configured, {headline(first.valid) if first.score else 'it failed'}"
    won = f"trial {found.best} wins with {headline(found.trials[found.best].valid)}"
    return f"{counts}; {won}{against if found.best else ', as configured'}"
