"""Warnings of data that was read as the config says, but is probably not what was meant."""

import re
from collections.abc import Iterator, Mapping

from ctrflow.config import DataConfig, EtlConfig
from ctrflow.dataset.encoded import LabelStats
from ctrflow.errors import listed, quoted
from ctrflow.etl.profile import ALARMING_RISE, SPELLING_MATTERS, ColumnStats
from ctrflow.etl.vocabularies import FittedTable
from ctrflow.schema.tasks.skewed import LEAST_SKEWNESS
from ctrflow.transform.values import NUMBER_PATTERN

_NEARLY_ALL = 0.999
_INTEGER_HINT = "If they are integers, list the column under data.integer."


def of_values(etl: EtlConfig, fitted: FittedTable) -> Iterator[str]:
    """From a table's most frequent values."""
    name, sample = fitted.table.name, fitted.sample

    def example(pattern: str) -> str | None:
        return next((value for value in sample if re.search(pattern, value)), None)

    if found := next((v for v in sample if re.search(r"\.\d0$", v) and v[:-1] in sample), None):
        yield (
            f"column {name} holds {quoted(found)} and {quoted(found[:-1])}, which differ, as "
            "versions do. If they are one number, write it alike in all files."
        )
    if (found := example(r"^(NaN|nan)$")) and example(NUMBER_PATTERN):
        yield (
            f"column {name} holds {quoted(found)} among numbers, and it is a category. If it "
            "means missing, list it in data.missing."
        )
    if found := example(r"^\[(?!.*\)$)(\]$|['\"\d]|[^\]]*,)"):
        yield (
            f"column {name} holds values like {quoted(found)}, and brackets are read as text. "
            "Name lists in data.multi_valued, and write them as a|b or with their words in quotes."
        )
    if found := example(r"^\s|\s$"):
        yield (
            f"column {name} holds values like {found!a}, whose no-break or wide spaces are part of "
            "the category. Remove them from the file."
        )
    if found := example(r'\\"'):
        yield (
            f"column {name} holds values like {found!r}, and a backslash escapes nothing. If it "
            "should, set data.escape: backslash."
        )
    if not sample and fitted.distinct:
        yield (
            f"no value of column {name} occurs {etl.categorical_options(name).min_count} "
            "times in training, so it tells the model nothing. Drop it, or lower etl.min_count."
        )


def of_tasks(data: DataConfig, trained: Mapping[str, LabelStats]) -> Iterator[str]:
    for name, task in data.tasks.items():
        stats, check = trained[name], f"Check column {task.column}."
        if not stats.share:
            yield f"no training row has a value for task {name}. {check}"
        elif stats.is_constant:
            yield f"task {name} is {stats.mean:g} in every training row. {check}"
        elif stats.has_negatives and stats.skewness >= LEAST_SKEWNESS:
            yield (
                f"task {name} is skewed but has negative values, so it trains with squared error "
                "and can score below 0. If they mean unknown, list them in data.missing."
            )


def of_rates(data: DataConfig, etl: EtlConfig, stats: Mapping[str, ColumnStats]) -> Iterator[str]:
    missing, unknown = stats["train"].missing_rates(), stats["train"].unknown_rates()
    explained: set[str] = set()
    for at, join in enumerate(data.joins):
        least = min((missing[name] for name in join.take if name in missing), default=0.0)
        if least - max(missing.get(key, 0.0) for key in join.keys) > ALARMING_RISE:
            explained.update(join.take)
            yield (
                f"data.joins.{at} finds nothing for {least:.0%} of the training rows. Check that "
                f"both sides spell {listed(join.keys)} alike. {SPELLING_MATTERS} {_INTEGER_HINT}"
            )
    if empty := [n for n, rate in missing.items() if rate > _NEARLY_ALL and n not in explained]:
        yield f"all or nearly all training rows lack a value in {listed(empty)}. Check the files."
    for name, own in data.sequences.items():
        if (
            own.length > 1
            and stats["train"].values[name] == stats["train"].rows
            and name not in empty
        ):
            yield (
                f"no list in column {name} has more than one item. Check "
                f"data.sequences.{name}.separator, which is {quoted(own.separator)}."
            )
    for name, rate in unknown.items():
        if rate > 0.5 and etl.categorical_options(etl.table_of(name)).vocabulary_from:
            yield (
                f"{rate:.0%} of column {name} is unknown to its imported vocabulary. Check that "
                "the workflow saw the values as these files spell them."
            )
    # Less than a week of rows lacks some weekdays, which is no fault of the files.
    unknown |= dict.fromkeys(data.time.derived if data.time else (), 1.0)
    for split in ("valid", "test"):
        if getattr(data, split) and split in stats:  # other files may be saved otherwise
            yield from stats[split].surprises(missing, unknown, "training", f" in data.{split}")
