"""BST (Chen et al., 2019): a transformer layer over the sequence and the target item."""

from __future__ import annotations

from ctrflow.models.architectures.din import DIN
from ctrflow.models.items import SequenceShape
from ctrflow.models.network import layers
from ctrflow.models.settings import Attention, Towers


class BstSettings(Attention, Towers):
    pass


class BST(DIN):
    """Entries get embeddings of their ages. It needs a sequence or a history."""

    name, settings_class = "bst", BstSettings

    def reader(self, shape: SequenceShape) -> layers.SequenceReader:
        settings = self.settings
        return layers.SequenceTransformer(shape, settings.attention_dim, settings.attention_heads)
