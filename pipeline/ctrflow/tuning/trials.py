"""`search.json`: a search's trials, and the settings that won."""

from typing import Literal, Self

from pydantic import BaseModel
from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.damage import DamagedError

_FORMAT = storage.Format("search", 1)
SEARCH = "search.json"


class Trial(BaseModel):
    number: int
    settings: storage.Json  # what it changes in the model's entry
    parameters: storage.Json = {}  # the value of each key that is searched
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    curve: dict[int, float] = {}  # by quarter of its steps; higher is better
    score: list[float] = []  # what `select` would rank it by
    valid: storage.Json = {}
    error: str = ""
    seconds: float = 0.0


class Search(BaseModel):
    fingerprint: str  # of all that decides the trials, but not of their number
    trials: list[Trial] = []
    best: int = 0
    settings: storage.Json = {}  # the winner's

    @classmethod
    def read(cls, folder: UPath) -> Self | None:
        path = folder / SEARCH
        path.fs.invalidate_cache()
        try:
            return cls.model_validate(_FORMAT.read(path)) if path.is_file() else None
        except (ValueError, KeyError, TypeError):
            raise DamagedError(path, "is damaged", "Delete it, and run again.") from None

    def write(self, folder: UPath) -> None:
        _FORMAT.write(folder / SEARCH, self.model_dump(mode="json"))
