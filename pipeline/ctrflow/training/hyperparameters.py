"""A model's training settings, with the automatic ones worked out from the number of rows."""

import math

from pydantic import BaseModel

from ctrflow.config import ModelConfig
from ctrflow.config.model import Precision
from ctrflow.dataset.loader import batches_per_epoch
from ctrflow.models.settings import RATES, Optimizer, TrainingDefaults
from ctrflow.settings import added_field

_LONGEST_WARMUP = 100  # steps, unless the user asks for more
_MOST_VALIDATIONS = 400
# Of the rules on this page. A plan pins it, so that a run ends under the rules that it began with.
DEFAULTS_VERSION = 3
_VALIDATIONS_PER_EPOCH = 4


class Hyperparameters(BaseModel, frozen=True):
    optimizer: Optimizer
    learning_rate: float
    table_optimizer: Optimizer
    table_learning_rate: float
    warmup_steps: int
    decay_start: int | None
    decay_steps: int | None
    batch_size: int
    drop_last: bool
    steps: int
    eval_every_steps: int
    eval_batches: int | None
    patience: int | None
    precision: Precision
    keeps_last: bool = False  # the last weights are delivered, and not the best
    earlier_steps: int = 0  # that the optimizer's state has seen
    id_dropout: bool = added_field(False)

    @classmethod
    def warm_start(
        cls, config: ModelConfig, rows: int, earlier_rows: int, earlier_steps: int
    ) -> "Hyperparameters":
        """From a trained model: every new row is used, by default once."""
        whole = {"steps": None, "patience": None, "drop_last": False, "epochs": config.epochs or 1}
        settings = cls.resolve(
            config.model_copy(update=whole | {"warmup_steps": 0}), rows, earlier_rows=earlier_rows
        )
        return settings.model_copy(update={"keeps_last": True, "earlier_steps": earlier_steps})

    @classmethod
    def resolve(
        cls,
        config: ModelConfig,
        rows: int,
        *,
        columns: int = 0,
        held_out_clicks: float = math.inf,
        earlier_rows: int = 0,
    ) -> "Hyperparameters":
        usual = config.network_class.defaults
        batch_size = config.batch_size or _batch_size(usual, rows)
        per_epoch = batches_per_epoch(rows, batch_size, drop_last=config.drop_last)
        limits = [config.steps, config.epochs and config.epochs * per_epoch]
        automatic = min(max(usual.rows_to_see // rows, 1), usual.most_epochs) * per_epoch
        steps = min(filter(None, limits), default=automatic)
        table_rate = _table_rate(usual, config, earlier_rows + rows)
        warmup_steps = _warmup_steps(usual, config, columns, steps)
        is_usual_rate = config.learning_rate in (None, usual.layer_rate(config.optimizer))
        decay_share = usual.decay_share if is_usual_rate or usual.table_rates else 0
        decay_start, decay_steps = _decay(config, steps, warmup_steps, decay_share)
        # From the automatic length, since a longer run must be able to resume from a shorter one.
        usual_gap = max(_least_gap(per_epoch, steps), automatic // usual.most_validations)
        if held_out_clicks < usual.least_clicks_to_choose and not config.patience:
            usual_gap = max(automatic, steps)
        return cls(
            learning_rate=config.learning_rate or usual.layer_rate(config.optimizer),
            table_optimizer=config.optimizer_of_tables,
            table_learning_rate=config.table_learning_rate or table_rate,
            warmup_steps=warmup_steps,
            decay_start=decay_start,
            decay_steps=decay_steps,
            batch_size=batch_size,
            drop_last=config.drop_last,
            steps=steps,
            eval_every_steps=config.eval_every_steps or usual_gap,
            **config.model_dump(include={"optimizer", "eval_batches", "patience", "precision"}),
        )

    def rate_factor(self, step: int) -> float:
        """The share of both learning rates that a step gets. Steps count from 1."""
        if step < self.warmup_steps:
            return step / self.warmup_steps
        if self.decay_start is None or self.decay_steps is None or step <= self.decay_start:
            return 1.0
        return (max(self.decay_start + self.decay_steps - step, 0) / self.decay_steps) ** 2

    def warnings(self, key: str) -> list[str]:
        if self.warmup_steps > self.steps:
            return [f"{key}.warmup_steps is more than the {self.steps:,} steps of training."]
        if self.decay_start is not None and self.decay_start > self.steps:
            return [f"{key}.decay_start has no effect: training ends at step {self.steps:,}."]
        if self.steps > 1 and not self.rate_factor(self.steps - 1):
            return [f"the rates of {key} decay to zero before its last step, {self.steps:,}."]
        return []


def with_version_1_defaults(config: ModelConfig, rows: int, *, is_warm: bool) -> ModelConfig:
    """Release 1's settings, written out. There, some keys changed the defaults of others."""
    implied: dict[str, float | None] = {}
    if config.learning_rate or config.decay_start is not None:
        implied = {"warmup_steps": 0, "table_learning_rate": _shared_rate(config)}
    if config.learning_rate and config.decay_start is None:
        implied["decay_steps"] = 0
    if is_warm or config.steps or config.epochs:
        own = (
            Hyperparameters.warm_start(config, rows, 0, 0)
            if is_warm
            else Hyperparameters.resolve(config, rows)
        )
        per_epoch = batches_per_epoch(rows, own.batch_size, drop_last=own.drop_last)
        implied["eval_every_steps"] = _least_gap(per_epoch, own.steps)
    return config.model_copy(
        update={k: v for k, v in implied.items() if getattr(config, k) is None}
    )


def _batch_size(usual: TrainingDefaults, rows: int) -> int:
    near = rows / usual.steps_per_epoch
    if usual.is_finer_when_large:
        near = min(near, max(1024, rows / 2000))
    return min(max(1 << round(math.log2(max(near, 1))), usual.least_batch), 4096)


def _table_rate(usual: TrainingDefaults, config: ModelConfig, rows: int) -> float:
    optimizer = config.optimizer_of_tables
    if usual.table_rates is None:
        return _shared_rate(config) or usual.layer_rate(optimizer)
    share = min(max(math.sqrt(100_000 / rows), 0.25), 1) if usual.is_finer_when_large else 1
    return round(usual.table_rates.get(optimizer, RATES[optimizer]) * share, 4)


def _warmup_steps(usual: TrainingDefaults, config: ModelConfig, columns: int, steps: int) -> int:
    if config.warmup_steps is not None:
        return config.warmup_steps
    latest = steps if config.decay_start is None else config.decay_start
    wanted = int(math.comb(columns, 2) * usual.warmup_per_pair)
    return min(wanted, _LONGEST_WARMUP, steps // 2, latest)


def _shared_rate(config: ModelConfig) -> float | None:
    """The layers' rate, unless the tables' optimizer wants one of another size."""
    is_alike = RATES[config.optimizer_of_tables] == RATES[config.optimizer]
    return config.learning_rate if is_alike else None


def _least_gap(per_epoch: int, steps: int) -> int:
    return max(math.ceil(per_epoch / _VALIDATIONS_PER_EPOCH), steps // _MOST_VALIDATIONS)


def _decay(
    config: ModelConfig, steps: int, warmup_steps: int, share: float
) -> tuple[int | None, int | None]:
    """Where only one end is given, the rate reaches zero just after the last step."""
    start, length = config.decay_start, config.decay_steps
    if start is not None:
        return start, length or max(steps + 1 - start, 1)
    if length is None:
        # At a constant rate the last steps' noise stays in the model, and skews its mean score.
        length = min(int(steps * share), steps - warmup_steps)
    if length < 1:
        return None, None
    return max(steps + 1 - length, warmup_steps), length
