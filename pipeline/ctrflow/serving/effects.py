"""A column's effect on a row: its score, less its mean score with typical values of the column."""

import numpy as np
import pyarrow as pa

from ctrflow.serving.predictor import Predictor
from ctrflow.serving.rescoring import Rescorer
from ctrflow.serving.typical_values import read_typical_values
from ctrflow.transform.texts import Array


class Explainer:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._typical = predictor, read_typical_values(predictor)
        self._shares = {name: _shares(self._typical[name]) for name in predictor.info.inputs}
        self.names = [f"effect_{name}" for name in self._shares]

    def effects(self, rows: pa.RecordBatch) -> list[Array]:
        """On the main score, in the order of `names`."""
        rescorer, main = Rescorer(self._predictor, rows), next(iter(self._predictor.outputs))
        scores, effects = rescorer.scores()[main].astype(np.float64), []
        for name, shares in self._shares.items():
            effect = np.zeros(len(rows))
            for at, share in shares.items():
                replaced = rescorer.scores_with(name, self._typical, np.full(len(rows), at))
                effect += share * (scores - replaced[main])
            effects.append(effect.astype(np.float32))
        return effects


def _shares(column: pa.Array) -> dict[int, float]:
    """Of each distinct value, by its first place, so that it is scored once."""
    texts = [repr(value) for value in column.to_pylist()]
    return {texts.index(text): texts.count(text) / len(texts) for text in texts}
