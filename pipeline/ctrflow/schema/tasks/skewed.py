"""A number of 0 or more with a long tail, such as watch time: a log link and Tweedie's loss.

Its score is still the expected value. Squared error would spend the model on a few huge labels, and
a loss on the label's logarithm would predict far less than the mean.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ctrflow.deferred import np, tf, torch
from ctrflow.schema.tasks.regression import Regression
from ctrflow.schema.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from ctrflow.transform.texts import Array

LEAST_SKEWNESS = 1.5
_LARGEST_OUTPUT = 16.0  # so that no score overflows
_TWEEDIE_RANGE = 3.0  # of outputs: from a twentieth of the mean label to twenty times it


@dataclass(frozen=True)
class Skewed(Regression):
    """The power is 1.5. Divided by the dispersion, the loss is on the scale of a log loss."""

    dispersion: float = 1.0

    loss_title = "Tweedie deviance"

    def targets(self, labels: Array) -> Array:
        scaled: Array = np.maximum(labels, 0) / np.float32(math.exp(self.offset))
        return scaled

    def fitted(self, mean: float, deviation: float, logit_offset: float) -> TaskSpec:
        dispersion = (deviation / mean) ** 2
        return replace(self, offset=math.log(mean), dispersion=dispersion)

    def curvature(self, mean: float) -> float:
        return 1 / self.dispersion

    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Far from the mean it goes on as Poisson's loss below, and as gamma's above.

        Both are least at the expected value too, and their gradients are bounded. Tweedie's grow
        exponentially, so one overshoot would fill Adagrad's sums and stop all shared layers.
        """
        low, high = outputs.clamp(max=-_TWEEDIE_RANGE), outputs.clamp(min=_TWEEDIE_RANGE)
        root = (outputs.clamp(-_TWEEDIE_RANGE, _TWEEDIE_RANGE) / 2).exp()
        edge = math.exp(-_TWEEDIE_RANGE)
        below = low.exp() - edge - targets * (low + _TWEEDIE_RANGE)
        above = high - _TWEEDIE_RANGE + targets * ((-high).exp() - edge)
        within = 2 * (targets.sqrt() - root).square() / root
        return (within + (below + above) / math.sqrt(edge)) / self.dispersion

    def tensorflow_loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError("No architecture in TensorFlow has the log link.")

    def link(self, values: Any, backend: Any) -> Any:
        return values.clamp(max=self.offset + _LARGEST_OUTPUT).exp()

    def shifted(self, scores: Array, by: Array) -> Array:
        raised: Array = scores * np.exp(by)
        return raised
