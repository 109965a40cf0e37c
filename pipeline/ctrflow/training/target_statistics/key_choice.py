"""The keys whose statistics help: forward selection for a linear model of them.

Training rows rank the candidates, and a key stays only if it lowers the validation loss. The
candidates start as each column, each pair, all columns, and all but one. Each key that stays adds
those with one column more or less.

Where other rows' clicks lower a row's chance, the rows compete: they are the results of one search,
or one row of a total by label. No request has such siblings among the training rows, but a
validation row that was drawn at random has. So such a key needs validation rows of the user's own.
"""

import heapq
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from functools import reduce
from itertools import chain, combinations

import numpy as np
import torch
from torch import Tensor

from ctrflow.models.target_statistics import each_measure
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.training.id_dropout import UnknownIds
from ctrflow.training.target_statistics.linear_model import LinearModel, Trial
from ctrflow.training.target_statistics.ordered import ordered_counts
from ctrflow.training.target_statistics.rows import Rows
from ctrflow.transform.texts import GOLDEN, mix

Key = tuple[int, ...]  # of the id features' numbers

_MOST_KEYS, _MOST_COMBINED = 12, 14
# In log-likelihood. Chance gives the first to one candidate in 6,000. Later keys overlap with those
# before, so they add less, and the validation rows must agree too.
_LEAST_FIRST_GAIN, _LEAST_GAIN = 10.0, 3.0
_LEAST_DEVIATIONS = 3.0  # of a negative weight on the rate
_MEASURES = [0, 2, 3]  # the first is a rate
_TRIED_TOGETHER = 8
_TRIED_SHARE = 0.1  # of a Newton step, which overshoots for a strong key


class KeyChoice:
    """`plain` has the other inputs of the training rows, and then of the validation rows."""

    def __init__(
        self,
        task: TaskSpec,
        unknown: UnknownIds,
        prior: Tensor,
        train: Rows,
        valid: Rows,
        plain: Tensor,
        pool: Executor,
        *,
        may_compete: bool,
    ) -> None:
        self._task, self._prior, self._train, self._valid = task, prior, train, valid
        ids = np.concatenate([train.true_ids, valid.ids])
        self._hashes = mix(np.ascontiguousarray(ids.T).astype(np.uint64))
        self._is_known = np.ascontiguousarray(~unknown.among(train.true_ids).T)
        self._is_known &= train.weights > 0
        self._is_shown = np.ascontiguousarray(~unknown.among(np.vstack([train.ids, valid.ids])).T)
        self._targets = np.concatenate([train.targets, valid.targets])
        self._pool = pool
        self._model = self._first_model(plain)
        # The candidates that help, by gain, each with the number of keys chosen when it was rated.
        self._queue: list[tuple[float, Key, int]] = []
        self._rated: set[Key] = set()
        self._keys: list[Key] = []
        self._may_compete, self.competing = may_compete, set[Key]()

    def run(self, flagged: list[int]) -> tuple[list[Key], Tensor]:
        """The keys, and the linear model's outputs for the validation rows.

        A column whose values are inputs is no key by itself. A model that knows a value's total
        could tell a row's label from what the statistic leaves out.
        """
        self._rated |= {(at,) for at in flagged}
        columns = range(len(self._hashes))
        combined = self._most_telling() if len(columns) > _MOST_COMBINED else {*columns}
        self._offer([*((at,) for at in columns), *combinations(combined, 2)])
        self._offer([combined, *(combined - {at} for at in combined)])
        while self._queue and len(self._keys) < _MOST_KEYS:
            loss_change, key, chosen = heapq.heappop(self._queue)
            if not self._keys and -loss_change < _LEAST_FIRST_GAIN:
                break
            if chosen < len(self._keys):  # a gain seldom grows, so only the leaders are rated again
                self._rate([key])
                continue
            self._model = self._model.with_inputs(self._inputs(key))
            self._keys.append(key)
            self._offer({*key} ^ {at} for at in combined)
        return self._keys, self._model.outputs[len(self._train) :]

    def _most_telling(self) -> set[int]:
        """Each by itself, since the other inputs already know a column of few values."""
        alone = self._first_model(torch.empty(len(self._targets), 0))
        gains = [
            own.gain for own in self._trials(alone, [(at,) for at in range(len(self._hashes))])
        ]
        return {*np.argsort(gains, kind="stable")[-_MOST_COMBINED:].tolist()}

    def _first_model(self, plain: Tensor) -> LinearModel:
        weights = torch.zeros(plain.shape[1] + 1)
        weights[0] = self._task.first_bias(float(self._prior[0]))
        inputs = torch.cat([torch.ones(1, len(plain)), plain.T])
        return LinearModel(self._task, self._train, inputs, weights, self._pool)

    def _offer(self, candidates: Iterable[Iterable[int]]) -> None:
        self._rate(sorted({tuple(sorted(own)) for own in candidates} - {(), *self._rated}))

    def _trials(self, model: LinearModel, keys: list[Key]) -> Iterator[Trial]:
        def of_some(start: int) -> list[Trial]:
            return model.trials(torch.stack([*map(self._inputs, keys[start:][:_TRIED_TOGETHER])]))

        return chain.from_iterable(self._pool.map(of_some, range(0, len(keys), _TRIED_TOGETHER)))

    def _rate(self, keys: list[Key]) -> None:
        self._rated.update(keys)
        self.competing.difference_update(keys)
        for key, trial in zip(keys, self._trials(self._model, keys), strict=True):
            self._queue_if_it_helps(key, trial)

    def _queue_if_it_helps(self, key: Key, trial: Trial) -> None:
        if trial.first_weight < -_LEAST_DEVIATIONS:
            self.competing.add(key)
            if not self._may_compete:
                return
        if not trial.gain > _LEAST_GAIN:
            return
        before = self._model.outputs[len(self._train) :]
        # Centred, or a day's higher click rate would favour any key that raises all scores.
        after = before + _TRIED_SHARE * (trial.change - trial.change.mean())
        if self._valid.loss(self._task, after) < self._valid.loss(self._task, before):
            heapq.heappush(self._queue, (-trial.gain, key, len(self._keys)))

    def _inputs(self, key: Key) -> Tensor:
        """[measures, rows]"""
        columns, rows = list(key), len(self._train)
        hashes = reduce(lambda so_far, own: so_far * GOLDEN + own, (self._hashes[at] for at in key))
        is_counted = np.pad(self._is_known[columns].all(0), (0, len(self._valid)))
        counts = ordered_counts(hashes, self._targets, is_counted, rows)
        counts *= self._is_shown[columns].all(0, keepdims=True).T
        found = each_measure(torch.from_numpy(counts), self._prior, is_binary=self._task.is_binary)
        return torch.stack([found[at] for at in _MEASURES])
