"""From a batch and its looked-up rows to what a network takes."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from ctrflow.embeddings.interface import LookedUp
from ctrflow.embeddings.packed import Inputs
from ctrflow.models.items import Items
from ctrflow.models.network import Features, Signature
from ctrflow.schema.batch import Batch
from ctrflow.transform.bags import Bags
from ctrflow.transform.texts import Array

_OF_ITEMS = "entries", "owners", "steps", "items"


def features_of(
    signature: Signature, batch: Batch, looked_up: LookedUp, put: Callable[[Array], Tensor]
) -> Features:
    inputs = {name: put(own) for name, own in feature_inputs(signature, batch).items()}
    return features_from(signature, inputs, looked_up)


def feature_inputs(signature: Signature, batch: Batch) -> dict[str, Array]:
    inputs = {"dense": batch.dense}
    for name, shape in signature.sequences.items():
        bags = batch[name]
        assert isinstance(bags, Bags)
        owners, steps = np.arange(len(batch)).repeat(bags.lengths), np.arange(bags.lengths.max())
        arrays = bags.ids, owners, steps, np.array(batch[shape.of])
        inputs |= {f"{kind}/{name}": own for kind, own in zip(_OF_ITEMS, arrays, strict=True)}
    return inputs


def features_from(signature: Signature, inputs: Inputs, looked_up: LookedUp) -> Features:
    sequences = {
        name: Items.of(looked_up.items[name], *(inputs[f"{kind}/{name}"] for kind in _OF_ITEMS))
        for name in signature.sequences
    }
    return Features(signature, inputs["dense"], looked_up.vectors, sequences)
