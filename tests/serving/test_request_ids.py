"""A request's texts get their vocabulary's ids, from the shared index and from the mapped ones."""

import numpy as np
import pandas as pd
import pytest

from ctrflow.transform.request import RequestTransform
from ctrflow.transform.shared_index import SharedIndex
from ctrflow.transform.texts import GOLDEN, Texts, mix
from ctrflow.transform.vocabulary import Vocabulary
from support import run_etl_stage

SIZES = {"many": 3000, "few": 5, "some": 300}


@pytest.mark.parametrize("shared_bytes", [0, 50_000, 1 << 20])
def test_ids_are_the_places_in_each_columns_vocabulary(shared_bytes, monkeypatch):
    monkeypatch.setattr("ctrflow.transform.request_ids._MOST_SHARED_BYTES", shared_bytes)
    random = np.random.default_rng(0)

    def texts(size, rows):
        return [f"é{n}" * (n % 7) for n in random.integers(size, size=rows)]

    columns = {name: texts(size, 9000) for name, size in SIZES.items()}
    pd.DataFrame(columns | {"y": 0}).to_csv("train.csv", index=False)
    encoded = run_etl_stage(categorical=[*SIZES], split={"valid": 1e-9})
    transform = RequestTransform(encoded.folder / "transform")
    for rows, last in ((1, ""), (70, "é1\0"), (7000, "new")):
        request = {name: [*texts(2 * size, rows - 1), last] for name, size in SIZES.items()}
        ids = transform({name: list(map(str.encode, own)) for name, own in request.items()})["ids"]
        for found, (name, own) in zip(ids.T, request.items(), strict=True):
            due = {text: at for at, text in enumerate(encoded.vocabulary(name), 3)} | {"": 1}
            assert found.tolist() == [due.get(text, 2) for text in own]


def test_texts_with_one_hash_stay_apart():
    def colliding(first_word):
        """Its second word cancels the first."""
        word = np.array([first_word], np.uint64)
        return word.tobytes() + mix(np.array([17], np.uint64) * GOLDEN ^ word).tobytes()

    texts = Texts.of(values := [colliding(word) for word in (1, 2, 3)])
    assert len(set(texts.hashes())) == 1
    index = SharedIndex([Vocabulary.of(Texts.of(values[:2]))])
    assert index.find(texts, texts.hashes(), np.zeros(3, np.int64)).tolist() == [0, 1, -1]
