"""The logs or a side table: its paths, its sampled columns, and the settings that read it."""

import re
from dataclasses import dataclass, replace

from ctrflow.config.daily import on_day
from ctrflow.onboarding.column import Column
from ctrflow.onboarding.config_text import Noted
from ctrflow.onboarding.folders import DatedPath, dated_path
from ctrflow.onboarding.sampling import FileSample, take_sample

_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = r"[-+]?\d+([{0}]\d+)?|[-+]?\d\d?\d?((?![{0}])[.,'\s]\d\d\d)+[{0}]\d+"


@dataclass(frozen=True)
class Table:
    name: str
    paths: list[str]
    dated: DatedPath | None
    sample: FileSample
    columns: dict[str, Column]

    @classmethod
    def read(cls, paths: list[str], *, is_side: bool = False) -> "Table":
        """A dated side table has each key once a day, so its newest day stands for it."""
        dated = dated_path(paths)
        name = "_".join(re.findall(r"[a-z0-9]+", paths[0].rstrip("/").rpartition("/")[2].lower()))
        newest = [on_day(dated.pattern, dated.days[-1])] if dated and is_side else paths
        sample = take_sample(newest, f"{name.partition('_')[0]}_" if is_side else "column")
        return cls(name, paths, dated, sample, _columns(sample))

    @property
    def shown(self) -> str:
        return (self.dated.pattern if self.dated else self.paths[0]).removeprefix(
            self.paths[0].rstrip("/").rpartition("/")[0] + "/"
        )

    def file_settings(self, names: list[str]) -> dict[str, Noted]:
        """Those that detection would not settle. Some are empty."""
        columns, sample = [self.columns[name] for name in names], self.sample
        return {
            "columns": Noted(sample.listed_columns, "the file has no header: rename these at will"),
            "escape": Noted(sample.escape, "a quote inside a cell follows a backslash"),
            "optional_columns": Noted(
                [name for name in sample.optional_columns if name in names], "some files lack them"
            ),
            "decimal": Noted(_decimal_mark(columns), "check this: the mark could group thousands"),
            "missing": Noted(
                sorted({marker for column in columns for marker in column.markers}),
                "besides empty cells",
            ),
        }


def _columns(sample: FileSample) -> dict[str, Column]:
    """A file has one decimal mark: the one under which more of its columns are numbers."""
    points = {
        name: Column(name, texts, is_list=name in sample.lists)
        for name, texts in sample.columns.items()
    }
    fractions = {
        mark: sum(
            any(mark in text and not _TWO_WAYS.fullmatch(text) for text in column.distinct)
            and all(re.fullmatch(_NUMBER.format(mark), text) for text in column.distinct)
            for column in points.values()
            if not column.is_named(r"tags?|\w*ids|list|genres?|categories")
        )
        for mark in ".,"
    }
    if fractions[","] <= fractions["."]:
        return points
    return {name: replace(column, decimal=",") for name, column in points.items()}


def _decimal_mark(used: list[Column]) -> str | None:
    numeric = [column for column in used if column.numbers is not None]
    for column in (column for column in numeric if column.grouped):
        return column.decimal
    marked = [t for column in numeric for t in column.texts[:900].tolist() if column.decimal in t]
    if any(not _TWO_WAYS.fullmatch(text) for text in marked):
        return None
    if marked:
        return "."  # with a comma, groups of three are likelier thousands than decimals
    return "," if any(column.decimal == "," for column in used) else None
