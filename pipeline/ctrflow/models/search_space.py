"""The values that a search may try for a setting: a range, or a list of choices."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Range:
    """The values that a search may try. They are whole numbers if both ends are `int`s."""

    low: float
    high: float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)


@dataclass(frozen=True)
class Around:
    """A search range: within `factor` of the setting's automatic value, in either direction."""

    factor: int

    def of(self, value: float) -> Range:
        if isinstance(value, int):
            return Range(max(value // self.factor, 1), value * self.factor, log=True)
        return Range(value / self.factor, value * self.factor, log=True)


Values = Range | list[Any]
SearchSpace = dict[str, Values | Around]

# An architecture is searched over those of these keys that it has.
USUAL_SPACE: SearchSpace = {
    "learning_rate": Around(4),
    "table_learning_rate": Around(4),
    "batch_size": Around(2),
    "epochs": Around(2),
    "embedding_dim": [8, 16, 32],
    "top_mlp": [[128, 64], [256, 128], [512, 256]],
    "dropout": [0.0, 0.1, 0.2, 0.3],
}
