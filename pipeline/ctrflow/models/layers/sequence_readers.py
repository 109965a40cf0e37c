"""From a sequence's `Items` and the target item's vector to one vector a row."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctrflow.models.items import Items, SequenceShape

_ATTENTION_UNITS = 32
_SHORTEST_GROUP = 4


class SequenceReader(nn.Module):
    width: int  # of its result

    def __init__(self, shape: SequenceShape) -> None:
        super().__init__()
        self.entry_width = 2 * shape.width + 3
        self.query = nn.Linear(shape.width, shape.width, bias=False)

    def entries(self, items: Items, target: Tensor) -> Tensor:
        """Each entry's vector, its product with the target's, whether it is that, and its age."""
        # The projection lets "A, then B" differ from "B, then A". The factor is there because
        # tables start small, and a product of two of their rows would be far smaller.
        products = items.vectors * items.spread((target + self.query(target)) * target.shape[1])
        ages = items.ages.unsqueeze(1).to(items.matches.dtype)
        marks = items.matches, 1 / (1 + ages), ages.log1p() / 4
        return torch.cat([items.vectors, products, *marks], 1)


class TargetAttention(SequenceReader):
    """DIN's activation unit, which also sees each entry's age. Its weights do not sum to 1.

    The newest entry is also given by itself.
    """

    def __init__(self, shape: SequenceShape) -> None:
        super().__init__(shape)
        self.width = 2 * self.entry_width
        # The paper's input also has the difference of the two vectors, which these two span.
        self.of_entry = nn.Linear(self.entry_width, _ATTENTION_UNITS, bias=False)
        self.of_target = nn.Linear(shape.width, _ATTENTION_UNITS)
        self.weight = nn.Linear(_ATTENTION_UNITS, 1)

    def forward(self, items: Items, target: Tensor) -> Tensor:
        entries = self.entries(items, target)
        hidden = (self.of_entry(entries) + items.spread(self.of_target(target))).relu_()
        sums = items.total(entries * self.weight(hidden))
        scaled = sums * items.lengths.unsqueeze(1).to(sums.dtype).rsqrt()
        return torch.cat([scaled, items.newest(entries)], 1)


class SequenceTransformer(SequenceReader):
    """One encoder layer. It gives the target's output, the newest entry's, and the mean of all."""

    def __init__(self, shape: SequenceShape, width: int, heads: int) -> None:
        super().__init__(shape)
        self.width, self.heads = 3 * width, heads
        self.of_entry = nn.Linear(self.entry_width, width)
        self.of_target = nn.Linear(shape.width, width)
        self.by_age = nn.Parameter(torch.zeros(shape.length, width))
        self.attention, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, items: Items, target: Tensor) -> Tensor:
        tokens = self.of_entry(self.entries(items, target))
        first = self.of_target(target)
        if torch.compiler.is_exporting():
            return self._encode(tokens, first, items.ends, items.lengths, items.steps)
        # Rows of like length go together, so that one long sequence does not pad all.
        powers = items.lengths.clamp(min=_SHORTEST_GROUP).float().log2().ceil()
        groups = [(powers == power).nonzero()[:, 0] for power in powers.unique()]
        parts = []
        for rows in groups:
            lengths = items.lengths[rows]
            steps = items.steps[: int(lengths.max())]
            parts.append(self._encode(tokens, first[rows], items.ends[rows], lengths, steps))
        return torch.cat(parts).index_select(0, torch.cat(groups).argsort())

    def _encode(
        self, tokens: Tensor, first: Tensor, ends: Tensor, lengths: Tensor, steps: Tensor
    ) -> Tensor:
        is_entry = steps < lengths.unsqueeze(1)
        places = (ends.unsqueeze(1) - 1 - steps) * is_entry
        entries = functional.embedding(places, tokens) + self.by_age.index_select(0, steps)
        hidden = torch.cat([first.unsqueeze(1), entries], 1)
        is_seen = torch.cat([is_entry[:, :1], is_entry], 1)[:, None, None, :]
        by_head = torch.unflatten(self.attention(hidden), 2, (3, self.heads, -1))
        query, key, value = by_head.permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(query, key, value, is_seen)
        hidden = hidden + self.projection(attended.transpose(1, 2).flatten(2))
        hidden = hidden + self.feed(hidden)
        mean = (hidden[:, 1:] * is_entry.unsqueeze(2)).sum(1) / lengths.unsqueeze(1)
        return torch.cat([hidden[:, 0], hidden[:, 1], mean], 1)
