"""Scoring held-out rows during training, which the ranks share as they share a step."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ctrflow.dataset.encoded import Split
from ctrflow.dataset.loader import in_order
from ctrflow.dataset.ranks import Ranks
from ctrflow.errors import StageError
from ctrflow.evaluation.ranking import Scored
from ctrflow.evaluation.scoring import Scorer
from ctrflow.transform.texts import Array

_BATCH_ROWS, _BATCHES_PER_BLOCK = 4096, 16


def scored_by_ranks(scorer: Scorer, split: Split, task: str, ranks: Ranks) -> Iterator[Scored]:
    """Every rank gets all rows' labels, scores and weights, though not in the split's order."""

    def columns() -> Iterator[Array]:
        for batch in in_order(split, _BATCH_ROWS, ranks):
            own = Scored.of(batch.labels[task], scorer(batch), batch.weights)
            yield np.stack([own.labels, own.scores, own.weights], 1)[: batch.real_rows]

    batches = columns()
    while block := list(islice(batches, _BATCHES_PER_BLOCK)):
        rows = np.concatenate(block)
        if ranks.shares > 1:
            data = b"".join(ranks.exchange([rows.tobytes()] * ranks.shares))
            rows = np.frombuffer(data, rows.dtype).reshape(-1, 3)
        labels, scores, weights = np.ascontiguousarray(rows.T)
        if not np.isfinite(scores).all():
            raise StageError("The model's scores are not finite. Lower its learning_rate.")
        yield Scored(labels, scores, weights)
