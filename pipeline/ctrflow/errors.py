"""The failures that ctrflow explains in a message instead of a traceback."""

import difflib
import json
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the config, the data or the command. Retrying does not help. Exits 2."""


class NewerFormatError(UserError):
    """A later release wrote the file. Unlike a damaged one, it must not be replaced."""


class DataStopError(UserError):
    """The data check has stopped the run."""


class StageError(Exception):
    """A stage's own check failed, such as a loss that is not finite. Exits 1."""


def quoted(value: object, limit: int = 60) -> str:
    """A user's value for a message: in quotes, on one line, and short."""
    text = str(value)
    return json.dumps(text if len(text) <= limit else text[:limit] + "...", ensure_ascii=False)


def listed(names: Iterable[object], limit: int = 12) -> str:
    items = [str(name) for name in names]
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that proposes the closest known name, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[matches[0]]}?" if matches else ""
