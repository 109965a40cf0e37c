"""Users' text in Airflow's Markdown, where it must stay text."""

import re
from collections.abc import Iterable

_MOST_NAMES = 40


def one_line(text: object) -> str:
    """Without control characters, some of which PostgreSQL refuses."""
    return "".join(own if own.isprintable() else " " for own in str(text))


def plain(text: object) -> str:
    """For the middle of a line. In an address that it detects, Markdown would show the escapes."""
    return re.sub(r"[\\`*_\[\]<>&~|$]|:(?=//)|(?i:(?<=www))\.", r"\\\g<0>", one_line(text))


def bold(text: object) -> str:
    """For names, since Airflow draws code in boxes that cover the lines around them."""
    return f"**{plain(text).strip() or 'empty'}**"


def bold_list(texts: Iterable[object]) -> str:
    items = [bold(text) for text in texts]
    more = f" and {len(items) - _MOST_NAMES} more" if len(items) > _MOST_NAMES else ""
    return ", ".join(items[:_MOST_NAMES]) + more


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
