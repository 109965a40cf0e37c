"""Finding the days for which a side table with `{date}` in its path has files."""

import glob
import re
from dataclasses import replace
from datetime import date, timedelta
from fnmatch import fnmatchcase

from ctrflow import storage
from ctrflow.config import DataConfig
from ctrflow.config.daily import DATE_FIELD, on_day
from ctrflow.errors import UserError
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import inspect_files
from ctrflow.readers.tables.paths import has_data, table_path
from ctrflow.readers.tables.selection import days_with_rows

_FIRST_DAY, _DAYS = date(1990, 1, 1), 75 * 365


def inspect_side_table(data: DataConfig, index: int, days: list[str] | None) -> list[InputFile]:
    """Oldest first. Of a dated table, the newest up to each of `days`, or else all."""
    join, spec = data.joins[index], ReadSpec.for_join(data, index)
    if not join.is_dated:
        return inspect_files(join.path, spec, f"{spec.section}.path", data.zone)
    found = days_with_files(join.path[0], data.zone, needs_all=True)
    if days:
        newest = (max((own for own in found if own <= day), default=None) for day in days)
        found = sorted(set(filter(None, newest)))
    if not found:
        until = f" up to {max(days)}" if days else ""
        raise UserError(
            f"{spec.section}.path: {join.path[0]} has no files for any day{until}. Fix the path."
        )
    return [
        replace(file, day=day)
        for day in found
        for file in inspect_files(
            [on_day(path, day) for path in join.path], spec, f"{spec.section}.path", data.zone
        )
    ]


def days_with_files(pattern: str, zone: str = "UTC", *, needs_all: bool = False) -> list[str]:
    """Where several days share a path, such as a month's, the first of them."""
    days = [(_FIRST_DAY + timedelta(number)).isoformat() for number in range(_DAYS)]
    with storage.reaching(pattern):
        table = table_path(pattern)
    if table:
        return days_with_rows(table, days, zone, needs_all=needs_all)
    end = list(DATE_FIELD.finditer(pattern))[-1].end()
    dated = pattern[:end] + pattern[end:].partition("/")[0]
    any_day = DATE_FIELD.sub(lambda at: re.sub(r"%-?\w", "*", at[1] or "*"), dated)
    with storage.reaching(pattern):
        names = set(storage.expand_glob(storage.locate(re.sub(r"\*+", "*", any_day))))
    # From the first component with a date on, which leaves out the protocol and the folders above.
    own = dated[dated.rfind("/", 0, dated.index("{date")) + 1 :]
    depth = on_day(own, _FIRST_DAY.isoformat()).count("/") + 1
    tails = {"/".join(name.rstrip("/").split("/")[-depth:]) for name in names}
    firsts: dict[str, str] = {}
    for day in days:
        firsts.setdefault(on_day(own, day), day)

    def is_listed(tail: str) -> bool:
        if not glob.has_magic(tail):
            return tail in tails
        literal = max(re.split(r"\[.*\]|[*?]", tail), key=len)
        return any(literal in name and fnmatchcase(name, tail) for name in tails)

    listed = (day for tail, day in firsts.items() if is_listed(tail))
    return [day for day in listed if has_data(on_day(pattern, day), zone)]
