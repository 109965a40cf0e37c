"""The usual alternatives on one data set. Arguments: JOB PEER. Prints the test AUC as JSON.

JOB is a ctrflow config in JSON, whose splits are Parquet files. Each peer chooses one setting on
the validation rows: the penalty, the number of trees, or the number of epochs. Values that training
saw once are unknown. Dense columns are logged and standardised, except for the trees.

Importing DeepCTR-Torch asks a package index for its newest version, so run this without a network.
"""

import copy
import json
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import roc_auc_score

SPLITS = ("train", "valid", "test")
LARGE = 500_000  # rows


class Data:
    """Each attribute but the columns' names is a list with an entry for each split."""

    def __init__(self, job: dict[str, Any]) -> None:
        data, self.seed = job["data"], job["seed"]
        frames = [pd.read_parquet(data[split]) for split in SPLITS]
        self.labels = [frame[data["label"]].to_numpy(np.float32) for frame in frames]
        self.raw = [frame[data["dense"]].to_numpy(np.float32) for frame in frames]
        logged = [np.sign(x) * np.log1p(np.abs(x)) for x in map(np.nan_to_num, self.raw)]
        mean, deviation = logged[0].mean(0), logged[0].std(0) + 1e-9
        self.scaled = [(values - mean) / deviation for values in logged]
        self.texts = [frame[data["categorical"]].fillna("") for frame in frames]
        self.ids, self.sizes, self.flags = {}, {}, {}
        for name in data["categorical"]:
            texts = [own[name] for own in self.texts]
            counts = texts[0].value_counts()
            known = counts.index[counts > 1]
            self.ids[name] = [known.get_indexer(own) + 1 for own in texts]
            self.sizes[name] = len(known) + 1
        for name, separator in data["multi_valued"].items():
            flags = [frame[name].fillna("").str.get_dummies(separator) for frame in frames]
            self.flags[name] = [
                own.reindex(columns=flags[0].columns, fill_value=0).to_numpy() for own in flags
            ]

    def auc(self, split: int, scores: np.ndarray) -> float:
        return float(roc_auc_score(self.labels[split], scores))


def logistic(data: Data) -> float:
    from sklearn.linear_model import LogisticRegression

    def matrix(split: int) -> sparse.csr_matrix:
        hot = [sparse.eye(data.sizes[n], format="csr")[ids[split]] for n, ids in data.ids.items()]
        flags = [own[split] for own in data.flags.values()]
        parts = map(sparse.csr_matrix, [*hot, *flags, data.scaled[split]])
        return sparse.hstack(list(parts), format="csr", dtype=np.float32)

    train, valid, test = map(matrix, range(3))
    model, results = LogisticRegression(max_iter=300, warm_start=True), []
    for strength in (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3):
        model.set_params(C=strength).fit(train, data.labels[0])
        scores = model.decision_function(valid), model.decision_function(test)
        results.append((data.auc(1, scores[0]), data.auc(2, scores[1])))
        if len(results) > 2 and max(results) not in results[-2:]:
            break
    return max(results)[1]


def lightgbm(data: Data) -> float:
    import lightgbm

    train, valid, test = (
        np.column_stack(
            [*(own[at] for own in (*data.ids.values(), *data.flags.values())), data.raw[at]]
        ).astype(np.float32)
        for at in range(3)
    )
    rows = lightgbm.Dataset(train, data.labels[0], categorical_feature=[*range(len(data.ids))])
    rate = 0.1 if len(train) > LARGE else 0.05
    model = lightgbm.train(
        {"objective": "binary", "metric": "auc", "learning_rate": rate, "verbose": -1},
        rows,
        num_boost_round=2000,
        valid_sets=[rows.create_valid(valid, data.labels[1])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return data.auc(2, model.predict(test))


def catboost(data: Data) -> float:
    """With all values as they are, and its defaults, which on large sets would take hours."""
    from catboost import CatBoostClassifier, Pool

    def pool(at: int) -> Pool:
        numbers = np.column_stack([data.raw[at], *(own[at] for own in data.flags.values())])
        rows = pd.concat([data.texts[at], pd.DataFrame(numbers).add_prefix("number ")], axis=1)
        return Pool(rows, data.labels[at], cat_features=list(data.ids))

    model = CatBoostClassifier(random_seed=data.seed, verbose=0, allow_writing_files=False)
    if len(data.labels[0]) > LARGE:
        model.set_params(iterations=250, learning_rate=0.25, max_ctr_complexity=1)
    model.fit(pool(0), eval_set=pool(1), early_stopping_rounds=50)
    return data.auc(2, model.predict_proba(pool(2))[:, 1])


def deepctr(architecture: str, data: Data) -> float:
    import torch
    from deepctr_torch import inputs, models

    width, features = 8, [{} for _ in SPLITS]
    columns = [inputs.SparseFeat(name, size, width) for name, size in data.sizes.items()]
    columns += [inputs.DenseFeat("dense", data.raw[0].shape[1])] if data.raw[0].shape[1] else []
    for name, flags in data.flags.items():
        longest = max(own.sum(1).max() for own in flags)
        table = inputs.SparseFeat(name, flags[0].shape[1] + 1, width)
        columns.append(inputs.VarLenSparseFeat(table, longest, "mean"))
        for own, hot in zip(features, flags, strict=True):
            own[name] = -np.sort(-hot * np.arange(1, hot.shape[1] + 1))[:, :longest]
    for at, own in enumerate(features):
        own |= {name: ids[at] for name, ids in data.ids.items()} | {"dense": data.scaled[at]}
    model = getattr(models, architecture)(columns, columns, seed=data.seed)
    model.compile(torch.optim.Adam(model.parameters(), fused=True), "binary_crossentropy")
    is_large = len(data.labels[0]) > LARGE
    best, weights, stale = 0.0, None, 0
    while stale < (1 if is_large else 2):
        model.fit(features[0], data.labels[0], batch_size=4096 if is_large else 256, verbose=0)
        auc, stale = data.auc(1, model.predict(features[1], 4096)), stale + 1
        if auc > best:
            best, weights, stale = auc, copy.deepcopy(model.state_dict()), 0
    model.load_state_dict(weights)
    return data.auc(2, model.predict(features[2], 4096))


PEERS = {
    "logistic": logistic,
    "lightgbm": lightgbm,
    "catboost": catboost,
    "deepfm": partial(deepctr, "DeepFM"),
    "dcn": partial(deepctr, "DCN"),
}

if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        result = PEERS[sys.argv[2]](Data(json.loads(Path(sys.argv[1]).read_text())))
    print(json.dumps({"auc": result}))
