"""Two vectors for a sequence, as a categorical column has one: of its newest entry, and of all."""

import torch
from torch import Tensor, nn

from ctrflow import keyed
from ctrflow.models.items import Items, SequenceShape

_MEASURES = 7
_LARGEST_LOGIT = 15.0
_PRECISION = 10.0  # of the weights' prior


class SequenceFields(nn.Module):
    """Entries are projected, so that an item may mean one thing as the target and another here.

    Attention goes by an entry's likeness to the target and by its age.
    """

    FIELDS = 2

    def __init__(self, shape: SequenceShape, width: int) -> None:
        super().__init__()
        self.width = width
        self.query = nn.Parameter(torch.zeros(width, width))
        self.by_age = nn.Parameter(torch.zeros(shape.length))
        self.recency = nn.Parameter(torch.zeros(1))
        self.of_newest = nn.Parameter(torch.zeros(width, width))
        self.of_all = nn.Parameter(torch.zeros(2 * width, width))
        self.of_measures = nn.Parameter(torch.zeros(_MEASURES, width))

    @torch.no_grad()
    def draw(self, seed: int, name: str) -> None:
        """Factors start as they are, and with a little weight on the wide term."""
        random, factors = keyed.generator(seed, "sequence fields", name), torch.eye(self.width)
        factors[-1, -1] = 0
        self.query.copy_(factors)
        for weight, blocks in ((self.of_newest, 1), (self.of_all, 2)):
            weight.copy_(factors.repeat(blocks, 1) / 2 / blocks)
            weight[:, -1] = torch.from_numpy(random.uniform(-0.2, 0.2, len(weight)))

    def penalty(self) -> Tensor:
        return _PRECISION * torch.stack([own.square().sum() for own in self.parameters()]).sum()

    def forward(self, items: Items, target: Tensor) -> Tensor:
        """[rows, fields, width]"""
        vectors, ages = items.vectors[:, : self.width], items.ages
        all_ages = torch.arange(len(self.by_age), dtype=target.dtype, device=target.device)
        by_age = self.by_age - self.recency * all_ages.log1p()
        likeness = (vectors * items.spread(target[:, : self.width] @ self.query)).sum(1)
        logits = (likeness + by_age.index_select(0, ages)).clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        weights, lengths = logits.exp().unsqueeze(1), items.lengths.unsqueeze(1).to(target.dtype)
        sums = items.total(torch.cat([weights, items.matches, weights * items.matches], 1))
        weight, matches, attended_matches = sums.split(1, dim=1)
        pooled = [items.mean(vectors), items.total(vectors * weights) / weight]
        measures = [
            *(matches.clamp(max=1), matches.log1p(), items.newest(items.matches)),
            *(attended_matches / weight, (weight / lengths).log(), lengths.log() / 4),
            items.is_empty,
        ]
        of_all = torch.cat(pooled, 1) @ self.of_all + torch.cat(measures, 1) @ self.of_measures
        return torch.stack([items.newest(vectors) @ self.of_newest, of_all], 1)
