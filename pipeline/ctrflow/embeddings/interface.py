"""All that training knows about embedding tables, wherever they are."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from ctrflow.artifacts.chunks import Part, Region, Shard
from ctrflow.schema.batch import Batch
from ctrflow.transform.texts import Array


class LookedUp(NamedTuple):
    vectors: Tensor  # of the pooled features, side by side: [rows, sum of widths]
    items: dict[str, Tensor]  # of each unpooled one: [its entries, width]


class Embeddings(Protocol):
    def lookup(self, batch: Batch) -> LookedUp: ...


class TrainableEmbeddings(Embeddings, Protocol):
    def lookup_to_train(self, batch: Batch, rate: float, step: int) -> LookedUp:
        """The rows change once the result has its gradient and `update` has been called."""

    def update(self) -> None: ...

    def shards(self) -> list[Shard]: ...


@dataclass(frozen=True)
class TensorShard:
    region: Region
    weight: Tensor
    state: Tensor
    is_copy: bool = False

    def width(self, part: Part) -> int:
        return (self.weight if part == "weight" else self.state).shape[1]

    def read(self, part: Part, rows: range) -> Array:
        return self._view(part, rows).cpu().numpy()

    def write(self, part: Part, rows: range, values: Array) -> None:
        self._view(part, rows).copy_(torch.from_numpy(values))

    def _view(self, part: Part, rows: range) -> Tensor:
        tensor = self.weight if part == "weight" else self.state
        return tensor.narrow(0, rows.start - self.region.rows.start, len(rows))
