"""Proposing how side tables join the logs, and which of their columns to take."""

import re
from dataclasses import dataclass, replace

import numpy as np

from ctrflow.onboarding.column import Column, Role
from ctrflow.onboarding.outcomes import as_aftermath, is_total_of_outcomes
from ctrflow.onboarding.roles import guess_role
from ctrflow.onboarding.tables import Table
from ctrflow.transform.texts import Array
from ctrflow.transform.values import canonical_integer

_LEAST_OVERLAP, _LEAST_VALUES = 0.5, 10  # for a key that its name does not give away


@dataclass(frozen=True)
class Join:
    table: Table
    keys: dict[str, str]  # the side table's name for each, by that of the logs
    found: float  # the share of the logs' rows
    roles: dict[str, Role]
    columns: dict[str, Column]  # with a value for each of the logs' rows
    doubt: str | None


def propose_join(table: Table, keys: list[Column], taken: set[str]) -> Join | str:
    """The join, or why there is none. `keys` are the candidates, and `taken` the names in use."""
    if not (pairs := _find_key(table, keys)):
        return "no column of it has one row for each value of a column of the logs"
    names = {ours.name: theirs.name for ours, theirs in pairs}
    if any(ours != theirs for ours, theirs in names.items()) and not table.sample.header_lines:
        ours, theirs = pairs[0]
        if not table.sample.listed_columns:
            return f"its key {theirs.name} needs the name that it has in the logs, {ours.name}"
    rows = _rows([ours for ours, _ in pairs], [theirs for _, theirs in pairs])
    if rows.max() < 0:
        return "none of its keys is in the logs"
    own = {name: column for name, column in table.columns.items() if name not in names.values()}
    roles = {name: _role(column, taken) for name, column in own.items()}
    columns = {
        name: replace(column, texts=np.append(column.texts, "")[rows])
        for name, column in own.items()
        if roles[name].kind != "none"
    }
    found, doubt = float(np.mean(rows >= 0)), None
    if not all(_is_named_alike(ours, theirs, table) for ours, theirs in pairs):
        doubt = "only the values say that this is its key. Check it"
    elif found < _LEAST_OVERLAP:
        doubt = f"its sample has only {found:.0%} of the logs' rows. Check the key"
    return Join(table, names, found, roles, columns, doubt)


def _role(column: Column, taken: set[str]) -> Role:
    if column.name in taken:
        return Role("none", "an earlier table has a column of that name")
    if is_total_of_outcomes(column):
        doubt = "if it was counted before the logs begin, take it. data.past counts without a leak"
        return Role("none", "it sums up outcomes, perhaps those of these very rows", doubt=doubt)
    role = guess_role(column, None)
    if role.kind == "time":
        return Role("none", "it is a time, and only the logs' own is used")
    after = as_aftermath(column, None)
    return after if after and role.kind != "none" else role


def _find_key(table: Table, keys: list[Column]) -> list[tuple[Column, Column]]:
    """Pairs of a column of the logs and one of the table."""
    best, most = [], 0.0
    for theirs in table.columns.values():
        if not _is_unique([theirs]):
            continue
        values = set(_plain(theirs.distinct))
        for ours in keys:
            logged = set(_plain(ours.distinct))
            shared = len(values & logged)
            score = shared / len(values | logged)
            if shared and _is_named_alike(ours, theirs, table):
                score += 1
            elif shared < max(_LEAST_VALUES, 0.9 * len(logged)) or (
                ours.is_whole and score < _LEAST_OVERLAP  # any two numberings overlap
            ):
                continue
            elif set(_stem(ours.words).split()) & set(table.name.split("_")):
                score += 0.5
            if score > most:
                best, most = [(ours, theirs)], score
    shared_names = [(ours, table.columns[ours.name]) for ours in keys if ours.name in table.columns]
    if most <= 1 < len(shared_names) and _is_unique([theirs for _, theirs in shared_names]):
        return shared_names
    # Where the logs share a name with the table, no other column is its key by coincidence.
    return best if most > 1 or not shared_names else []


def _is_named_alike(ours: Column, theirs: Column, table: Table) -> bool:
    """`user_id` is like `userid`, `user`, and the `id` of `users.csv`."""
    wanted = _stem(ours.words)
    if _stem(theirs.words):
        return wanted == _stem(theirs.words)
    return ours.words == theirs.words or wanted in map(_stem, table.name.split("_"))


def _stem(words: str) -> str:
    return re.sub(r"(id|key|s)$", "", words.replace(" ", ""))


def _plain(texts: list[str]) -> list[str]:
    plain = {text: canonical_integer(text) or text for text in set(texts) if text.endswith(".0")}
    return [plain.get(text, text) for text in texts]


def _keys(columns: list[Column]) -> list[tuple[str, ...]]:
    return list(zip(*(_plain(column.texts.tolist()) for column in columns), strict=True))


def _is_unique(columns: list[Column]) -> bool:
    keys = [key for key in _keys(columns) if all(key)]
    return 0 < len(keys) == len(set(keys))


def _rows(ours: list[Column], theirs: list[Column]) -> Array:
    """For each of the logs' rows, the table's row or -1."""
    places = {key: at for at, key in enumerate(_keys(theirs)) if all(key)}
    return np.array([places.get(key, -1) for key in _keys(ours)])
