"""Reading a `model_size.json` that another tool may have written."""

import json

from ctrflow.errors import UserError, listed, nearest
from ctrflow.readers.sources import Source


def read_table_rows(source: Source) -> dict[str, int]:
    """Each column's table rows, in the file's order. The file holds the largest ids."""
    with source.open() as stream:
        try:
            sizes = json.load(stream)
        except ValueError:
            sizes = None
    if not isinstance(sizes, dict) or any(type(n) is not int or n < 0 for n in sizes.values()):
        raise UserError(
            f"{source} must be a JSON object from each column to its largest id, such as "
            '{"user": 1459}.'
        )
    return {name: largest + 1 for name, largest in sizes.items()}


def rows_by_name(source: Source, columns: list[str]) -> dict[str, int]:
    """By name, since NVIDIA's writer sorts the keys as text, which puts C10 before C2."""
    rows = read_table_rows(source)
    if absent := [name for name in columns if name not in rows]:
        raise UserError(
            f"{source} has no size for {listed(absent)}.{nearest(absent[0], rows)} Add it, or "
            "correct data.categorical."
        )
    return {name: rows[name] for name in columns}
