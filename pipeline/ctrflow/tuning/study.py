"""Optuna's part: what to try next, and when to give a trial up.

The study is built anew from the stored trials, with a seed for each trial. So a search that is
resumed goes the way of one that was not stopped, and needs no database beside the run folder.
"""

import random
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from ctrflow.models.search_space import Range, Values
from ctrflow.tuning.trials import Trial

_RANDOM_TRIALS, _UNPRUNED_TRIALS = 6, 3
_MOST_DRAWS = 50


class Proposal:
    """The trial after `earlier`."""

    def __init__(self, space: Mapping[str, Values], earlier: list[Trial], seed: int) -> None:
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        own_seed = random.Random(f"{seed} {len(earlier)}").getrandbits(31)
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=own_seed),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, n_min_trials=2),
        )
        optuna.logging.set_verbosity(verbosity)
        self._study.add_trials(_as_optunas(trial, space) for trial in earlier)
        tried = [trial.parameters for trial in earlier]
        for _ in range(_MOST_DRAWS):
            self._trial = self._study.ask({key: _distribution(own) for key, own in space.items()})
            self.settings = {k: _value(space[k], own) for k, own in self._trial.params.items()}
            if self.settings not in tried:
                break
            self._study.tell(self._trial, state=TrialState.FAIL)
            self._study.sampler = optuna.samplers.RandomSampler(own_seed := own_seed + 1)
        self.is_repeat = self.settings in tried  # so there is hardly anything left to try

    def is_hopeless(self, quarter: int, score: float) -> bool:
        self._trial.report(score, quarter)
        return self._trial.should_prune()


def _distribution(values: Values) -> BaseDistribution:
    if not isinstance(values, Range):  # by place, since a choice may be a list
        return CategoricalDistribution(range(len(values)))
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _value(values: Values, drawn: Any) -> Any:
    """Rounded, so that the printed config is short and is what was trained."""
    if not isinstance(values, Range):
        return values[drawn]
    return drawn if values.is_whole else min(max(float(f"{drawn:.3g}"), values.low), values.high)


def _as_optunas(trial: Trial, space: Mapping[str, Values]) -> optuna.trial.FrozenTrial:
    params, tried = dict[str, Any](), trial.parameters
    for key, values in space.items():
        if not isinstance(values, Range):
            params |= {key: values.index(tried[key])} if tried[key] in values else {}
        elif isinstance(tried[key], int | float) and values.low <= tried[key] <= values.high:
            params[key] = tried[key]
    return optuna.trial.create_trial(
        # As pruned, a failure steers the sampler away. Optuna would ignore a failed trial.
        state=TrialState.COMPLETE if trial.score else TrialState.PRUNED,
        value=trial.score[0] if trial.score else None,
        params=params,
        distributions={key: _distribution(space[key]) for key in params},
        intermediate_values=trial.curve,
    )
