"""The model's tensors for the requests that Triton has put in one batch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from .bags import Bags
from .inputs import as_tensors, take
from .ranking import REPEATS, Ranking, count_items, repeats
from .request import RequestTransform
from .spec import TransformError
from .texts import Array

Tensors = dict[str, Array]


class BatchTransform:
    def __init__(self, folder: Path) -> None:
        """`folder` is a version of the model `NAME_transform`."""
        self._transform = RequestTransform(folder / "transform")
        self._ranking = Ranking.load(folder)
        self._widths = self._transform.spec.vector_lengths

    def __call__(self, requests: Sequence[Tensors]) -> list[Tensors | ValueError]:
        """Those with the same inputs are encoded as one. A bad request fails alone."""
        groups: dict[object, list[int]] = {}
        for at, request in enumerate(requests):
            group = at if self._is_ranking(request) else frozenset(request)
            groups.setdefault(group, []).append(at)
        answers: dict[int, Tensors | ValueError] = {}
        for places in groups.values():
            answers.update(zip(places, self._answer([requests[at] for at in places]), strict=True))
        return [answers[at] for at in range(len(requests))]

    def _is_ranking(self, request: Tensors) -> bool:
        """Its items lie along the second dimension. With one item, it is an ordinary row."""
        return bool(self._ranking) and any(
            values.shape[1] != self._widths.get(name, 1) for name, values in request.items()
        )

    def _answer(self, requests: list[Tensors]) -> Sequence[Tensors | ValueError]:
        try:
            if self._ranking and self._is_ranking(requests[0]):
                return [self._of_items(requests[0], self._ranking)]
            return self._of_rows(requests)
        except ValueError as error:
            if len(requests) == 1:
                return [error]
        return [self._answer([request])[0] for request in requests]

    def _of_rows(self, requests: list[Tensors]) -> list[Tensors]:
        whole = requests[0]
        if len(requests) > 1:
            whole = {name: np.concatenate([own[name] for own in requests]) for name in whole}
        inputs = self._transform.encode(whole)
        ends = list(accumulate((len(next(iter(own.values()))) for own in requests), initial=0))
        if self._ranking:
            inputs[REPEATS] = np.zeros((ends[-1], 1), np.int64)
        spans = [slice(*own) for own in pairwise(ends)]
        if all(own.is_cheap_to_pad for own in inputs.values() if isinstance(own, Bags)):
            tensors = as_tensors(inputs, Bags.padded)  # with one shape, the model batches them too
            return [{name: own[span] for name, own in tensors.items()} for span in spans]
        return [as_tensors(take(inputs, span), Bags.packed) for span in spans]

    def _of_items(self, request: Tensors, ranking: Ranking) -> Tensors:
        columns = {name: self._by_item(name, values) for name, values in request.items()}
        context = {name: columns.pop(name) for name in ranking.context if name in columns}
        if not (rows := count_items(context, columns, ranking.most_items)):
            return self._of_nothing(context, columns)
        inputs = self._transform.encode_items(context | columns, rows, ranking.shared)
        return as_tensors(inputs, Bags.packed) | {REPEATS: repeats(rows)}

    def _by_item(self, name: str, values: Array) -> Array:
        if values.size % (width := self._widths.get(name, 1)):
            raise TransformError(
                f"column {name} takes {width} numbers an item, end to end, and has {values.size:,}."
            )
        return values.reshape(-1, width)

    def _of_nothing(self, context: Tensors, items: Tensors) -> Tensors:
        """The model needs a row, so it gets one of missing items, whose score is dropped."""
        spec, blank = self._transform.spec, dict[str, Array]()
        identities = {own.name for own in spec.tables if own.kind == "identity"}
        needs_id = {own.name for own in spec.sparse if own.table in identities}
        for name, own in items.items():
            text = b"0" if name in needs_id else b""
            blank[name] = np.full(
                (1, own.shape[1]), text if own.dtype == object else np.nan, own.dtype
            )
        return self._of_rows([context | blank])[0]
