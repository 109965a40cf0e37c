"""Columns that some files lack. Those of JSON Lines may be left out wherever they are null."""

import json
from collections.abc import Sequence

from ctrflow import progress
from ctrflow.errors import UserError, nearest
from ctrflow.readers.layout import InputFile, ReadSpec, folded
from ctrflow.readers.streams import open_text

_SEARCHED_BYTES, _STEP_BYTES = 256 << 20, 4 << 20


def check_absent(files: Sequence[InputFile], spec: ReadSpec, *, is_training: bool) -> None:
    """Of all the files of an input. A column that none has is more likely misspelt than null."""
    files = [file for file in files if file.layout.format != "empty"]
    time = spec.time.column if spec.time and spec.needs_time else None
    needed = {spec.label.column if spec.label else None, spec.weight, time}
    for name in (name for name in spec.names if name not in spec.optional):
        lacking = [file for file in files if lacks(file, name)]
        typed = [file for file in lacking if file.layout.format != "jsonl"]
        if lacking and len(lacking) == len(files) and not is_found_later(lacking, name):
            first = (typed or lacking)[0]
            hint = nearest(name, [own for own in first.layout.header if own not in spec.names])
            problem = f"{first.source} has no column {name}"
            problem += f", nor has any other file.{hint}" if files[1:] else f".{hint}"
            if name in needed or (is_training and typed):
                raise UserError(f"{problem} Check the name, or leave the column out.")
            progress.warn(f"{problem} No row has it, so all its values are missing.")
        elif typed:
            progress.warn(
                f"{len(typed):,} file(s), such as {typed[0].source}, have no column {name}, so it "
                "is missing in their rows."
            )


def lacks(file: InputFile, name: str) -> bool:
    layout = file.layout
    is_blank = name in layout.constants and folded(name) not in map(
        folded, file.source.partition_values
    )
    return is_blank or name in layout.unseen


def is_found_later(files: list[InputFile], name: str) -> bool:
    """Beyond the first lines. A search too long for planning is left to the ETL's warning."""
    keys = {name, name.rpartition(".")[2]}
    texts = {json.dumps(key, ensure_ascii=flag).encode() for key in keys for flag in (True, False)}
    left = _SEARCHED_BYTES
    for file in (file for file in reversed(files) if file.layout.format == "jsonl"):
        with open_text(file.source, file.layout) as stream:
            while data := stream.read(_STEP_BYTES) + stream.rest_of_line():
                left -= len(data)
                if left < 0 or any(text in data for text in texts):
                    return True
    return False
