"""From a trained network and the encoded rows to the statistics that are stored beside it."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ctrflow import keyed, progress, storage
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.dataset.encoded import CHUNK_ROWS, Dataset
from ctrflow.dataset.loader import SampledSplit, in_order, spread_chunks
from ctrflow.evaluation.scoring import measure, scored_blocks
from ctrflow.models.target_statistics import (
    MULTIPLIER_RANGE,
    TargetStatistics,
    count_table,
    fingerprints,
    plain_inputs,
)
from ctrflow.schema.batch import Batch
from ctrflow.schema.tasks.spec import TaskSpec
from ctrflow.training.checkpoints import reseal
from ctrflow.training.id_dropout import IdDropout, UnknownIds
from ctrflow.training.job import TrainingJob
from ctrflow.training.pytorch.model import TorchModel, choose_device
from ctrflow.training.pytorch.threads import sharing_cores
from ctrflow.training.target_statistics import mlp
from ctrflow.training.target_statistics.key_choice import Key, KeyChoice
from ctrflow.training.target_statistics.ordered import ordered_counts, totals
from ctrflow.training.target_statistics.rows import Rows
from ctrflow.training.target_statistics.workers import workers
from ctrflow.transform.texts import Array

_VALIDATION_SAMPLE = 8, 8192  # batches, and their rows
# Choosing keys takes at most so many rows, ids, and products for a Newton step.
_ROWS_TO_CHOOSE, _CELLS_TO_CHOOSE, _PRODUCTS_TO_CHOOSE = 200_000, 2_000_000, 20_000_000_000
_MOST_ROWS, _MOST_CELLS = 1 << 21, 64_000_000  # of the training rows that are held in memory
_MOST_ENTRIES = 4_000_000  # of 24 bytes: for the label, and again for all further tasks together
_BATCH_ROWS = 4096


def add_target_statistics(job: TrainingJob, tasks: list[TaskSpec]) -> storage.Json:
    """Add those that help to the job's trained model. Returns what changes in its summary."""
    folder, label = storage.locate(job.model), job.spec.tasks[0]
    if not (models := _fit(job, tasks)):
        return {}
    StoredModel(folder).add_statistics({task: own.tensors() for task, own in models.items()})
    reseal(folder)
    names = job.spec.features.single_valued
    found = {
        task: {
            "keys": [[names[at] for at in key] for key in _keys_of(model)],
            "share": round(float(model.share), 2),
        }
        for task, model in models.items()
    }
    of_label = found.pop(label.name, None)
    changes: storage.Json = {"task_statistics": found} if found else {}
    if not of_label:
        return changes
    valid = Dataset.load(encoded := storage.locate(job.encoded)).open(encoded, "valid")
    if batches := job.settings.eval_batches:
        valid = SampledSplit.of(valid, batches, job.settings.batch_size)
    with sharing_cores():
        metrics, _ = measure(label, scored_blocks(_loaded(job, StoredModel(folder)).score, valid))
    return changes | {"valid": metrics, "statistics": of_label}


def _fit(job: TrainingJob, tasks: list[TaskSpec]) -> dict[str, TargetStatistics]:
    """In a lineage, a task has statistics from its first day on, or none until a rebuild."""
    parent = StoredModel(storage.locate(job.parent)) if job.parent else None
    inherited = parent.statistics() if parent else {}
    without = {task.name for task in parent.spec.tasks} - {*inherited} if parent else set()
    if job.spec.tasks[0].name in without and job.config.target_statistics:
        progress.say(f"train {job.name}: target statistics wait for the lineage's next rebuild")
    models = {}
    for task in tasks if job.spec.features.single_valued else []:
        if task.name in without:
            continue
        fitting, tensors = _Fitting.of(job, task), inherited.get(task.name)
        with workers() as pool:
            if model := fitting.continued(tensors, pool) if tensors else fitting.new(pool):
                models[task.name] = model
    return models


