"""A second look at a loss in grouped AUC, for a model whose past is keyed by the group.

The rows of one period all see the same snapshot, so they are free of the bias that
`evaluation.own_past` describes.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ctrflow.config.data import SPLITS
from ctrflow.config.promotion import PromotionConfig
from ctrflow.etl.past.replay import log_time
from ctrflow.evaluation import gate_rules
from ctrflow.evaluation.comparison import Comparison
from ctrflow.evaluation.gate_rules import AGAINST, Check
from ctrflow.evaluation.own_past import follows_groups
from ctrflow.evaluation.ranking import Scored
from ctrflow.readers.times import parse_times
from ctrflow.runs.run import Run
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.transform.past import Past, key_hashes
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array
from ctrflow.transform.times import Time

_GROUPED = f"Grouped AUC {AGAINST}"


class WithinPeriods:
    def __init__(self, past: Past, time: Time, tasks: list[TaskSpec]) -> None:
        self._past, self._time = past, time
        self._comparisons = {task: Comparison(task) for task in tasks if task.is_binary}

    @classmethod
    def of(cls, run: Run, tasks: list[TaskSpec]) -> "WithinPeriods | None":
        spec = TransformSpec.load(run.folder / "etl/transform")
        if not spec.past or not follows_groups(spec.past, run.config.evaluation.group_by):
            return None
        logs = [(origin, file) for origin in SPLITS for file in run.plan.inputs.get(origin, [])]
        return cls(spec.past, log_time(run.config.data, spec, logs), tasks)

    def add(
        self,
        rows: pa.RecordBatch,
        groups: tuple[Array, Array],
        pairs: dict[TaskSpec, tuple[Scored, Array]],
    ) -> None:
        """`pairs` has the candidate's rows and the champion's scores."""
        seconds = parse_times(rows[self._time.column].fill_null(""), self._time)
        periods = self._past.period_of(np.nan_to_num(seconds)).astype(np.uint64)
        parts = key_hashes([groups[0], periods]), groups[1] & ~np.isnan(seconds)
        for task, comparison in self._comparisons.items():
            comparison.add(*pairs[task], parts)

    def review(self, task: TaskSpec, check: Check, version: int, rules: PromotionConfig) -> Check:
        """A failure stands if the model loses within periods too, or if they have no pairs."""
        if check.passed or check.name != _GROUPED:
            return check
        compared = self._comparisons[task].finish()
        for own in gate_rules.against_champion(task, compared, version, rules, has_position=False):
            if own.name == _GROUPED:
                within = own.detail.replace("Grouped AUC", "within each period it", 1)
                detail = f"{check.detail} A group's own past lowers that, and {within}"
                return replace(own, detail=detail)
        return check
