"""Which rows of which files went where, so that a model is never judged on its training rows."""

import hashlib
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from ctrflow.data.sources import Source

_SAMPLE_BYTES = 16 << 10


class Cut(BaseModel, frozen=True):
    """Rows were held out from `start` on: a time, or a draw from the seed and the row's place."""

    by: Literal["random", "time"]
    seed: int
    start: float


class ReadFile(BaseModel, frozen=True):
    path: str
    sample: str  # a digest that stays when the file is moved, compressed or appended to
    first_row: int  # among its input's rows
    rows: int
    cut: Cut | None = None

    @classmethod
    def of(cls, source: Source, span: range, cut: Cut | None) -> "ReadFile":
        with source.open() as stream:
            sample = stream.read(_SAMPLE_BYTES)
            if sample.startswith(b"PAR1"):  # which begins with a single column
                stream.seek(max(stream.seek(0, 2) - _SAMPLE_BYTES, 0))
                sample += stream.read()
        digest = hashlib.sha256(sample).hexdigest()[:16]
        return cls(path=source.path, sample=digest, first_row=span.start, rows=len(span), cut=cut)


def trained_on(training: Iterable[ReadFile], held_out: Iterable[ReadFile]) -> list[ReadFile]:
    """The files whose held-out rows are, at least in part, among a model's training rows."""
    by_sample: dict[str, list[ReadFile]] = {}
    for file in training:
        by_sample.setdefault(file.sample, []).append(file)
    return [
        file
        for file in held_out
        if not all(_spared(used, file) for used in by_sample.get(file.sample, []))
    ]


def _spared(used: ReadFile, held_out: ReadFile) -> bool:
    then, now = used.cut, held_out.cut
    if then is None or now is None or then.by != now.by or now.start < then.start - 1e-12:
        return False
    return now.by == "time" or (then.seed, used.first_row) == (now.seed, held_out.first_row)
