"""Scoring rows again with one raw column replaced, and with it all that derives from it."""

import pyarrow as pa

from ctrflow.etl.bulk import BulkColumns, Columns, columns_of
from ctrflow.readers.cells import SECONDS
from ctrflow.serving.predictor import Predictor
from ctrflow.transform.features import FeatureSpec, Values
from ctrflow.transform.texts import Array


class Rescorer:
    """For one block of rows. Only the features behind the replaced column are encoded again."""

    def __init__(self, predictor: Predictor, rows: pa.RecordBatch) -> None:
        self._predictor, self._rows, self._spec = predictor, rows, predictor.transform.spec
        self._values = self._encoded(columns_of(rows), self._spec.features)

    def scores(self) -> dict[str, Array]:
        """Of the rows as they are, by the keys of the predictor's `outputs`."""
        return self._predictor.score_values(self._values, len(self._rows))

    def scores_with(self, column: str, donors: pa.RecordBatch, picks: Array) -> dict[str, Array]:
        """Row i takes the column's value from row `picks[i]` of `donors`.

        To permute a column, pass the rows themselves and a permutation.
        """
        spec, columns = self._spec, columns_of(self._rows)
        for name in spec.joined:
            if column in spec.columns_of(name):  # what the rows bring belongs to the old key
                columns.pop(name, None)
        is_time = spec.time and spec.time.column == column
        for name in (column, SECONDS) if is_time else (column,):
            columns[name] = donors[name].take(picks)
        changed = self._encoded(columns, [own for own in spec.features if column in own.columns])
        return self._predictor.score_values(self._values | changed, len(self._rows))

    def _encoded(self, columns: Columns, features: list[FeatureSpec]) -> dict[str, Values]:
        transform = self._predictor.transform
        columns = transform.derive(pa.record_batch(columns))
        if not {own.name for own in features}.isdisjoint(self._spec.past_features):
            columns |= transform.look_back(columns)
        raw = BulkColumns(transform, columns)
        return {own.name: own.encode(raw) for own in features}
