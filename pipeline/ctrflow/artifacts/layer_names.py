"""The names of weights, such as `top.2.bias`. Their numbers count layers without weights too."""

import re
from collections.abc import Callable, Iterable

_LAYER = re.compile(r"^(.+?)\.(\d+)\.")


def renumbering(stored: Iterable[str], current: Iterable[str]) -> Callable[[str], str]:
    """From stored names to those of the same network with dropout layers added or removed."""
    earlier = _layers(stored)
    parts = {part for part, _ in earlier}  # which leaves out those of a new task
    places = dict(zip(earlier, (own for own in _layers(current) if own[0] in parts), strict=True))

    def renumbered(match: re.Match[str]) -> str:
        return "{}.{}.".format(*places[match[1], int(match[2])])

    return lambda name: _LAYER.sub(renumbered, name)


def _layers(names: Iterable[str]) -> list[tuple[str, int]]:
    return sorted({(match[1], int(match[2])) for name in names if (match := _LAYER.match(name))})
