"""The torch modules that architectures share."""

from ctrflow.models.layers.basic import Bottom, PairwiseDots, hidden_layers, mlp, side_by_side
from ctrflow.models.layers.counter_fields import CounterFields
from ctrflow.models.layers.counter_tower import CounterTower
from ctrflow.models.layers.dense_fields import DenseFields

__all__ = [
    "Bottom",
    "CounterFields",
    "CounterTower",
    "DenseFields",
    "PairwiseDots",
    "hidden_layers",
    "mlp",
    "side_by_side",
]
