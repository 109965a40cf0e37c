"""A model's training settings, with the automatic ones worked out from the number of rows."""

import math

from pydantic import BaseModel

from ctrflow.config import ModelConfig
from ctrflow.config.model import Optimizer, Precision
from ctrflow.data.loader import batches_per_epoch

_LEARNING_RATES = {"sgd": 0.5, "adagrad": 0.02, "rowwise_adagrad": 0.02, "adam": 0.002}
# Its weights are the logit's own terms, so they have much further to go.
_LOGISTIC_RATES = {"sgd": 2.0, "adagrad": 0.2, "rowwise_adagrad": 0.2, "adam": 0.02}
_STEPS_PER_EPOCH = 200
_ROWS_TO_SEE = 1_000_000
_VALIDATIONS_PER_EPOCH = 4
_MOST_VALIDATIONS = 400


class Settings(BaseModel, frozen=True):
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

    @classmethod
    def going_on(cls, config: ModelConfig, rows: int, earlier_steps: int) -> "Settings":
        """From a trained model: every new row is used, by default once."""
        whole = {"steps": None, "patience": None, "drop_last": False, "epochs": config.epochs or 1}
        settings = cls.resolve(config.model_copy(update=whole | {"warmup_steps": 0}), rows)
        return settings.model_copy(update={"keeps_last": True, "earlier_steps": earlier_steps})

    @classmethod
    def resolve(cls, config: ModelConfig, rows: int) -> "Settings":
        near_batch = 2 ** round(math.log2(max(rows / _STEPS_PER_EPOCH, 1)))
        batch_size = config.batch_size or min(max(near_batch, 32), 4096)
        per_epoch = batches_per_epoch(rows, batch_size, drop_last=config.drop_last)
        limits = [config.steps, config.epochs and config.epochs * per_epoch]
        automatic = min(max(_ROWS_TO_SEE // rows, 1), 4) * per_epoch
        steps = min(filter(None, limits), default=automatic)
        rates = _LOGISTIC_RATES if config.architecture == "logistic" else _LEARNING_RATES
        rate, for_tables = (
            config.learning_rate or rates[config.optimizer],
            config.optimizer_of_tables,
        )
        table_rate = rate if rates[for_tables] == rates[config.optimizer] else rates[for_tables]
        decay_start, decay_steps = _decay(config, steps)
        usual_gap = max(math.ceil(per_epoch / _VALIDATIONS_PER_EPOCH), steps // _MOST_VALIDATIONS)
        return cls(
            learning_rate=rate,
            table_optimizer=for_tables,
            table_learning_rate=config.table_learning_rate or table_rate,
            decay_start=decay_start,
            decay_steps=decay_steps,
            batch_size=batch_size,
            drop_last=config.drop_last,
            steps=steps,
            eval_every_steps=config.eval_every_steps or usual_gap,
            **config.model_dump(
                include={"optimizer", "warmup_steps", "eval_batches", "patience", "precision"}
            ),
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


def _decay(config: ModelConfig, steps: int) -> tuple[int | None, int | None]:
    """Where only one end is given, the rate reaches zero just after the last step."""
    start, length = config.decay_start, config.decay_steps
    if start is not None:
        return start, length or max(steps + 1 - start, 1)
    if length is None and config.learning_rate is None:
        # At a constant rate the last steps' noise stays in the model, and skews its mean score.
        length = min(steps * 3 // 4, steps - config.warmup_steps)
    if length is None or length < 1:
        return None, None
    return max(steps + 1 - length, config.warmup_steps), length