@dataclass(frozen=True)
class _Fitting:
    job: TrainingJob
    task: TaskSpec
    dataset: Dataset
    unknown: UnknownIds
    dropout: IdDropout | None
    valid: Rows
    network: Tensor  # its outputs for those rows

    @classmethod
    def of(cls, job: TrainingJob, task: TaskSpec) -> "_Fitting":
        dataset = Dataset.load(encoded := storage.locate(job.encoded))
        valid = SampledSplit.of(dataset.open(encoded, "valid"), *_VALIDATION_SAMPLE)
        batches = list(in_order(valid, _BATCH_ROWS))
        network = _loaded(job, StoredModel(storage.locate(job.model)))
        with sharing_cores():
            outputs = torch.cat([network.outputs(batch, task.name) for batch in batches])
        # Held-out rows are not downsampled.
        rows = Rows.of(
            replace(task, resampling=None), job.spec.tasks[0], Batch.concatenate(batches)
        )
        dropout = IdDropout.of(encoded, dataset, job.seed) if job.settings.id_dropout else None
        return cls(job, task, dataset, UnknownIds.of(encoded, dataset), dropout, rows, outputs)

    @property
    def _most_entries(self) -> int:
        label, *others = self.job.spec.tasks
        return _MOST_ENTRIES // (1 if self.task.name == label.name else len(others))

    def new(self, pool: Executor) -> TargetStatistics | None:
        task, columns = self.task, len(self.unknown.stops)
        sample = self._training_rows(min(_ROWS_TO_CHOOSE, _CELLS_TO_CHOOSE // columns))
        if not (sample.weights.any() and self._can_choose()):
            return None
        prior = np.array([_moments(y, sample.weights) for y in sample.summed.T], np.float32).ravel()
        tensors = mlp.plain_tensors(sample) | {"prior": prior}
        if not (keys := self._choose_keys(sample, tensors, pool)):
            return None
        tensors["multipliers"] = _multipliers(keys, columns, self.job.seed)
        model = TargetStatistics(tensors, is_binary=task.is_binary)
        entries = len(np.unique(_fingerprints(model, sample.true_ids)))
        rows = self._training_rows(self._most_entries * len(sample) // entries)
        counts = self._count(model, rows, pool, is_warm=False)
        mlp.initialise(model, rows, counts, task.first_bias(float(prior[0])), self.job.seed)
        mlp.train(model, task, rows, counts, pool, self.job.seed, earlier_rows=0)
        return model if self._choose_share(model) else None

    def continued(self, parent: dict[str, Array], pool: Executor) -> TargetStatistics:
        """It stays even with a share of 0, since the next day may need its counts."""
        task, rows = self.task, self._training_rows(_MOST_ROWS)
        model = TargetStatistics(parent, is_binary=task.is_binary)
        if not len(rows):
            return model
        earlier = max(self.job.spec.lineage.rows - self.dataset.splits["train"].rows, 1)
        counts = self._count(model, rows, pool, is_warm=True)
        mlp.train(model, task, rows, counts, pool, self.job.seed, earlier)
        self._choose_share(model)
        return model

    def _can_choose(self) -> bool:
        """Among many keys, some would fit a few held-out clicks by chance."""
        targets = self.valid.targets[self.valid.weights > 0]
        least = self.job.config.network_class.defaults.least_clicks_to_choose
        return len(targets) > 0 and (not self.task.is_binary or targets.sum() >= least)

    def _training_rows(self, most: int) -> Rows:
        most = min(most, _MOST_ROWS, _MOST_CELLS // len(self.job.spec.features.specs))
        training = self.dataset.open(storage.locate(self.job.encoded), "train")
        parts = []
        for chunk in spread_chunks(training, -(-most // CHUNK_ROWS)):
            weights = self.task.loss_weights(chunk.labels, None)
            own = chunk.without_lists()
            parts.append(own if weights is None else own.take(np.flatnonzero(weights)))
        batch = Batch.concatenate(parts).take(slice(most))
        shown = self.dropout(batch, "target statistics") if self.dropout else None
        return Rows.of(self.task, self.job.spec.tasks[0], batch, shown)

    def _choose_keys(self, sample: Rows, tensors: dict[str, Array], pool: Executor) -> list[Key]:
        """There are none unless a linear model of them already helps the network."""
        task, columns = self.task, len(self.unknown.stops)
        sample = sample[: _PRODUCTS_TO_CHOOSE // (1 + mlp.plain_width(tensors)) ** 2 + 1]
        spread = slice(None, None, 1 + len(self.valid) * columns // _CELLS_TO_CHOOSE)
        valid, network = self.valid[spread], self.network[spread]
        dense, ids = np.vstack([sample.dense, valid.dense]), np.vstack([sample.ids, valid.ids])
        parts = map(torch.from_numpy, (dense, ids, tensors["flags"], tensors["ramps"]))
        plain = torch.cat([torch.empty(len(ids), 0), *plain_inputs(*parts)], 1)
        prior = torch.from_numpy(tensors["prior"])
        cuts = {file.cut.by for file in self.dataset.read.get("train", []) if file.cut}
        is_drawn = "valid" not in self.dataset.read and "random" in cuts
        is_split_by_time = "time" in cuts or self.job.spec.lineage.series is not None
        choice = KeyChoice(
            task, self.unknown, prior, sample, valid, plain, pool, may_compete=not is_drawn
        )
        keys, outputs = choice.run(flagged=tensors["flags"][0].tolist())
        if not valid.best_share(task, network, outputs):
            return []
        competing = next((key for key in keys if key in choice.competing), None)
        if competing and not is_split_by_time:
            name = "+".join(self.job.spec.features.single_valued[at] for at in competing)
            progress.warn(
                f"model {self.job.name} has learnt that rows with the same {name} compete for "
                "clicks. If the rows of one search or page are in both data.train and data.valid, "
                "its metrics are too good. Keep such rows together, or split by time."
            )
        return keys

    def _count(
        self, model: TargetStatistics, rows: Rows, pool: Executor, *, is_warm: bool
    ) -> Array:
        """Add the rows to the model's table. Returns what each of them may see of it."""
        keys, members = _fingerprints(model, rows.true_ids), list(map(list, _keys_of(model)))
        counts, entries = np.zeros((*keys.shape, 1 + rows.summed.shape[1]), np.float32), []
        if is_warm:
            for start in range(0, len(rows), CHUNK_ROWS):
                span = slice(start, start + CHUNK_ROWS)
                counts[span] = model.look_up(torch.from_numpy(rows.true_ids[span])).numpy()
            is_used = model.keys >= 0
            entries.append((model.keys[is_used].numpy(), model.counts[is_used].numpy()))
        summed = np.column_stack([np.ones(len(rows), np.float32), rows.summed])

        def has_unknown(ids: Array, at: int) -> Array:
            unknown = UnknownIds(self.unknown.stops[members[at]])
            found: Array = np.logical_or.reduce(unknown.among(ids[:, members[at]]).T)
            return found

        def count(at: int) -> tuple[Array, Array]:
            is_counted, own = (
                ~has_unknown(rows.true_ids, at) & (rows.weights > 0),
                keys[:, at].copy(),
            )
            counts[:, at] += ordered_counts(own, rows.summed, is_counted, len(rows))
            counts[has_unknown(rows.ids, at), at] = 0
            return totals(own[is_counted], summed.compress(is_counted, 0))

        entries += pool.map(count, range(len(members)))
        distinct, sums = totals(*map(np.concatenate, zip(*entries, strict=True)))
        kept = np.lexsort([distinct, -sums[:, 0]])[: self._most_entries]
        model.update(count_table(distinct[kept], sums[kept]))
        return counts

    def _choose_share(self, model: TargetStatistics) -> float:
        parts = (
            torch.from_numpy(own).split(_BATCH_ROWS) for own in (self.valid.dense, self.valid.ids)
        )
        outputs = [
            model.outputs(model.inputs(dense, ids, model.look_up(ids)))
            for dense, ids in zip(*parts, strict=True)
        ]
        share = self.valid.best_share(self.task, self.network, torch.cat(outputs))
        model.update({"share": np.array(share, np.float32)})
        return share


def _loaded(job: TrainingJob, stored: StoredModel) -> TorchModel:
    return TorchModel.load(stored, choose_device(job.config.device))


def _moments(values: Array, weights: Array) -> tuple[float, float]:
    mean = (values * weights).mean()
    return mean, np.sqrt((np.square(values - mean) * weights).mean()) or 1


def _multipliers(keys: list[Key], columns: int, seed: int) -> Array:
    is_used = np.array([[at in key or at == columns for key in keys] for at in range(columns + 1)])
    random = keyed.generator(seed, "target statistics", "hashes")
    drawn = random.integers(1, MULTIPLIER_RANGE, (columns + 1, 2 * len(keys)))
    return np.where(np.tile(is_used, 2), drawn, 0.0)


def _keys_of(model: TargetStatistics) -> list[Key]:
    first, _ = model.multipliers[:-1].chunk(2, 1)
    return [tuple(column.nonzero()[:, 0].tolist()) for column in first.T]


def _fingerprints(model: TargetStatistics, ids: Array) -> Array:
    parts = torch.split(torch.from_numpy(ids), CHUNK_ROWS)
    keys: Array = torch.cat([fingerprints(part, model.multipliers) for part in parts]).numpy()
    return keys
