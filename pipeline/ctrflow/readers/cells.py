"""From the cells of any format to clean columns: the one place that decides what a value means."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow.arrays import from_values, map_in_python, spread, to_numpy, whole, with_dictionary
from ctrflow.config.outcomes import MAIN, Label, TaskConfig
from ctrflow.errors import listed, quoted
from ctrflow.readers import typed_values
from ctrflow.readers.canonical import canonical_values
from ctrflow.readers.layout import MAX_LINE_BYTES, ReadSpec
from ctrflow.readers.streams import decode_cell
from ctrflow.readers.times import parse_times, with_typed_meaning
from ctrflow.readers.typed_values import Raw
from ctrflow.readers.vectors import Floats, holds_numbers
from ctrflow.schema.features import POSITION, WEIGHT, task_column
from ctrflow.schema.positions import slots_of
from ctrflow.transform.canonical import canonical_text, dense_text
from ctrflow.transform.kinds.sequence import SHORTENED, SHORTENED_PATTERN
from ctrflow.transform.kinds.vector import partly_finite
from ctrflow.transform.spec import LONGEST_TEXT_BYTES
from ctrflow.transform.texts import Array
from ctrflow.transform.times import Time
from ctrflow.transform.values import (
    INTEGER_PATTERN,
    NUMBER_PATTERN,
    PADDING,
    canonical_integer,
    currency_of,
    number_text,
    numbers_among,
)

TARGET = "__target__"
SECONDS = "__seconds__"

CLICK_SPELLINGS = {"1": 1.0, "true": 1.0, "yes": 1.0, "0": 0.0, "-1": 0.0, "false": 0.0, "no": 0.0}
CLICK_SPELLINGS |= {"t": 1.0, "f": 0.0}  # PostgreSQL's and Redshift's
_NOT_FINITE = r"(?i)^[-+]?(nan|inf|infinity)$"
_MARKED = r"^[-+0-9.,\p{Sc}]+$"
_MAX_SPELLINGS = 10
_EXPLAINED_TIMES = 100  # of a block, since a reason takes long to find


@dataclass
class Cells:
    """Converted columns, with what was wrong in each bad row."""

    columns: dict[str, pa.Array] = field(default_factory=dict)
    problems: dict[int, str] = field(default_factory=dict)
    non_clicks: set[tuple[str, str]] = field(default_factory=set)  # unnamed spellings, by task
    warnings: set[str] = field(default_factory=set)
    currencies: set[tuple[str, str]] = field(default_factory=set)  # their signs, by column

    def good_rows(self) -> pa.RecordBatch:
        batch = pa.record_batch(self.columns)
        if not self.problems:
            return batch
        good = np.ones(len(batch), bool)
        good[list(self.problems)] = False
        return batch.filter(good)


def convert(
    raw: dict[str, Raw], spec: ReadSpec, decimal: str = ".", *, as_encoded: bool = False
) -> Cells:
    """`as_encoded` keeps dictionary arrays, which then have no null index and no unused value."""
    if not as_encoded:
        raw = {
            name: own.cast(own.type.value_type) if pa.types.is_dictionary(own.type) else own
            for name, own in raw.items()
        }
    return _Converter(spec, decimal).convert(raw)


class _Converter:
    def __init__(self, spec: ReadSpec, decimal: str) -> None:
        self.spec, self.decimal, self.cells = spec, decimal, Cells()
        self.section, self.separators = spec.section, spec.lists
        self._markers = numbers_among(spec.options.missing)

    def convert(self, raw: dict[str, Raw]) -> Cells:
        spec, columns = self.spec, self.cells.columns
        if spec.label:
            self._label(spec.label, raw[spec.label.column])
        if spec.weight:
            weights = self._numbers(spec.weight, raw[spec.weight])
            unusable = ~((weights >= 0) & (weights < np.finfo(np.float32).max))
            self._reject(unusable, spec.weight, raw[spec.weight], "is not a weight of 0 or more")
            columns[spec.weight] = pa.array(weights)
            columns[WEIGHT] = pa.array(_single(weights))
        for name, kind in spec.columns.items():
            if kind == "number":
                columns[name] = pa.array(self._dense(name, raw[name]))
            elif kind == "vector":
                columns[name] = self._vectors(name, raw[name])
            else:
                is_time = spec.time and name == spec.time.column
                text = self._text(name, raw[name], as_category=not is_time)
                if name in spec.lengths or (name in spec.canonical and name in spec.separators):
                    is_short = pc.match_substring_regex(text.dictionary, SHORTENED_PATTERN)
                    self._reject_values(to_numpy(is_short), name, text, SHORTENED)
                if name in spec.canonical:
                    text = self._canonical(name, text)
                columns[name] = self._integers(name, text) if kind == "integer" else text
        for name, task in spec.tasks.items():
            self._task(name, task, raw[task.column])
        if spec.position:
            self._position(spec.position, raw[spec.position])
        if spec.time:
            self._time(spec.time, raw[spec.time.column].type)
        return self.cells

    def _text(self, name: str, raw: Raw, *, as_category: bool = True) -> pa.DictionaryArray:
        if typed_values.is_list(raw.type):
            raw = self._joined(name, whole(raw))
        if pa.types.is_null(raw.type):
            raw = raw.cast(pa.string())
        is_encoded = pa.types.is_dictionary(raw.type)
        column = whole(raw if is_encoded else raw.dictionary_encode(null_encoding="encode"))
        if as_category:
            lost = typed_values.lost_digits(column.dictionary)
            why = "is a float too large to be an exact id (store ids as text or integers)"
            self._reject_values(lost, name, column, why)
        values = pc.ascii_trim(self._decoded(name, column).fill_null(""), PADDING)
        values = self._without_unfit(name, column, values)
        if markers := self.spec.options.missing:
            values = pc.if_else(pc.is_in(values, pa.array(markers)), "", values)
        return with_dictionary(column, values)

    def _canonical(self, name: str, column: pa.DictionaryArray) -> pa.DictionaryArray:
        separator, is_sequence = self.spec.separators.get(name), name in self.spec.lengths
        values = canonical_values(column.dictionary, separator, is_sequence=is_sequence)
        if markers := list(map(canonical_text, self.spec.options.missing)):
            values = pc.if_else(pc.is_in(values, pa.array(markers)), "", values)
        return with_dictionary(column, values)

    def _decoded(self, name: str, column: pa.DictionaryArray) -> pa.Array:
        written = column.dictionary
        if written.type in (pa.string(), pa.large_string()):  # Parquet's reader does not check it
            written = written.cast(pa.binary())
        with suppress(pa.ArrowInvalid):
            return typed_values.as_text(written)
        between = self.separators.get(name, "").encode()

        def decoded(cell: bytes) -> str:
            return between.decode().join(
                map(decode_cell, cell.split(between) if between else [cell])
            )

        values = map_in_python(written.fill_null(b""), decoded, pa.string())
        if self.spec.options.encoding:
            changed = pc.not_equal(values.cast(pa.binary()), written).fill_null(False)
            why = f"is not UTF-8 (check {self.section}.encoding)"
            shown = map_in_python(written.fill_null(b""), _escaped, pa.string())
            self._reject_values(to_numpy(changed), name, with_dictionary(column, shown), why)
        else:
            self.cells.warnings.add(
                "text that is not UTF-8 was read as Windows-1252 (Latin-1). If it is something "
                f"else, set {self.section}.encoding."
            )
        return values

    def _without_unfit(self, name: str, column: pa.DictionaryArray, values: pa.Array) -> pa.Array:
        """Rejects oversized or unstorable values, and blanks them so later passes skip them."""
        suspect = pc.starts_with(values, typed_values.UNFIT)
        if name in self.spec.limited and self.spec.columns.get(name) != "vector":
            suspect = pc.or_(suspect, pc.greater(pc.binary_length(values), LONGEST_TEXT_BYTES))
        if not suspect.true_count:
            return values
        problems = {
            at: problem
            for at in np.flatnonzero(to_numpy(suspect)).tolist()
            if (problem := self._unfit(name, values[at].as_py()))
        }
        is_unfit = np.isin(np.arange(len(values)), list(problems))
        indices = to_numpy(column.indices)
        for row in np.flatnonzero(is_unfit[indices]).tolist():
            self.cells.problems.setdefault(row, problems[indices[row]])
        return pc.if_else(is_unfit, "", values)

    def _unfit(self, name: str, text: str) -> str | None:
        if text.startswith(typed_values.UNFIT):
            return text.removeprefix(typed_values.UNFIT)
        cell, separator = text.encode(), self.separators.get(name)
        what, limit = "a value", LONGEST_TEXT_BYTES
        if separator and len(cell) > MAX_LINE_BYTES:
            what, limit = "a list", MAX_LINE_BYTES
        elif separator:
            what, cell = "an item", max(map(bytes.strip, cell.split(separator.encode())), key=len)
        if len(cell) <= limit:
            return None
        return (
            f"column {name} holds {what} of {len(cell):,} bytes, {quoted(cell.decode(), 20)}, and "
            f"the limit is {limit:,} (shorten it, or leave the column out)"
        )

    def _joined(self, name: str, lists: pa.Array) -> pa.Array:
        """Lists as delimited text, which is how a request brings them."""
        separator = self.separators.get(name)
        if separator is None:
            why = "is a list (name the column under data.multi_valued, sequences or vectors)"
            self._reject(np.ones(len(lists), bool), name, lists, why)
            return pa.nulls(len(lists), pa.string())
        items = typed_values.as_text(lists.flatten()).fill_null("")
        lengths = to_numpy(pc.list_value_length(lists).fill_null(0))
        clashing = np.zeros(len(lists), bool)
        owners = np.repeat(np.arange(len(lists)), lengths)
        clashing[owners[to_numpy(pc.match_substring(items, separator))]] = True
        why = f"has an item with {quoted(separator)} in it (pick another separator)"
        self._reject(clashing, name, lists, why)
        offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
        return pc.binary_join(pa.ListArray.from_arrays(offsets, items), separator)

    def _integers(self, name: str, column: pa.DictionaryArray) -> pa.DictionaryArray:
        values = canonical_values(column.dictionary)
        valid = pc.or_(pc.match_substring_regex(values, INTEGER_PATTERN), pc.equal(values, ""))
        why = f"is not an integer (if it means missing, list it in {self.section}.missing)"
        self._reject_values(~to_numpy(valid), name, column, why)
        values = pc.replace_substring_regex(values, INTEGER_PATTERN, r"\1\2")
        return with_dictionary(column, pc.if_else(pc.equal(values, "-0"), "0", values))

    def _numbers(self, name: str, raw: Raw) -> Array:
        """Float64, with NaN for a missing value."""
        kind = raw.type
        if _has_encoded_numbers(raw):
            return spread(to_numpy(raw.dictionary), raw)
        if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return to_numpy(raw.cast(pa.float64(), safe=False))
        column = self._text(name, raw, as_category=False)
        values = self._with_decimal_point(column.dictionary)
        valid = pc.match_substring_regex(values, f"{NUMBER_PATTERN}|{_NOT_FINITE}")
        invalid = ~to_numpy(valid) & to_numpy(pc.not_equal(column.dictionary, ""))
        numbers = to_numpy(pc.if_else(valid, values, None).cast(pa.float64()))
        if not invalid.any():
            return spread(numbers, column)
        numbers = numbers.copy()
        numbers[invalid] = self._unusual_numbers(name, column, invalid)
        invalid &= np.isnan(numbers)
        has_digits = to_numpy(pc.match_substring_regex(column.dictionary, "[0-9]"))
        has_marks = to_numpy(pc.match_substring_regex(column.dictionary, _MARKED))
        for chosen, hint in (
            (has_digits & has_marks, f" (check {self.section}.decimal)"),
            (~has_digits, f" (if it means missing, list it in {self.section}.missing)"),
            (invalid, ""),
        ):
            self._reject_values(invalid & chosen, name, column, f"is not a number{hint}")
        return spread(numbers, column)

    def _unusual_numbers(self, name: str, column: pa.DictionaryArray, chosen: Array) -> list[float]:
        """Money, booleans and durations, among the chosen values. NaN for the rest."""
        texts = column.dictionary.filter(chosen).to_pylist()
        signs = list(map(currency_of, texts))
        self.cells.currencies |= {(name, sign) for sign in signs if sign}
        first, is_other = next(filter(None, signs), None), chosen.copy()
        is_other[chosen] = [sign not in (None, first) for sign in signs]
        why = f"is not in {first}, as other rows are (convert the column to one currency)"
        self._reject_values(is_other, name, column, why)
        mark = self.spec.options.decimal or ("," if self.decimal == "," else None)
        # A plain number is among them only if it has the wrong decimal mark.
        read = dense_text if name in self.spec.canonical else number_text
        plain = (None if re.match(NUMBER_PATTERN, own) else read(own, mark) for own in texts)
        return [float(own or "nan") for own in plain]

    def _with_decimal_point(self, values: pa.Array) -> pa.Array:
        other = "," if self.decimal == "." else "."
        if self.spec.options.decimal:
            groups = f"[{other}' \u00a0\u202f]"
            grouped = f"^[-+]?[1-9][0-9]{{0,2}}({groups}[0-9]{{3}})+([{self.decimal}][0-9]*)?$"
            ungrouped = pc.replace_substring_regex(values, groups, "")
            values = pc.if_else(pc.match_substring_regex(values, grouped), ungrouped, values)
        if self.decimal == ".":
            return values
        return pc.replace_substring(pc.replace_substring(values, ".", "?"), ",", ".")

    def _dense(self, name: str, raw: Raw) -> Array:
        if _has_encoded_numbers(raw):
            return spread(self._dense(name, raw.dictionary), raw)
        values = _single(self._numbers(name, raw))
        for marker in self._markers:
            values[values == np.float32(marker)] = np.nan
        values[~np.isfinite(values)] = np.nan
        return values

    def _vectors(self, name: str, raw: Raw) -> pa.Array:
        if typed_values.is_list(raw.type) and holds_numbers(raw.type):
            floats = Floats.of_lists(whole(raw))
        else:
            floats = Floats.of_texts(self._text(name, raw))
        self._reject(floats.is_unreadable, name, raw, "is not a list of numbers")
        if (length := self.spec.lengths.get(name)) is None:
            return floats.as_lists()
        for row in np.flatnonzero((floats.lengths != length) & (floats.lengths > 0)).tolist():
            problem = f"column {name} holds {floats.lengths[row]:,} number(s), and not {length:,}"
            self.cells.problems.setdefault(row, problem)
        matrix = floats.as_matrix(length)
        self._reject(partly_finite(matrix), name, raw, "has a missing or an infinite number")
        return from_values(matrix)

    def _position(self, name: str, raw: Raw) -> None:
        numbers = self._numbers(name, raw)
        numbers = np.where(np.isin(numbers, self._markers), np.nan, numbers)
        is_whole = (numbers >= 0) & (numbers == np.floor(numbers)) & np.isfinite(numbers)
        why = "is not a whole number of 0 or more (if it means missing, list it in data.missing)"
        self._reject(~is_whole & ~np.isnan(numbers), name, raw, why)
        self.cells.columns[POSITION] = pa.array(slots_of(numbers))

    def _label(self, label: Label, raw: Raw) -> None:
        shown, target = self._outcome(MAIN, label, raw)
        self._reject(np.isnan(target), label.column, raw, "is not a label")
        self.cells.columns |= {label.column: shown, TARGET: pa.array(target)}

    def _task(self, name: str, task: TaskConfig, raw: Raw) -> None:
        _, target = self._outcome(name, task, raw)
        if task.given:
            columns, is_of_a_task = self.cells.columns, task.given in self.spec.tasks
            cannot = to_numpy(columns[task_column(task.given) if is_of_a_task else TARGET]) == 0
            why = f"cannot be where {task.given} is not (see data.tasks.{name}.given)"
            self._reject(cannot & (np.abs(target) > 0), task.column, raw, why)
            target = np.where(cannot, np.float32(0), target)
        self.cells.columns[task_column(name)] = pa.array(target)

    def _outcome(self, task: str, label: Label, raw: Raw) -> tuple[pa.Array, Array]:
        """The column as it is kept, and its float32 targets, which are NaN where it is empty."""
        name, key = label.column, "data.label" if task == MAIN else f"data.tasks.{task}"
        if label.is_number:
            numbers = self._numbers(name, raw)
            if task != MAIN:
                numbers = np.where(np.isin(numbers, self._markers), np.nan, numbers)
            self._reject(np.isinf(_single(numbers)), name, raw, "is not a label")
            target = numbers if label.above is None else numbers > label.above
            return pa.array(numbers), _single(np.where(np.isnan(numbers), np.nan, target))
        column = self._canonical(name, self._text(name, raw))
        texts = column.dictionary.to_pylist()
        clicks = np.array([self._click(task, label, text) for text in texts], np.float32)
        why = (
            f"is not one of {listed(label.positive + label.negative)} (see {key})"
            if label.positive
            else f"is not 0, 1, -1, true or false (for other labels, set {key}.above, "
            f"{key}.positive or {key}.task)"
        )
        is_given = np.array(
            [task == MAIN or text.lower() not in ("", "nan") for text in texts], bool
        )
        self._reject_values(np.isnan(clicks) & is_given, name, column, why)
        target = spread(clicks, column)
        return column if label.positive else pa.array((target > 0).astype(np.int8)), target

    def _click(self, task: str, label: Label, text: str) -> float:
        if not label.positive:
            text = canonical_integer(text.replace(self.decimal, ".")) or text.casefold()
            if text in ("0", "-1"):
                self.cells.non_clicks.add((task, text))
            return CLICK_SPELLINGS.get(text, np.nan)
        for target, named in ((1.0, label.positive), (0.0, label.negative)):
            if text in map(canonical_text, named):
                return target
        if label.negative or not text:
            return np.nan
        if sum(own == task for own, _ in self.cells.non_clicks) < _MAX_SPELLINGS:
            self.cells.non_clicks.add((task, text))
        return 0.0

    def _time(self, time: Time, kind: pa.DataType) -> None:
        name, column = time.column, self.cells.columns[time.column]
        texts = with_typed_meaning(column.dictionary, kind, time)
        self.cells.columns[name] = column = with_dictionary(column, texts)
        seconds = parse_times(texts, time)
        bad = np.isnan(seconds) & (self.spec.needs_time | to_numpy(pc.not_equal(texts, "")))
        for row in np.flatnonzero(spread(bad, column))[:_EXPLAINED_TIMES] if bad.any() else ():
            if text := column[row].as_py():
                problem = f"column {name} holds {quoted(text)}, which {time.problem(text)}"
                self.cells.problems.setdefault(int(row), problem)
        self._reject_values(bad, name, column, time.problem(""))
        self.cells.columns[SECONDS] = pa.array(spread(seconds, column))

    def _reject_values(self, bad: Array, name: str, column: pa.DictionaryArray, why: str) -> None:
        if bad.any():
            self._reject(spread(bad, column), name, column, why)

    def _reject(self, bad: Array, name: str, column: Raw, why: str) -> None:
        rows = np.flatnonzero(bad)
        for row, value in zip(rows.tolist(), column.take(rows).to_pylist(), strict=True):
            text = decode_cell(value) if isinstance(value, bytes) else value
            problem = "is empty" if text in (None, "") else f"holds {quoted(text)}, which {why}"
            self.cells.problems.setdefault(row, f"column {name} {problem}")


def _escaped(cell: bytes) -> str:
    return cell.decode(errors="backslashreplace")


def _has_encoded_numbers(raw: Raw) -> bool:
    return bool(pa.types.is_dictionary(raw.type) and raw.type.value_type == pa.float64())


def _single(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)
