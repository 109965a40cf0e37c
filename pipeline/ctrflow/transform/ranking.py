"""Ranking requests: a context that is sent once, and the items that it is scored with."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from .request_cells import Request
from .spec import TransformError, TransformSpec
from .texts import Array

RANKING = "ranking.json"  # beside an export's transform
REPEATS = "repeats"  # the model input that is 1 in a row with the context of the row before


@dataclass(frozen=True)
class Ranking:
    context: list[str]  # request columns, and the joined ones whose keys are among them
    shared: list[str]  # the features that follow from those, but for unpooled sequences
    most_items: int

    @classmethod
    def of(
        cls, spec: TransformSpec, inputs: list[str], unpooled: list[str], most: int
    ) -> "Ranking":
        features = (own.name for own in spec.features if set(own.columns) <= set(inputs))
        return cls(
            [*inputs, *spec.joined_by(inputs)],
            [name for name in features if name not in unpooled],
            most,
        )

    @classmethod
    def load(cls, folder: Path) -> "Ranking | None":
        path = folder / RANKING
        return cls(**json.loads(path.read_bytes())) if path.is_file() else None

    def save(self, folder: Path) -> None:
        (folder / RANKING).write_text(json.dumps(asdict(self), indent=2) + "\n")


def count_items(context: Request, items: Request, most: int) -> int:
    """Checks the columns' lengths."""
    for name in (name for name, values in context.items() if len(values) != 1):
        raise TransformError(
            f"column {name} is context, so it takes one value, and not {len(context[name]):,}."
        )
    lengths = {len(values): name for name, values in items.items()}
    if len(lengths) > 1:
        shown = " and ".join(f"{name} has {count:,}" for count, name in list(lengths.items())[:2])
        raise TransformError(f"the items' columns differ in length: {shown} value(s).")
    refuse_too_many(count := next(iter(lengths), 0), most)
    return count


def refuse_too_many(count: int, most: int) -> None:
    if count > most:
        raise TransformError(
            f"the request has {count:,} items, and the limit is {most:,}. Split it, or export with "
            "a larger export.max_batch_size."
        )


def repeats(rows: int) -> Array:
    """Of one context's rows."""
    return np.minimum(np.arange(rows, dtype=np.int64), 1)[:, None]
