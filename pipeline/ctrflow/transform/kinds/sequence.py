"""An ordered list of another feature's values, oldest first. Its model input is a bag's."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ..features import FeatureSpec, OnnxGraph
from ..values import canonical_bytes
from .bag import items_of

# A tuple is told by its first item, since ids may have round brackets of their own.
BRACKETED_PATTERN = r"""(?s)^(\[.*\]|\{.*\}|\(((['"]|-?[0-9.]+,|np\.).*)?\))$"""
SHORTENED_PATTERN = r"(?s)^\[.*\s\.\.\.[,\s].*\]$"
SHORTENED = "was shortened with ... when it was printed (save all of its items)"
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,|;]+)""")
_NUMPY_SCALAR = re.compile(r"""\bnp\.\w+\(("[^"]*"|'[^']*'|[^()]*)\)""")


@dataclass(frozen=True)
class Listing:
    """How a sequence's column is read."""

    of: str
    length: int
    is_integer: bool = False  # as `of` is, so that 260.0 is the item 260

    def items(self, cell: bytes, separator: bytes) -> list[bytes]:
        if cell[:1] in b"[{(":
            text = cell.decode(errors="surrogateescape")
            cell = unbracketed(text, separator.decode()).encode(errors="surrogateescape")
        items = [item for part in cell.split(separator) if (item := part.strip())][-self.length :]
        return [canonical_bytes(item) or item for item in items] if self.is_integer else items


def unbracketed(text: str, separator: str) -> str:
    """From a list as Python, JSON, NumPy or PostgreSQL print it."""
    if not re.match(BRACKETED_PATTERN, text):
        return text
    items = _ITEM.findall(_NUMPY_SCALAR.sub(r"\1", text[1:-1]))
    return separator.join("".join(groups) for groups in items)


class OnnxItems(NamedTuple):
    """The tensors that `ctrflow.models.Items` is made of."""

    vectors: str
    ids: str
    owners: str
    steps: str


def onnx_items(graph: OnnxGraph, feature: FeatureSpec) -> OnnxItems:
    node, constant = graph.node, graph.constant
    rows, ids, owners = items_of(graph, feature)
    ones = node("Expand", constant([1]), node("Shape", ids))
    zeros = node("Expand", constant([0]), rows)
    lengths = node("ScatterElements", zeros, owners, ones, axis=0, reduction="add")
    steps = node("Range", constant(0), node("ReduceMax", lengths, keepdims=0), constant(1))
    return OnnxItems(graph.look_up(ids, [feature]), ids, owners, steps)
