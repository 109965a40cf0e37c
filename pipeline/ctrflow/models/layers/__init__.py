"""The torch modules that architectures share."""

from ctrflow.models.layers.basic import Bottom, PairwiseDots, hidden_layers, mlp, side_by_side
from ctrflow.models.layers.dense_fields import DenseFields

__all__ = ["Bottom", "DenseFields", "PairwiseDots", "hidden_layers", "mlp", "side_by_side"]
