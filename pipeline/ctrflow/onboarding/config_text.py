"""Writing settings as YAML with comments."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ctrflow.config.yaml_text import inline_yaml

_WIDTH, _COMMENTS_UP_TO = 100, 44


@dataclass(frozen=True)
class Noted:
    """A value and its comment. One that holds others becomes a block. An empty one is omitted."""

    value: Any
    comment: str = ""


def setting_lines(settings: Mapping[str, Noted]) -> list[str]:
    return list(_block(settings, ""))


def comment_lines(title: str, items: list[str]) -> list[str]:
    lines = ["", f"# {title}"] if items else []
    for item in map(_printable, items):
        lines += textwrap.wrap(
            item, _WIDTH, initial_indent="# - ", subsequent_indent="#   ", break_long_words=False
        )
    return lines


def _block(entries: Mapping[str, Noted] | list[Noted], indent: str) -> Iterator[str]:
    if isinstance(entries, list):
        heads = [(f"{indent}-", own) for own in entries]
    else:
        heads = [(f"{indent}{inline_yaml(key)}:", own) for key, own in entries.items() if own.value]
    lines = [
        head if _is_block(own.value) else f"{head} {inline_yaml(own.value)}" for head, own in heads
    ]
    # The comments of a list of columns stand under each other.
    is_flat = all(own.comment and not _is_block(own.value) for _, own in heads)
    margin = max(
        (len(line) for line in lines if is_flat and len(line) <= _COMMENTS_UP_TO), default=0
    )
    for line, (head, own) in zip(lines, heads, strict=True):
        inner = list(_block(own.value, indent + "  ")) if _is_block(own.value) else []
        if inner and isinstance(entries, list):
            yield from [f"{head} {inner[0].lstrip()}", *inner[1:]]
            continue
        if isinstance(own.value, list) and all(re.fullmatch(r"\w+", str(v)) for v in own.value):
            line, *inner = textwrap.wrap(
                line, _WIDTH, subsequent_indent=indent + "  ", break_long_words=False
            )
        if own.comment and len(line + own.comment) > _WIDTH - 4 and isinstance(own.value, list):
            yield from [f"{indent}# {_printable(own.comment)}", line]
        else:
            yield f"{line:{margin}}  # {_printable(own.comment)}" if own.comment else line
        yield from inner


def _is_block(value: object) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(own, Noted) for own in inner)


def _printable(comment: str) -> str:
    """YAML ends a comment at more characters than a newline."""
    return "".join(character if character.isprintable() else "?" for character in comment)
