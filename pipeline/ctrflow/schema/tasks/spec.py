"""`TaskSpec`: an outcome that a model predicts, with its loss, its link and its metrics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ctrflow.deferred import np, tf, torch

if TYPE_CHECKING:
    from ctrflow.schema.batch import Batch
    from ctrflow.transform.texts import Array

Metrics = dict[str, Any]


class Resampling(NamedTuple):
    """Row weights that undo the label's negative downsampling, for another task."""

    label: str
    of_clicks: float
    of_others: float


@dataclass(frozen=True)
class TaskSpec(ABC):
    """A network's output x is trained against `targets`, and served as link(offset + scale * x)."""

    name: str
    offset: float = 0.0
    scale: float = 1.0
    weight: float = 1.0  # of its loss
    # The output is then for the rows that have that outcome, and the score is multiplied by its.
    given: str | None = None
    resampling: Resampling | None = None

    # Labels of 0 and 1 also get AUC and its kin, the gate's rules on those, and downsampling.
    is_binary: ClassVar[bool] = False
    loss_title: ClassVar[str]
    metric_titles: ClassVar[dict[str, str]]  # the report's columns; the gate compares the first
    curves: ClassVar[tuple[str, ...]]  # the metrics that each validation records

    def known(self, labels: Array) -> Array:
        """Whether each row has this outcome. The others count in no loss and no metric."""
        is_known: Array = ~np.isnan(labels)
        return is_known

    def supervision(self, batch: Batch) -> tuple[Array, Array | None]:
        """Each row's target, and its weight in the loss if those differ."""
        labels, weights = batch.labels[self.name], self.loss_weights(batch.labels, batch.weights)
        return self.targets(labels if weights is batch.weights else np.nan_to_num(labels)), weights

    def loss_weights(self, labels: Mapping[str, Array], weights: Array | None) -> Array | None:
        is_used = self.known(labels[self.name])
        if self.given:
            is_used &= labels[self.given] > 0
        if is_used.all() and not self.resampling:
            return weights
        factors: Array = is_used * (np.float32(1) if weights is None else weights)
        if own := self.resampling:
            factors *= np.where(labels[own.label] > 0, own.of_clicks, own.of_others)
        return factors

    def targets(self, labels: Array) -> Array:
        return labels

    @abstractmethod
    def fitted(self, mean: float, deviation: float, logit_offset: float) -> TaskSpec:
        """With the offset and scale for these training labels, and this negative downsampling."""

    @abstractmethod
    def first_bias(self, mean: float) -> float:
        """The output that predicts the mean label."""

    @abstractmethod
    def curvature(self, mean: float) -> float:
        """Of a row's loss in the output, on average, near the end of training."""

    @abstractmethod
    def loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Of each row."""

    def derivatives(
        self, outputs: torch.Tensor, targets: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The first and the second, of each row's loss in its output."""
        with torch.enable_grad():
            outputs = outputs.detach().requires_grad_()
            loss = self.loss(outputs, targets.to(outputs.dtype)).sum()
            (first,) = torch.autograd.grad(loss, outputs, create_graph=True)
            return first.detach(), torch.autograd.grad(first.sum(), outputs)[0]

    @abstractmethod
    def tensorflow_loss(self, outputs: tf.Tensor, targets: tf.Tensor) -> tf.Tensor: ...

    def link(self, values: Any, backend: Any) -> Any:
        """`backend` is the module `torch` or `tensorflow`."""
        return values

    def scores(self, outputs: Any, backend: Any) -> Any:
        return self.link(self.offset + self.scale * outputs, backend)

    def shifted(self, scores: Array, by: Array) -> Array:
        """The scores of outputs that are larger by so much."""
        return scores + self.scale * by

    @abstractmethod
    def errors(self, labels: Array, scores: Array) -> Array:
        """Each held-out row's loss, from its served score in float64."""

    @abstractmethod
    def terms(self, labels: Array, scores: Array, weights: Array) -> dict[str, Array]:
        """What `metrics` needs summed over rows, beside weight, label, score and loss."""

    @abstractmethod
    def metrics(self, sums: dict[str, float]) -> Metrics: ...

    def mean_error(self, metrics: Metrics) -> float:
        """The mean of `errors`, by which the gate tells a loss to the champion from chance."""
        return float(metrics[next(iter(self.metric_titles))])

    @abstractmethod
    def rank_key(self, metrics: Metrics) -> tuple[float, ...]:
        """Larger is better."""

    @abstractmethod
    def beats_the_mean(self, metrics: Metrics) -> bool: ...

    @abstractmethod
    def headline(self, metrics: Metrics) -> str: ...
