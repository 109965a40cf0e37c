"""Criteo text to a saved model, with Polars and a tree library. Arguments: PEER LOGS TEST OUT.

It prints the test AUC as JSON, with the seconds that testing took, which are not to be counted.
The settings are those of `accuracy_peers.py` for large sets.
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
import polars as pl

DENSE = [f"I{number}" for number in range(1, 14)]
CATEGORICAL = [f"C{number}" for number in range(1, 27)]
Model = Callable[[pl.DataFrame], np.ndarray]


def read(path: str) -> pl.DataFrame:
    schema = dict.fromkeys(["label", *DENSE], pl.Float32) | dict.fromkeys(CATEGORICAL, pl.String)
    rows = pl.read_csv(path, separator="\t", has_header=False, schema=schema, quote_char=None)
    return rows.with_columns(pl.col(CATEGORICAL).fill_null(""))


def lightgbm(train: pl.DataFrame, valid: pl.DataFrame, out: str) -> Model:
    import lightgbm

    counts = (train[name].value_counts(sort=True) for name in CATEGORICAL)
    known = [own.filter(pl.col("count") > 1).to_series() for own in counts]
    ids = [
        pl.col(own.name).replace_strict(own, np.arange(1, len(own) + 1), default=0) for own in known
    ]

    def matrix(rows: pl.DataFrame) -> np.ndarray:
        return rows.select(*ids, *DENSE).cast(pl.Float32).to_numpy()

    labels, columns = train["label"].to_numpy(), [*range(len(ids))]
    rows = lightgbm.Dataset(matrix(train), labels, categorical_feature=columns)
    model = lightgbm.train(
        {"objective": "binary", "metric": "auc", "learning_rate": 0.1, "verbose": -1},
        rows,
        num_boost_round=2000,
        valid_sets=[rows.create_valid(matrix(valid), valid["label"].to_numpy())],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    model.save_model(f"{out}/model.txt")
    return lambda test: model.predict(matrix(test))


def catboost(train: pl.DataFrame, valid: pl.DataFrame, out: str) -> Model:
    from catboost import CatBoostClassifier, Pool

    def pool(rows: pl.DataFrame) -> Pool:
        frame = rows.drop("label").cast(dict.fromkeys(CATEGORICAL, pl.Categorical)).to_pandas()
        return Pool(frame, rows["label"].to_numpy(), cat_features=CATEGORICAL)

    model = CatBoostClassifier(
        iterations=250, learning_rate=0.25, max_ctr_complexity=1, allow_writing_files=False
    )
    model.fit(pool(train), eval_set=pool(valid), early_stopping_rounds=50, verbose=0)
    model.save_model(f"{out}/model.cbm")
    return lambda test: model.predict_proba(pool(test))[:, 1]


def main(peer: str, logs: str, test_logs: str, out: str) -> None:
    rows = read(logs)
    is_valid = np.random.default_rng(0).random(len(rows)) < 0.1
    fit = {"lightgbm": lightgbm, "catboost": catboost}[peer]
    model = fit(rows.filter(~is_valid), rows.filter(is_valid), out)
    started = time.perf_counter()
    from sklearn.metrics import roc_auc_score

    test = read(test_logs)
    auc = roc_auc_score(test["label"], model(test))
    print(json.dumps({"auc": auc, "testing_seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
