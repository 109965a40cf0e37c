"""Ranking items for one context, in process."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctrflow.errors import UserError, listed, nearest, quoted
from ctrflow.readers.frames import named_columns
from ctrflow.readers.layout import ReadSpec, folded, match_columns
from ctrflow.readers.structs import with_fields
from ctrflow.serving.repository import Export
from ctrflow.serving.request_columns import read_columns
from ctrflow.serving.session import Session
from ctrflow.transform.bags import Bags
from ctrflow.transform.inputs import as_tensors
from ctrflow.transform.ranking import REPEATS, Ranking, count_items, refuse_too_many, repeats
from ctrflow.transform.request import RequestTransform
from ctrflow.transform.spec import TransformError
from ctrflow.transform.texts import Array

Columns = list[tuple[str, Any]]


class Ranked(NamedTuple):
    places: Array  # in the items, from 0, best first
    scores: Array


class Ranker:
    def __init__(self, export: Export, session: Session, spec: ReadSpec, most_items: int) -> None:
        self._transform, self._session = RequestTransform(export.transform), session
        self._ranking = Ranking.load(export.folder("_transform"))
        strict = spec.options.model_copy(update={"optional_columns": []})  # as in any request
        self._spec, self._most_items = replace(spec, options=strict), most_items
        self._matched = lru_cache(16)(self._match)  # a server sends the same columns each time

    def rank(self, context: Any, items: Any, top: int | None, output: int) -> Ranked:
        if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 0):
            raise UserError(f"top is {quoted(top)}. Give a whole number of 0 or more, or None.")
        once = with_fields(_context_columns(context), self._spec.names)
        try:
            each = with_fields(self._item_columns(items, once), self._spec.names)
            scores = self._score(once, each)[:, output]
        except TransformError as error:
            raise UserError(f"The items cannot be ranked: {error}") from None
        places = np.argsort(-scores, kind="stable")[:top]
        return Ranked(places, scores[places])

    def _item_columns(self, items: Any, once: Columns) -> Columns:
        is_array = (
            isinstance(items, pa.Array | pa.ChunkedArray) or len(getattr(items, "shape", ())) == 1
        )
        if not is_array and not isinstance(items, list | tuple | range):
            return named_columns(items)
        refuse_too_many(len(items), self._most_items)
        if all(isinstance(own, Mapping) for own in items):
            if len(items) and not any(items):
                raise UserError("The items are empty dicts. Give each one its own inputs.")
            return named_columns(list(items))
        given = {folded(name) for name, _ in once}
        if len(lacking := [n for n in self._spec.columns if folded(n) not in given]) != 1:
            raise UserError(
                "The items are bare values, so the context must have every input but theirs. It "
                f"lacks {listed(lacking) or 'none'}. Give the items as a frame, with column names."
            )
        return [(lacking[0], items)]

    def _score(self, once: Columns, items: Columns) -> Array:
        for name in (n for n, own in items if isinstance(own, str) or not isinstance(own, Sized)):
            raise UserError(f"The items' column {name} is a single value. Put it in the context.")
        if not (rows := count_items({}, dict(items), self._most_items)):
            return np.empty((0, len(self._session.outputs)), np.float32)
        spec, places = self._matched(*(tuple(name for name, _ in own) for own in (once, items)))
        context, listed_items = (
            read_columns({name: columns[at][1] for name, at in own.items()}, spec, origin)
            for columns, own, origin in zip(
                (once, items), places, ("The context", "The items"), strict=True
            )
        )
        request, ranking = context | listed_items, self._ranking
        if not ranking or not listed_items.keys().isdisjoint(ranking.context):
            return self._session.score(self._transform.encode_items(request, rows))
        inputs = self._transform.encode_items(request, rows, ranking.shared)
        return self._session.run(as_tensors(inputs, Bags.packed) | {REPEATS: repeats(rows)})

    def _match(
        self, context: tuple[str, ...], items: tuple[str, ...]
    ) -> tuple[ReadSpec, list[dict[str, int]]]:
        """Each input's place among the context's columns, or among the items'."""
        spec = self._spec.with_those_of([*context, *items], self._transform.spec.joined)
        in_context, in_items = (_inputs_among(names, spec) for names in (context, items))
        for name in (name for name in in_context if name in in_items):
            raise UserError(f"Column {name} is in the context and in the items. Keep it in one.")
        if not in_items:
            raise UserError(
                f"The items have none of the model's inputs, so all would score alike. Their "
                f"columns are {listed(items)}.{nearest(items[0], spec.columns)}"
            )
        places, _ = match_columns([*context, *items], spec, "The request")
        return spec, [
            {name: at for name, at in places.items() if at < len(context)},
            {name: at - len(context) for name, at in places.items() if at >= len(context)},
        ]


def _inputs_among(names: tuple[str, ...], spec: ReadSpec) -> list[str]:
    respelled = {folded(name) for name in names if name not in spec.columns}
    return [name for name in spec.columns if name in names or folded(name) in respelled]


def _context_columns(context: Any) -> Columns:
    if hasattr(context, "columns") and len(context) == 1:
        return named_columns(context)
    if hasattr(context, "columns") or not hasattr(context, "items"):
        raise UserError(
            "The context must be a dict with one value a column, or a frame of one row."
        )
    return [(str(name), [value]) for name, value in context.items()]
