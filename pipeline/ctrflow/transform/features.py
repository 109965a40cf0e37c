"""`FeatureSpec`: what every kind of feature says about itself. The kinds are in `kinds/`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from .bags import Bags
from .indexed_rows import IndexedRows
from .texts import Array

if TYPE_CHECKING:
    from .spec import TransformSpec

ANY_LENGTH = -1
Values = Array | Bags | IndexedRows  # of one feature or one model input, for some rows


class Place(NamedTuple):
    """Where a feature's values lie among the model's inputs."""

    input: str
    column: int | None  # of a matrix that several features share


@dataclass(frozen=True)
class FeatureSpec:
    name: str
    table: str | None = None  # that its ids look up
    # The request's columns that it is computed from. Only a transform's features know them.
    columns: tuple[str, ...] = ()

    kind: ClassVar[str]
    tensor_type: ClassVar[str]  # of its model input, by Triton's name

    @staticmethod
    def place(number: int) -> Place:
        """Of the feature with this number among those of its kind."""
        raise NotImplementedError

    def encode(self, raw: "RawColumns") -> Values:
        """The ETL, `predict` and Triton all call this."""
        raise NotImplementedError

    @staticmethod
    def onnx_vectors(graph: "OnnxGraph", features: Sequence["FeatureSpec"]) -> list[str]:
        """From the model's inputs to the vectors of some features, for a kind that has a table."""
        raise NotImplementedError


class RawColumns(Protocol):
    """Raw rows, with their joined and derived columns: a request in NumPy, or a block in Arrow."""

    @property
    def spec(self) -> "TransformSpec": ...

    def numbers(self, column: str) -> Array: ...

    def vectors(self, column: str) -> Array | IndexedRows:
        """float32 [rows, length]. A missing one is all NaN."""

    def ids(self, feature: FeatureSpec) -> Array:
        """Of each cell, in the feature's table."""

    def id_lists(self, feature: FeatureSpec) -> Bags:
        """Of each cell's items. A cell without any has the missing id."""

    def history(self, feature: FeatureSpec) -> Bags:
        """The ids of each row's history. An empty one has the missing id."""


class OnnxGraph(Protocol):
    """The lookups in the tables of one width. A tensor is known by its name."""

    width: int
    pooling: str
    places: dict[str, Place]

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str: ...

    def constant(self, values: Array | list[int] | int) -> str: ...

    def look_up(self, ids: str, features: Sequence[FeatureSpec]) -> str:
        """The last dimension of `ids` runs over the features, unless there is only one."""
