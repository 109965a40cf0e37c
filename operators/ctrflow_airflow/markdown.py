"""Users' text in Airflow's Markdown, where it must stay text."""

import re
from collections.abc import Iterable

_MOST_NAMES = 40


def one_line(text: object) -> str:
    """Without control characters, some of which PostgreSQL refuses."""
    return "".join(own if own.isprintable() else " " for own in str(text))


def plain(text: object) -> str:
    """For the middle of a line."""
    return re.sub(r"[\\`*_\[\]<>&~|$]", r"\\\g<0>", one_line(text))


def code(text: object) -> str:
    text = one_line(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"{fence}{text}{fence}"


def codes(texts: Iterable[object]) -> str:
    items = [code(text) for text in texts]
    more = f" and {len(items) - _MOST_NAMES} more" if len(items) > _MOST_NAMES else ""
    return ", ".join(items[:_MOST_NAMES]) + more


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
