"""The torch modules that architectures share."""

from ctrflow.models.layers.basic import (
    Bottom,
    PairwiseDots,
    all_at_once,
    entries,
    hidden_layers,
    mlp,
    side_by_side,
)
from ctrflow.models.layers.content_fields import ContentFields
from ctrflow.models.layers.counter_fields import CounterFields
from ctrflow.models.layers.counter_tower import CounterTower
from ctrflow.models.layers.dense_fields import DenseFields
from ctrflow.models.layers.sequence_fields import SequenceFields
from ctrflow.models.layers.sequence_readers import (
    SequenceReader,
    SequenceTransformer,
    TargetAttention,
)
from ctrflow.models.layers.task_head import TaskHead, TermWeights

__all__ = [
    "Bottom",
    "ContentFields",
    "CounterFields",
    "CounterTower",
    "DenseFields",
    "PairwiseDots",
    "SequenceFields",
    "SequenceReader",
    "SequenceTransformer",
    "TargetAttention",
    "TaskHead",
    "TermWeights",
    "all_at_once",
    "entries",
    "hidden_layers",
    "mlp",
    "side_by_side",
]
