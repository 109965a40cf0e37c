"""What the paths say: which files are logs and which side tables, and whether they are dated."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from ctrflow.config.daily import on_day
from ctrflow.errors import UserError
from ctrflow.onboarding.labels import is_label_name
from ctrflow.onboarding.sampling import column_names
from ctrflow.readers.dated_tables import days_with_files
from ctrflow.readers.sources import Source, find_sources
from ctrflow.readers.tables.paths import TablePath, table_path

_DATES = (
    r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)(\2)(\d\d)(?=(\d\d){0,3}(?!\d))",
    r"(?<!\d)((?:19|20)\d\d)(/(?:\w+=)?)(\d\d?)(/(?:\w+=)?)(\d\d?)(?!\d)",
)
_UNITS = {name: name[0] for name in ("year", "yyyy", "y", "month", "mm", "m", "day", "dd", "d")}
_MOST_TABLES = 30


@dataclass(frozen=True)
class DatedPath:
    pattern: str
    days: list[str]

    def has_partition(self, name: str) -> bool:
        """Whether the date fills it in."""
        return any(f"/{name}={start}" in self.pattern for start in ("{date", "%"))


def find_tables(locations: list[str], label: str | None) -> list[list[str]]:
    """The paths of each table, with the logs first. Files with like columns are one table."""
    first, *others = locations
    find_sources(others, "SIDE_TABLE")  # a mistyped path is an error, and no doubt
    entries = _entries(first)
    if not 1 < len({_family(path) for path in entries}) <= _MOST_TABLES:
        tables = [[first]]
    else:
        tables = _by_columns(list(entries), label)

        def likelihood(paths: list[str]) -> tuple[bool, int]:
            has_label = any(is_label_name(name, label) for name in _names(paths[0]))
            return has_label, sum(entries[path] for path in paths)

        logs = max(tables, key=likelihood)
        tables = [logs, *(own for own in tables if own is not logs)] if tables[1:] else [[first]]
    # A shell expands logs/*.csv to many arguments.
    same, *named = _by_columns([tables[0][0], *others], label) if others else [[first]]
    beside = [own for own in tables[1:] if not set(own) & set(others)]
    return [tables[0] + same[1:], *named, *beside]


def dated_path(paths: list[str]) -> DatedPath | None:
    """If one pattern gives the same files, a day at a time."""
    sources = find_sources(paths, "DATA")
    table = table_path(paths[0])
    files = sorted({_addressed(source, table) for source in sources})
    shared = len(_shared_start(files).rpartition("/")[0])
    for shape in _DATES:
        # The date that tells the files apart, and not one in a folder above them all.
        found = [
            next((at for at in re.finditer(shape, file) if at.end() > shared), None)
            for file in files
        ]
        dates = [at for at in found if at]
        heads = {at.string[: at.start()] for at in dates}
        if len(heads) > 1:  # other partitions may lie above the day's
            heads = {own[:shared] + re.sub("=[^/]*/", "=*/", own[shared:]) for own in heads}
        if len(dates) < len(files) or len(heads) != 1:
            continue
        first = dates[0]
        month, day = ("" if all(len(at[n]) == 2 for at in dates) else "-" for n in (3, 5))
        spelling = f"%Y{first[2]}%{month}m{first[4]}%{day}d"
        field = "{date}" if spelling == "%Y-%m-%d" else f"{{date:{spelling}}}"
        tails = [at.string[at.end() :].partition("/")[0] for at in dates]
        ending = _shared_start([tail[::-1] for tail in tails])[::-1]
        tail = tails[0] if len(set(tails)) == 1 else "*" + re.sub(r"^[^.]*", "", ending)
        if sources[0].part and "/" in field:  # a table's path names each partition outright
            field = re.sub(r"%-?\w", r"{date:\g<0>}", spelling)
        pattern = heads.pop() + field + tail
        with suppress(ValueError, UserError):  # the digits are no date, or the pattern finds none
            days = sorted({date(int(at[1]), int(at[3]), int(at[5])).isoformat() for at in dates})
            given = find_sources([on_day(pattern, day) for day in days], "DATA")
            is_exact = {own.path for own in given} == {own.path for own in sources}
            if len(days) > 1 and is_exact and days_with_files(pattern) == days:
                return DatedPath(pattern, days)
    return None


def _shared_start(texts: list[str]) -> str:
    return os.path.commonprefix(texts)  # noqa: RUF071


def _addressed(source: Source, named: TablePath | None) -> str:
    """A table's rows are asked for by their partitions, wherever its files lie."""
    if not source.part:
        return source.path
    root = source.part.table
    if named:  # its version and its choice of rows stay
        root = (named.metadata or named.root) + (f"@{named.version}" if named.version else "")
        root = "/".join([root, *(own for own in named.inside if re.fullmatch(r".+=[^*]+", own))])
    # Iceberg's day(ts) is no column, and shows in the folders alone.
    folders = re.findall(r"/([^/]+_day)=([^/]+)", source.path.removeprefix(source.part.table))
    values = source.part.constants | dict(folders)
    for name, value in values.items():
        if day := re.match(_DATES[0], value):
            return f"{root}/{name}={day[0]}"
    units = (
        name for unit in ("y", "m", "d") for name in values if _UNITS.get(name.lower()) == unit
    )
    return "/".join([root, *(f"{name}={values[name]}" for name in units)])


def _entries(location: str) -> dict[str, int]:
    """The bytes in each file or folder that lies directly in a folder."""
    sizes: dict[str, int] = {}
    root = location.rstrip("/") + "/"
    for source in [] if table_path(location) else find_sources([location], "DATA"):
        if not source.path.startswith(root):
            return {}
        entry = root + source.path.removeprefix(root).partition("/")[0]
        sizes[entry] = sizes.get(entry, 0) + source.size
    return sizes


def _family(path: str) -> str:
    """What the parts and the partitions of one table have in common."""
    return re.sub(r"=.*|[-0-9a-f]{8,}|\d+", "", path.rstrip("/").rpartition("/")[2])


def _names(path: str) -> list[str]:
    try:
        return column_names(path)
    except UserError:  # it shows again when the table is sampled
        return []


def _by_columns(paths: list[str], label: str | None) -> list[list[str]]:
    families: dict[str, list[str]] = {}
    for path in dict.fromkeys(paths):
        family = path.rstrip("/").rpartition("/")[0] + _family(path)
        families.setdefault(family if len(paths) > _MOST_TABLES else path, []).append(path)
    tables: list[tuple[set[str], list[str]]] = []
    for members in families.values():
        names = set(_names(members[0]))
        least = 1 if "column1" in names else 0.7  # made-up names say only how many there are
        for known, table in tables:
            # A competition's test file has all columns but the label.
            differ_in_label = any(is_label_name(name, label) for name in names ^ known)
            if len(names & known) >= least * len(names | known) and not differ_in_label:
                table += members
                break
        else:
            tables.append((names, members))
    return [table for _, table in tables]
