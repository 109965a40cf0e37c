"""Every column's importance, within a budget of scored rows that follows from the run's sizes."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ctrflow import keyed
from ctrflow.evaluation.importance.columns import Columns
from ctrflow.evaluation.importance.droppable import JOINT_TRIALS, droppable
from ctrflow.evaluation.importance.rises import Estimate, Model, Trial
from ctrflow.evaluation.importance.shuffling import Shuffle
from ctrflow.evaluation.reservoir import Reservoir, cells_per_row
from ctrflow.schema.batch import Batch
from ctrflow.storage import Json

_SHARE_OF_TRAINED_ROWS, _MOST_CELLS = 0.15, 200_000_000
# A short run spends most of its time starting and exporting, so it can afford a larger share.
_SHARE_WHEN_SHORT, _CELLS_WHEN_SHORT = 2.0, (600_000, 5_000_000)
_LEAST_ROWS, _ENOUGH_ROWS, _MOST_REPEATS = 16, 1000, 4
_LEADERS = 12


@dataclass(frozen=True)
class Importance:
    rises: dict[str, float]  # largest first
    details: Json


def measure_importance(
    model: Model,
    columns: Columns,
    valid: Reservoir,
    train: Batch,
    *,
    trained_rows: int,
    kept: Collection[str],
    seed: int,
) -> Importance:
    """`trained_rows` counts each epoch's. `kept` are never named as droppable."""
    pool, names = valid.sample(), list(columns.features)
    budget = _budget(trained_rows, cells_per_row(pool))

    def trial_of(scored_rows: float, groups: int) -> Trial:
        each = max(int(scored_rows / (groups + 1)), _LEAST_ROWS)
        rows = valid.sample(each)
        repeats = min(max(min(each, 4 * _ENOUGH_ROWS) // len(rows), 1), _MOST_REPEATS)
        repeated = rows.take(np.tile(np.arange(len(rows)), repeats))
        random = keyed.generator(seed, "importance", each)
        return Trial(model, rows, Shuffle.of(repeated, pool, columns.crosses, random))

    def measured(trial: Trial, names: list[str]) -> dict[str, list[Estimate]]:
        return dict(zip(names, trial.rises([columns.features[own] for own in names]), strict=True))

    is_wide = len(names) > 2 * _LEADERS and budget / len(names) < _ENOUGH_ROWS
    trial = trial_of(budget / 2 if is_wide else budget, len(names) + JOINT_TRIALS)
    rises = measured(trial, names)
    if is_wide:
        # A few rows tell which columns move the scores at all. Those get the other half.
        leaders = sorted(names, key=lambda name: -rises[name][0].reach)[:_LEADERS]
        trial = trial_of(budget / 2, _LEADERS + JOINT_TRIALS)
        rises |= measured(trial, leaders)

    titles = model.tasks[0].metric_titles
    is_root, loss = "rmse" in titles, trial.loss(0)
    title = "log loss" if "log_loss" in titles else next(iter(titles.values()))
    shown = {name: _of_root(own[0], loss) if is_root else own[0] for name, own in rises.items()}
    order = sorted(names, key=lambda name: -shown[name].mean)
    details = {
        "loss": title,
        "rows": trial.rows,
        "errors": {name: shown[name].error for name in order},
        "droppable": droppable(columns, rises, trial, valid.sample(trial.rows), train, kept),
    }
    return Importance({name: shown[name].mean for name in order}, details)


def _budget(trained_rows: int, cells: int) -> float:
    """The rows that may be scored in all."""
    trained = trained_rows * cells
    when_short = float(np.clip(_SHARE_WHEN_SHORT * trained, *_CELLS_WHEN_SHORT))
    return min(max(_SHARE_OF_TRAINED_ROWS * trained, when_short), _MOST_CELLS) / cells


def _of_root(rise: Estimate, loss: float) -> Estimate:
    """From a rise in the mean squared error to that in its root."""
    roots = math.sqrt(loss) + math.sqrt(max(loss + rise.mean, 0))
    return Estimate(rise.mean / roots, rise.error / roots) if roots else rise
