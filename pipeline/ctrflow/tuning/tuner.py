"""Running a model's trials, one after another, on the run's encoded rows."""

import time
from collections.abc import Callable
from typing import Any

from ctrflow import progress, storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.config.search import OPTIONS
from ctrflow.config.search_checks import with_settings
from ctrflow.config.yaml_text import inline_yaml
from ctrflow.dataset.encoded import Dataset
from ctrflow.errors import StageError, UserError
from ctrflow.evaluation.scoring import measure, scored_blocks
from ctrflow.full_disk import is_full_disk
from ctrflow.runs import fingerprints
from ctrflow.runs.run import Run
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.tracking.runs import TrackedRun
from ctrflow.training.job import Emit, Event, TrainingJob
from ctrflow.training.stopping import StoppedError, deferred_stop
from ctrflow.tuning import jobs
from ctrflow.tuning.space import SCHEDULE_KEYS, configured_values, problem_with, space_of
from ctrflow.tuning.trials import Search, Trial

_QUARTERS = 4  # trials differ in their steps, so they are compared at equal shares of them

IsHopeless = Callable[[int, float], bool]


class _PrunedError(Exception):
    pass


class Tuner:
    def __init__(self, run: Run, name: str, dataset: Dataset) -> None:
        self._run, self._name, self._dataset = run, name, dataset
        self._model, self._task = run.config.models[name], dataset.features.tasks[0]
        self._usual = jobs.settings_of(run, name, self._model, dataset)
        self._configured = configured_values(self._model, self._usual, dataset.splits["train"].rows)
        self.space = space_of(run.config, name, self._configured)
        self.fingerprint = fingerprints.of_search(
            run.config, name, run.plan, run.encoded(), repr(self.space)
        )
        self.scratch = run.folder.scratch(f"search/{name}")

    def search(self, count: int) -> Search:
        """Run those of the first `count` trials that are not yet stored."""
        stored = map(Search.read, (self.scratch, self._run.folder / f"search/{self._name}"))
        own = (found for found in stored if found and found.fingerprint == self.fingerprint)
        self._search = search = next(own, None) or Search(fingerprint=self.fingerprint)
        if done := sum(trial.state != "running" for trial in search.trials[:count]):
            self._say(f"resuming after {done} of {count} trials")
        for number in range(done, count):
            if not self._try(number):
                self._say(f"the ranges hold nothing more to try after {number} trial(s)")
                break
        if not (complete := [trial for trial in search.trials[:count] if trial.score]):
            storage.remove_tree(self.scratch)  # the cause may pass, so a rerun tries them again
            raise StageError(
                f"Every trial of model {self._name} failed. The first: {search.trials[0].error}"
            )
        best = max(complete, key=lambda trial: trial.score)
        return search.model_copy(update={"best": best.number, "settings": best.settings})

    def _try(self, number: int) -> bool:
        from ctrflow.tuning.study import Proposal

        trials = self._search.trials
        proposal = Proposal(self.space, trials[:number], self._run.config.seed)
        if number and proposal.is_repeat:
            return False
        if number == len(trials):
            settings = proposal.settings if number else {}
            values = {key: self._configured.get(key) for key in self.space} | settings
            trials.append(Trial(number=number, settings=settings, parameters=values))
            storage.remove_tree(self.scratch / "trial")
        trial, started = trials[number], time.perf_counter()
        for point in trial.curve.items():  # it was stopped after these
            proposal.is_hopeless(*point)
        with _tracked(self._run, self._name, trial).running():
            try:
                trial.valid = self._train(trial, proposal.is_hopeless)
                trial.state, trial.score = "complete", list(self._task.rank_key(trial.valid))
            except _PrunedError:
                trial.state = "pruned"
            except Exception as error:
                is_mistake = isinstance(error, UserError) and not number
                if is_mistake or isinstance(error, StoppedError | OSError) or is_full_disk(error):
                    raise
                trial.state, trial.error = "failed", str(error).strip() or type(error).__name__
        trial.seconds = time.perf_counter() - started
        self._search.write(self.scratch)
        storage.remove_tree(self.scratch / "trial")
        with self._run.tracked.store.unless_down():
            log_trial(self._run, self._name, self._search, trial)
        result = self._task.headline(trial.valid) if trial.score else trial.state
        tried = inline_yaml(trial.settings) if number else "as configured"
        self._say(f"trial {number}: {result} ({progress.duration(trial.seconds)}); {tried}")
        if trial.error:
            self._say(f"trial {number}: {trial.error.splitlines()[0]}")
        return True

    def _train(self, trial: Trial, is_hopeless: IsHopeless) -> Metrics:
        run, name, folder = self._run, self._name, self.scratch / "trial"
        if problem := problem_with(run.config, name, trial.settings):
            raise UserError(problem)
        trial.settings |= self._decay(trial.settings)
        config = with_settings(self._model, trial.settings)
        job = jobs.job_of(run, name, config, self._dataset, folder / "checkpoints")
        job = job.model_copy(update={"model": str(folder / "model"), "keeps_state": False})
        storage.remove_tree(storage.make_folder(folder) / "model")
        label = f"search {name}: trial {trial.number}"
        with progress.track(label, job.settings.steps) as advance, deferred_stop() as stop:
            summary = jobs.start(job, self._listener(job, trial, is_hopeless, advance), stop)
        summary |= jobs.add_statistics(run, job, say=lambda _line: None)
        valid = self._on_all_rows(job) if config.eval_batches else summary["valid"]
        return {key: value for key, value in valid.items() if not isinstance(value, list | dict)}

    def _decay(self, settings: storage.Json) -> storage.Json:
        """Some architectures keep a given rate constant, which would handicap the trials."""
        config = with_settings(self._model, settings)
        own = jobs.settings_of(self._run, self._name, config, self._dataset)
        is_decided = config.model_fields_set & (SCHEDULE_KEYS - {"steps"})
        if is_decided or own.decay_steps or not self._usual.decay_steps:
            return {}
        return {"decay_steps": own.steps * self._usual.decay_steps // self._usual.steps}

    def _listener(
        self, job: TrainingJob, trial: Trial, is_hopeless: IsHopeless, advance: progress.Advance
    ) -> Emit:
        done = 0

        def hear(event: Event, value: Any) -> None:
            nonlocal done
            if event in ("start", "step"):
                advance(value - done)
                done = value
            elif event == "warn":
                progress.warn(value)
            elif event == "point" and value["note"]:  # only a validation has a note
                self._judge(job, trial, is_hopeless, value)

        return hear

    def _judge(
        self, job: TrainingJob, trial: Trial, is_hopeless: IsHopeless, point: storage.Json
    ) -> None:
        quarter = point["step"] * _QUARTERS // job.settings.steps
        if 0 < quarter < _QUARTERS and quarter not in trial.curve:
            curves = {key.removeprefix("valid_"): own for key, own in point["curves"].items()}
            metrics: Metrics = dict.fromkeys(self._task.curves) | curves
            trial.curve[quarter] = next(filter(None, self._task.rank_key(metrics)), 0.0)
            if is_hopeless(quarter, trial.curve[quarter]):
                trial.valid = {key: metrics[key] for key in self._task.curves}
                raise _PrunedError
            self._search.write(self.scratch)

    def _on_all_rows(self, job: TrainingJob) -> Metrics:
        """The rows that `eval_batches` samples depend on the batch size."""
        from ctrflow.training.pytorch.model import TorchModel, choose_device

        device = choose_device(job.config.device if job.config.backend == "torch" else "auto")
        valid = self._dataset.open(storage.locate(job.encoded), "valid")
        with storage.local_copy(storage.locate(job.model)) as local:
            model = TorchModel.load(StoredModel(local), device)
            return measure(job.spec.tasks[0], scored_blocks(model.score, valid))[0]

    def _say(self, text: str) -> None:
        progress.say(f"search {self._name}: {text}")


def _tracked(run: Run, name: str, trial: Trial) -> TrackedRun:
    return run.tracked.child(f"{name} trial {trial.number}")


def log_trial(run: Run, name: str, search: Search, trial: Trial) -> None:
    """Unless MLflow has it."""
    tracked, tag = _tracked(run, name, trial), "ctrflow.recorded.search"
    if trial.state == "running" or tracked.tag(tag) == search.fingerprint:
        return
    values = {key.removeprefix(OPTIONS): value for key, value in trial.parameters.items()}
    tracked.log_parameters({"model": name, "trial": trial.number} | values)
    tracked.log_metrics({"valid": trial.valid, "train_seconds": trial.seconds})
    tracked.set_tag("ctrflow.trial", trial.state)
    if trial.error:
        tracked.set_tag("mlflow.note.content", trial.error[:4000])
    tracked.set_status({"complete": "FINISHED", "pruned": "KILLED"}.get(trial.state, "FAILED"))
    tracked.set_tag(tag, search.fingerprint)
