"""torch-rechub's MMoE, PLE or DIN with its own trainers, on the rows that ctrflow encoded.

Usage: RUN_FOLDER ARCHITECTURE SEED BATCH_SIZE. It has the sizes of ctrflow's model of that name.
It is timed twice: on batches that are cut before the clock starts, and through its own loader.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models.multi_task import MMOE, PLE
from torch_rechub.models.ranking import DIN
from torch_rechub.trainers import CTRTrainer, MTLTrainer
from torch_rechub.utils.data import TorchDataset

Rows = tuple[dict[str, torch.Tensor], torch.Tensor]
MOST_EPOCHS, PATIENCE = 10, 2


def read_rows(folder: Path, schema: dict) -> Rows:
    frame = pd.read_parquet(folder)
    inputs = {name: torch.tensor(frame[name].to_numpy()) for name in schema["dense"]}
    for own in schema["sparse"]:
        column = frame[own["name"]]
        ids = (
            np.stack([np.pad(cell, (own["length"] - len(cell), 0)) for cell in column])
            if own.get("of")
            else column.to_numpy()
        )
        inputs[own["name"]] = torch.tensor(ids, dtype=torch.int64)
    labels = [schema["label"], *(f"__task_{own['name']}__" for own in schema.get("outcomes", []))]
    return inputs, torch.tensor(frame[labels].to_numpy())


def build(name: str, spec: dict) -> CTRTrainer | MTLTrainer:
    schema, sizes = spec["features"], spec["architecture"]
    features = {own: DenseFeature(own) for own in schema["dense"]}
    lists = []
    for own in schema["sparse"]:
        shape = own["name"], schema["tables"][own["table"]], sizes["widths"][own["table"]]
        if own.get("of"):
            lists.append(SequenceFeature(*shape, "concat", shared_with=own["of"]))
        else:
            features[own["name"]] = SparseFeature(*shape, padding_idx=0)
    if name == "din":
        targets = [features.pop(own.shared_with) for own in lists]
        # It takes no dense feature, so each gets a hundred bins; see `main`.
        others = [
            SparseFeature(n, 101, 16) if n in schema["dense"] else f for n, f in features.items()
        ]
        layers = {"dims": sizes["top_mlp"] + sizes["tower_mlp"]}
        return CTRTrainer(DIN(others, lists, targets, layers, {"dims": [32]}))
    tasks = [
        own["task"].replace("binary", "classification") for own in (schema, *schema["outcomes"])
    ]
    towers, inputs = [{"dims": sizes["tower_mlp"]}] * len(tasks), list(features.values())
    if name == "mmoe":
        model = MMOE(inputs, tasks, sizes["experts"], {"dims": sizes["top_mlp"]}, towers)
    else:  # one level of deep experts: its levels cannot differ in width
        counts = sizes["task_experts"], sizes["experts"]
        model = PLE(inputs, tasks, 1, *counts, {"dims": sizes["top_mlp"]}, towers)
    return MTLTrainer(model, tasks)


@torch.no_grad()
def measure(model: torch.nn.Module, rows: Rows, is_binary: list[bool]) -> list[float]:
    """Each task's AUC or RMSE."""
    scores = model.eval()(rows[0]).reshape(rows[1].shape)
    return [
        roc_auc_score(labels, own) if binary else (own - labels).square().mean().sqrt().item()
        for labels, own, binary in zip(rows[1].T, scores.T, is_binary, strict=True)
    ]


def seconds_with_loader(trainer: CTRTrainer | MTLTrainer, rows: Rows, batch_size: int) -> float:
    """An epoch through the loader that its `DataGenerator` builds."""
    inputs = {name: own.numpy() for name, own in rows[0].items()}
    loader = DataLoader(TorchDataset(inputs, rows[1].squeeze(1).numpy()), batch_size, shuffle=True)
    started = time.perf_counter()
    trainer.train_one_epoch(loader)
    return time.perf_counter() - started


def main(folder: Path, name: str, seed: int, batch_size: int) -> None:
    torch.manual_seed(seed)
    spec = json.loads((folder / f"train/{name}/model/model.json").read_text())["spec"]
    schema, trainer = spec["features"], build(name, spec)
    train, valid, test = splits = [
        read_rows(folder / "etl" / split, schema) for split in ("train", "valid", "test")
    ]
    is_binary = [own["task"] == "binary" for own in (schema, *schema.get("outcomes", []))]
    means = train[1].mean(0).where(~torch.tensor(is_binary), 0)
    units = train[1].std(0).where(~torch.tensor(is_binary), 1)
    edges = {own: train[0][own].quantile(torch.linspace(0, 1, 100)) for own in schema["dense"]}
    for inputs, labels in splits:
        labels.sub_(means).div_(units)
        if name == "din":
            inputs |= {own: torch.bucketize(inputs[own], edges[own]) for own in edges}

    # Each task gets the epoch that suits it best on the validation rows.
    signs, history, seconds = np.where(is_binary, 1, -1), [], []
    while len(history) < MOST_EPOCHS:
        batches = [
            ({key: own[rows] for key, own in train[0].items()}, train[1][rows].squeeze(1))
            for rows in torch.randperm(len(train[1])).split(batch_size)
        ]
        started = time.perf_counter()
        trainer.train_one_epoch(batches)
        seconds.append(time.perf_counter() - started)
        history.append([measure(trainer.model, rows, is_binary) for rows in (valid, test)])
        best = (np.array(history)[:, 0] * signs).argmax(0)
        if best.max() < len(history) - PATIENCE:
            break
    tested = np.array(history)[best, 1, np.arange(len(best))] * units.numpy()
    epochs = np.array([seconds_with_loader(trainer, train, batch_size), np.median(seconds)])
    print(json.dumps({"tasks": tested.tolist(), "rates": (len(train[1]) / epochs).tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
