"""Boosted trees on counters. Arguments: JOB TRANSFORM PEER. Prints the test metrics as JSON.

JOB is a ctrflow config in JSON, whose splits are Parquet files. The counters are computed here, for
the keys and the period in ctrflow's TRANSFORM, if it has any. A peer stops early on the validation
rows, and keeps or leaves out the columns of more than 200 values, whichever validates better.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

MANY_VALUES, PRIOR_ROWS = 200, 10


def counters(rows: pd.DataFrame, key: list[str], past: dict[str, Any]) -> dict[str, np.ndarray]:
    """Rows, clicks and a smoothed rate at each time scale, the key's age and its idle time."""
    codes = rows.groupby(key, dropna=False).ngroup().to_numpy()
    decays, labels = 0.5 ** (1 / np.array([*past["half_lives"], np.inf])), rows["label"].to_numpy()
    shown, clicked = np.zeros((2, 3, codes.max() + 1))
    first, last = np.full((2, codes.max() + 1), np.nan)
    values, before = np.zeros((11, len(rows)), np.float32), 0
    for period, own in sorted(rows.groupby(rows["seconds"] // past["every"]).indices.items()):
        for sums in (shown, clicked):
            sums *= decays[:, None] ** max(period - before - 1, 0)
        keys, prior = codes[own], clicked[-1].sum() / max(shown[-1].sum(), 1)
        rates = (clicked[:, keys] + PRIOR_ROWS * prior) / (shown[:, keys] + PRIOR_ROWS)
        spans = period - first[keys], period - last[keys]
        values[:, own] = np.vstack([shown[:, keys], clicked[:, keys], rates, *spans])
        for sums, added in ((shown, None), (clicked, labels[own])):
            sums *= decays[:, None]
            sums += np.bincount(keys, added, len(first))
        first[keys], last[keys], before = np.fmin(first[keys], period), period, period
    return {f"{'_'.join(key)}_{at}": column for at, column in enumerate(values)}


def lightgbm(parts: list[pd.DataFrame], labels: list[pd.Series], ids: list[str], seed: int) -> Any:
    import lightgbm

    rows = lightgbm.Dataset(parts[0], labels[0], categorical_feature=ids)
    return lightgbm.train(
        {"objective": "binary", "learning_rate": 0.05, "verbose": -1, "seed": seed},
        rows,
        num_boost_round=2000,
        valid_sets=[rows.create_valid(parts[1], labels[1])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    ).predict


def catboost(parts: list[pd.DataFrame], labels: list[pd.Series], ids: list[str], seed: int) -> Any:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(
        random_seed=seed, cat_features=ids, verbose=0, allow_writing_files=False
    )
    model.fit(parts[0], labels[0], eval_set=(parts[1], labels[1]), early_stopping_rounds=50)
    return lambda rows: model.predict_proba(rows)[:, 1]


def main(job: dict[str, Any], past: dict[str, Any], peer: str) -> None:
    data = job["data"]
    frames = [pd.read_parquet(data[split]) for split in ("train", "valid", "test")]
    rows = pd.concat(frames, keys=range(3))
    columns = {name: rows[name].to_numpy() for name in data["dense"]}
    for key in past["counters"]:
        columns |= counters(rows, key, past)
    for name in data["categorical"]:
        counts = frames[0][name].fillna("").value_counts()
        columns[name] = counts.index[counts > 1].get_indexer(rows[name].fillna("")) + 1
    features, labels = pd.DataFrame(columns, rows.index), [own["label"] for own in frames]
    large, results = [n for n in data["categorical"] if features[n].max() > MANY_VALUES], []
    for left_out in ([], large):
        parts = [features.loc[at].drop(columns=left_out) for at in range(3)]
        ids = [name for name in data["categorical"] if name not in left_out]
        predict = {"lightgbm": lightgbm, "catboost": catboost}[peer](
            parts, labels, ids, job["seed"]
        )
        results.append((log_loss(labels[1], predict(parts[1])), predict(parts[2])))
    scores = min(results, key=lambda result: result[0])[1]
    print(
        json.dumps(
            {"auc": roc_auc_score(labels[2], scores), "log_loss": log_loss(labels[2], scores)}
        )
    )


if __name__ == "__main__":
    config, transform = (json.loads(Path(path).read_text()) for path in sys.argv[1:3])
    main(config, transform.get("past", {"counters": []}), sys.argv[3])
