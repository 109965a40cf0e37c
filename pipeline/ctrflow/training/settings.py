"""A model's training settings, with the automatic ones worked out from the number of rows."""

import math
from dataclasses import dataclass

from ctrflow.config import ModelConfig
from ctrflow.config.model import Optimizer

_LEARNING_RATES = {"sgd": 0.5, "adagrad": 0.02, "rowwise_adagrad": 0.02, "adam": 0.002}
_STEPS_PER_EPOCH = 200
_ROWS_TO_SEE = 1_000_000
_VALIDATIONS_PER_EPOCH = 4


@dataclass(frozen=True)
class Settings:
    optimizer: Optimizer
    learning_rate: float
    batch_size: int
    epochs: int
    steps: int
    eval_every_steps: int
    decay_steps: int  # the last steps, over which the rate falls to zero

    @classmethod
    def resolve(cls, config: ModelConfig, rows: int) -> "Settings":
        near_batch = 2 ** round(math.log2(max(rows / _STEPS_PER_EPOCH, 1)))
        batch_size = config.batch_size or min(max(near_batch, 32), 4096)
        epochs = config.epochs or min(max(_ROWS_TO_SEE // rows, 1), 4)
        per_epoch = math.ceil(rows / batch_size)
        return cls(
            optimizer=config.optimizer,
            learning_rate=config.learning_rate or _LEARNING_RATES[config.optimizer],
            batch_size=batch_size,
            epochs=epochs,
            steps=epochs * per_epoch,
            eval_every_steps=(
                config.eval_every_steps or math.ceil(per_epoch / _VALIDATIONS_PER_EPOCH)
            ),
            # At a constant rate the last steps' noise stays in the model, and skews its mean score.
            decay_steps=0 if config.learning_rate else epochs * per_epoch * 3 // 4,
        )

    def rate_at(self, step: int) -> float:
        """The learning rate of a step, counted from 1."""
        left = self.steps - step + 1
        return self.learning_rate * min(left / max(self.decay_steps, 1), 1) ** 2
