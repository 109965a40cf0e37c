"""All of a held-out split's metrics, from any way of scoring its encoded rows."""

from dataclasses import dataclass, replace

from upath import UPath

from ctrflow import progress
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.dataset.encoded import Dataset
from ctrflow.evaluation.cold_start import ColdStart
from ctrflow.evaluation.outcomes import OutcomeMetrics
from ctrflow.evaluation.scoring import Scorer, measure, saving, scored_blocks
from ctrflow.models.spec import ModelSpec
from ctrflow.runs.run import Run
from ctrflow.schema.positions import Effects
from ctrflow.schema.tasks.spec import Metrics
from ctrflow.storage import Json
from ctrflow.transform.spec import TransformSpec


@dataclass(frozen=True)
class Measuring:
    run: Run
    name: str  # of the candidate
    spec: ModelSpec
    effects: Effects
    transform: TransformSpec

    @classmethod
    def of(cls, run: Run, name: str, saved: StoredModel) -> "Measuring":
        from ctrflow.models.position_bias import against_reference

        effects = against_reference(saved.spec.signature, saved.dense_weights())
        return cls(run, name, saved.spec, effects, TransformSpec.load(saved.transform_folder))

    def split(self, split: str, scorer: Scorer, work: UPath, title: str) -> tuple[Metrics, Json]:
        """Writes the scores into `work`. Returns the metrics, and the points of each plot."""
        config, dataset = self.run.config, Dataset.load(etl := self.run.folder / "etl")
        task, tasks = dataset.features.tasks[0], self.spec.tasks
        rows, scores = dataset.open(etl, split), work / f"{split}_scores.parquet"
        outcomes, cold = OutcomeMetrics(tasks, self.effects), ColdStart(task, self.transform)
        with progress.track(f"{title}: {split}", rows.rows) as advance:
            blocks = outcomes.passing(saving(tasks, scored_blocks(scorer, rows, advance), scores))
            is_timed = config.data.time or config.data.is_dated
            metrics, curves = measure(task, cold.passing(blocks) if is_timed else blocks)
        metrics |= {"new": new} if (new := cold.finish()) else {}
        more, of_tasks = outcomes.finish()
        held_out = replace(self.run.held_out(self.name, split), scores_file=scores)
        metrics |= more | held_out.break_down(task, config.evaluation.group_by, config.slices)
        return metrics, {split: curves} | {f"{split}/{name}": own for name, own in of_tasks.items()}

    def main_task(self, split: str, scorer: Scorer, work: UPath) -> Metrics:
        """The overall and the grouped metrics, from a scorer of that task alone."""
        dataset = Dataset.load(etl := self.run.folder / "etl")
        group_by = self.run.config.evaluation.group_by
        tasks, scores = dataset.features.tasks[:1], work / f"{split}_scores.parquet"
        outcomes = OutcomeMetrics(tasks, self.effects)
        blocks = saving(tasks, scored_blocks(scorer, dataset.open(etl, split)), scores)
        metrics, _ = measure(tasks[0], outcomes.passing(blocks))
        held_out = replace(self.run.held_out(self.name, split), scores_file=scores)
        return metrics | outcomes.finish()[0] | held_out.break_down(tasks[0], group_by, [])
