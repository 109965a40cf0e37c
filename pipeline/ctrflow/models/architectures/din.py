"""DIN (Zhou et al., 2018): a sequence's entries are weighted by how they fit the target item."""

from __future__ import annotations

from ctrflow.deferred import nn, torch
from ctrflow.models.items import SequenceShape
from ctrflow.models.multi_task import TowerNetwork
from ctrflow.models.network import Features, Signature, layers
from ctrflow.models.settings import Towers


class DIN(TowerNetwork):
    """It also takes the newest entry, and needs a sequence or a history."""

    name, settings_class = "din", Towers
    reads_items = needs_sequences = True

    def __init__(self, settings: Towers, signature: Signature) -> None:
        super().__init__(settings, signature)
        readers = [self.reader(shape) for shape in self.shared.sequences.values()]
        self.readers = nn.ModuleDict({f"sequence_{at}": own for at, own in enumerate(readers)})
        widths = [self.input_width + sum(own.width for own in readers), *settings.top_mlp]
        self.top = self.mlp(widths)
        self.add_towers(widths[-1])

    def reader(self, shape: SequenceShape) -> layers.SequenceReader:
        """From a sequence's `Items` and the target's vector to one vector of its `width`."""
        return layers.TargetAttention(shape)

    def deep(self, features: Features) -> dict[str, torch.Tensor]:
        pairs = zip(self.readers.values(), self.signature.sequences.items(), strict=True)
        read = [reader(features.sequences[name], features[own.of]) for reader, (name, own) in pairs]
        return self.through_towers(self.top(self.inputs(features, *read)))
