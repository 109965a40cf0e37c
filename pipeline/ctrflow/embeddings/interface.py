"""All that training knows about embedding tables, wherever they are."""

from typing import Protocol

from torch import Tensor

from ctrflow.data.batch import Batch
from ctrflow.transform.texts import Array


class Tables(Protocol):
    def lookup(self, batch: Batch) -> Tensor:
        """[rows, features, width]. A multi-valued feature has the mean of its vectors."""

    def update(self, learning_rate: float) -> None:
        """Apply the gradient that has reached the last lookup's result."""

    def read_rows(self, table: str, start: int, stop: int) -> Array: ...
