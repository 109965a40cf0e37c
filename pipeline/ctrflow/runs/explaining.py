"""What tells why a model is good: a simple baseline beside it, and each column's importance."""

import tempfile
from dataclasses import replace
from functools import cached_property

from threadpoolctl import threadpool_limits
from upath import UPath

from ctrflow import storage
from ctrflow.dataset.encoded import CHUNK_ROWS, Dataset
from ctrflow.dataset.loader import spread_chunks
from ctrflow.evaluation.baseline.model import Baseline
from ctrflow.evaluation.importance.columns import Columns
from ctrflow.evaluation.importance.measuring import Importance, measure_importance
from ctrflow.evaluation.importance.rises import Model
from ctrflow.evaluation.reservoir import Reservoir, cells_per_row
from ctrflow.evaluation.scoring import Scorer
from ctrflow.runs.measuring import Measuring
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.regression import Regression
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.storage import Json
from ctrflow.transform.texts import Array

_VALID_ROWS, _VALID_CELLS = 50_000, 4_000_000
# The baseline's sample ignores epochs, so that all of a run's models get the same baseline.
_SHARE_OF_TRAINING, _FREE_CELLS, _MOST_CELLS = 0.2, 6_000_000, 16_000_000
_READ_PER_KEPT = 4  # training rows, among which rare clicks are looked for
_ROWS_TO_TELL_CONSTANTS = 10_000


class Explaining:
    def __init__(self, measuring: Measuring, dataset: Dataset) -> None:
        self._measuring, self._dataset, self._run = measuring, dataset, measuring.run
        self._task = dataset.features.tasks[0]

    def sampling(self, scorer: Scorer) -> Scorer:
        """For the validation rows, which are so sampled from first to last as they are scored."""

        def score(rows: Batch) -> Array:
            self._valid.add(rows)
            return scorer(rows)

        return score

    def baseline(self, valid_scores: UPath) -> tuple[Json, dict[str, Metrics]] | None:
        """What it is, and its metrics by split. Another kind of task has none."""
        if self._lacks_rows or not (self._task.is_binary or isinstance(self._task, Regression)):
            return None
        train, valid = self._training[0].sample(), self._valid.sample()
        # On one thread, its sums round the same way on any machine.
        with threadpool_limits(1, "blas"), tempfile.TemporaryDirectory(prefix="ctrflow-") as work:
            fitted = Baseline.fit(self._task, train, valid, self._dataset.logit_offset)
            effects = fitted.effects if self._measuring.effects else {}
            measuring = replace(self._measuring, effects=effects)
            metrics = {
                split: measuring.main_task(split, fitted.served, UPath(work))
                for split in self._dataset.splits
                if split != "train"
            }
            own = replace(self._run.held_out(measuring.name, "valid"), scores_file=valid_scores)
            errors = own.raw_files and own.paired_errors(
                self._task, UPath(work) / valid_scores.name, self._run.config.evaluation.group_by
            )
        about = {"name": fitted.name, "about": self._about(fitted, len(train))}
        return about | ({"errors": errors} if errors else {}), metrics

    def importance(self, scorer: Scorer) -> Importance | None:
        config, measuring = self._run.config, self._measuring
        if not config.evaluation.importance or self._lacks_rows:
            return None
        summary = storage.read_json(self._run.folder / f"train/{measuring.name}/summary.json")
        kept = [config.evaluation.group_by, config.data.time.column if config.data.time else None]
        return measure_importance(
            Model(scorer, measuring.spec.tasks, measuring.effects),
            Columns.of(measuring.transform),
            self._valid,
            self._training[0].sample(_ROWS_TO_TELL_CONSTANTS),
            trained_rows=summary["rows"],
            kept=[*filter(None, kept)],
            seed=config.seed,
        )

    @property
    def _lacks_rows(self) -> bool:
        return self._valid.is_empty or self._training[0].is_empty

    @cached_property
    def _valid(self) -> Reservoir:
        size = min(_VALID_ROWS, _VALID_CELLS // self._training[1])
        return Reservoir(self._task, size, self._run.config.seed)

    @cached_property
    def _training(self) -> tuple[Reservoir, int]:
        """A sample, and the cells of a row."""
        rows = self._dataset.open(self._run.folder / "etl", "train")
        cells = cells_per_row(rows.read(0, min(rows.rows, 256)))
        size = int(
            min(max(_SHARE_OF_TRAINING * rows.rows, _FREE_CELLS / cells), _MOST_CELLS / cells)
        )
        sample = Reservoir(self._task, size, self._run.config.seed)
        for chunk in spread_chunks(rows, _READ_PER_KEPT * -(-size // CHUNK_ROWS)):
            sample.add(chunk)
        return sample, cells

    def _about(self, fitted: Baseline, rows: int) -> str:
        total = self._dataset.splits["train"].rows
        used = f"a sample of {rows:,} of the" if rows < total else "all"
        earlier = ", without the earlier days that the model has learned from"
        return (
            f"A {fitted.name} on the same encoded features, with an L2 penalty of "
            f"{fitted.penalty:g} chosen on the validation rows, fitted on {used} {total:,} "
            f"training rows{earlier if self._measuring.spec.lineage.parent else ''}."
        )
