"""From a batch and its looked-up rows to what a network takes."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from ctrflow.embeddings.interface import LookedUp
from ctrflow.models.items import Items
from ctrflow.models.network import Features, Signature
from ctrflow.schema.batch import Batch
from ctrflow.transform.bags import Bags
from ctrflow.transform.texts import Array


def features_of(
    signature: Signature, batch: Batch, looked_up: LookedUp, put: Callable[[Array], Tensor]
) -> Features:
    sequences = {}
    for name, shape in signature.sequences.items():
        bags = batch[name]
        assert isinstance(bags, Bags)
        owners, steps = np.arange(len(batch)).repeat(bags.lengths), np.arange(bags.lengths.max())
        arrays = map(put, (bags.ids, owners, steps, np.array(batch[shape.of])))
        sequences[name] = Items.of(looked_up.items[name], *arrays)
    return Features(signature, put(batch.dense), looked_up.vectors, sequences)
