"""Small data sets, and ways to read what a run wrote without ctrflow's own readers."""

import datetime
import io
import itertools
import json
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from ctrflow import UserError, load_config, storage
from ctrflow.artifacts.run_folder import RunFolder
from ctrflow.cli.arguments import build_parser
from ctrflow.etl import passes
from ctrflow.planning.inputs import inspect_inputs

ROOT = Path(__file__).parents[1]
_numbers = itertools.count()


def write_config(path="config.yaml", name="test", **sections):
    Path(path).write_text(yaml.safe_dump({"name": name, **sections}, sort_keys=False))
    return Path(path)


def read(path):
    return json.loads(Path(path).read_text())


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stage(*arguments):
    """Runs a command, and lets its error through."""
    parsed = build_parser().parse_args([str(argument) for argument in arguments])
    parsed.handle(parsed)


def etl_config(etl=None, seed=0, **data):
    """For `train.csv` in the working folder, with the label `y`. Every value gets an id."""
    data = {"train": "train.csv", "label": "y", **data}
    return {"name": "encoded", "seed": seed, "data": data, "etl": {"min_count": 1, **(etl or {})}}


def run_etl(etl=None, seed=0, **data):
    """The ETL's passes alone, into a new folder: no plan, no manifest and no MLflow."""
    config, out = load_config(etl_config(etl, seed, **data)), storage.locate(f"out{next(_numbers)}")
    inputs, folder = inspect_inputs(config, RunFolder(out), None), storage.make_folder(out / "etl")
    passes.run_etl(config, inputs, folder).save(folder)
    return Encoded(folder)


def run_etl_stage(etl=None, seed=0, **data):
    """The whole command, in a new run folder."""
    out = Path(f"out{next(_numbers)}").absolute()
    stage("etl", write_config(f"{out}.yaml", **etl_config(etl, seed, **data)), "--out", out)
    return Encoded(out / "etl")


def etl_error(run=run_etl, **arguments):
    try:
        run(**arguments)
    except UserError as error:
        return str(error)
    raise AssertionError("the ETL succeeded")


class Encoded:
    def __init__(self, folder):
        self.folder = Path(folder)

    def json(self, name):
        return read(self.folder / name)

    def table(self, split):
        return pa.concat_tables(map(pq.read_table, sorted((self.folder / split).glob("*.parquet"))))

    def rows(self, split):
        return self.table(split).to_pydict()

    def _table_folder(self, table):
        names = [entry["name"] for entry in self.json("transform/transform.json")["tables"]]
        return self.folder / "transform/tables" / str(names.index(table))

    def vocabulary(self, table):
        folder = self._table_folder(table)
        offsets, text = np.load(folder / "offsets.npy"), np.load(folder / "text.npy").tobytes()
        return [text[start:stop].decode() for start, stop in itertools.pairwise(offsets)]

    def counts(self, table):
        return np.load(self._table_folder(table) / "counts.npy").tolist()

    def assert_same_as(self, other, tolerance=1e-6):
        for split in ("train", "valid", "test"):
            assert (self.folder / split).exists() == (other.folder / split).exists()
            if (self.folder / split).exists():
                pd.testing.assert_frame_equal(
                    self.table(split).to_pandas(),
                    other.table(split).to_pandas(),
                    rtol=0,
                    atol=tolerance,
                )
        for table in self.json("transform/transform.json")["tables"]:
            if table["kind"] == "vocabulary":
                assert self.vocabulary(table["name"]) == other.vocabulary(table["name"])
                assert self.counts(table["name"]) == other.counts(table["name"])
        assert self.json("model_size.json") == other.json("model_size.json")
        assert self.json("dataset.json")["digests"] == other.json("dataset.json")["digests"]


def shop_logs(rows, seed=0, base=0.0):
    """Clicks that follow from the user, the item and the price. `p` is the true probability."""
    random, world = np.random.default_rng(seed), np.random.default_rng(99)
    users, items = random.integers(40, size=rows), random.integers(25, size=rows)
    price = random.lognormal(2, 1, rows).round(2)
    logit = world.normal(size=40)[users] + world.normal(size=25)[items] - 0.6 * (np.log(price) - 2)
    p = 1 / (1 + np.exp(-logit - base))
    return pd.DataFrame(
        {
            "y": (random.random(rows) < p).astype(int),
            "price": price,
            "user": [f"u{user}" for user in users],
            "item": items,
            "p": p,
        }
    )


SHOP = {"train": "train.csv", "label": "y", "dense": ["price"], "categorical": ["user", "item"]}
SMALL = {"embedding_dim": 4, "bottom_mlp": [8, 4], "top_mlp": [16], "batch_size": 128, "epochs": 2}

PAIRS = {"train": "train.csv", "label": "y", "categorical": ["team", "resource", "site"]}


def pair_logs(rows, seed=0):
    """The label follows from the pair of a team and a resource, and from neither alone."""
    random, world = np.random.default_rng(seed), np.random.default_rng(98)
    teams, resources = random.integers(35, size=(2, rows))
    p = 1 / (1 + np.exp(-world.normal(0, 3, (35, 35))[teams, resources]))
    columns = {"team": teams, "resource": resources, "site": random.integers(5, size=rows), "p": p}
    return pd.DataFrame(columns | {"y": (random.random(rows) < p).astype(int)})


ODD_NAME = 'the "ü" \\ {x}'


def write_every_feature(folder, rows=3000, **sections):
    """A config that uses every kind of feature, and awkward raw rows to score with it."""
    random, logs = np.random.default_rng(5), shop_logs(rows)

    def pick(*values):
        return random.choice(np.array(values, object), rows)

    logs["price"] = logs["price"].where(random.random(rows) > 0.1) * pick(1, 1, 1, -1)
    logs[ODD_NAME] = pick(
        "é", "日本語", "007", "7", "NA", "", "?", "a much longer value than a word"
    )
    logs["tags"] = pick("a|b", "b", "", "c|a|a", " a | é ", "|", "rare|b")
    logs["item"] = [f"{item}.0" if item % 2 else str(item) for item in logs["item"]]
    logs["last_item"] = pick(*map(str, range(30)), "")
    logs["device"] = [f"d{number}" for number in random.integers(500, size=rows)]
    logs["score"] = random.integers(5, size=rows)
    logs["when"] = pick("2026-03-01T23:30:00-02:00", "2026-03-04 08:15:00", "2026-03-07", "")
    logs["w"] = pick(1, 2, 0.5)
    logs["recent"] = pick("3|4.0|5", "", "7", "8|8|99|1|2")
    logs.to_csv(folder / "train.csv", index=False)
    side = {"item": range(20), "brand": ["x", "ÿ", "", "z"] * 5, "kg": [1.5, None, 3, 9] * 5}
    pd.DataFrame(side | {"themes": ["p;q", "q"] * 10}).to_csv(folder / "items.csv", index=False)
    fresh = logs.head(200).drop(columns=["y", "w", "p", "recent"]).copy()
    fresh.loc[::7, ["user", ODD_NAME, "tags", "item"]] = ["nobody", "ñew", "x|y|b|z", "+099"]
    fresh.loc[::9, ["user", "item", "device"]] = ""
    fresh.to_csv(folder / "fresh.csv", index=False)
    data = {
        "train": "train.csv",
        "label": "y",
        "weight": "w",
        "missing": ["?", -999],
        "dense": ["price", "kg", "score"],
        "categorical": ["user", "item", "last_item", ODD_NAME, "device", "brand"],
        "multi_valued": {"tags": "|", "themes": ";"},
        "integer": ["item"],
        "time": "when",
        "crosses": {"user_hour": ["user", "when_hour"], "item_brand": ["item", "brand"]},
        "joins": [{"path": "items.csv", "key": "item", "take": ["brand", "kg", "themes"]}],
        "downsample": {"keep_negatives": 0.8},
    }
    etl = {
        "shared": {"items": ["item", "last_item"]},
        "columns": {
            "price": {"bins": 6, "max": 50},
            "user": {"max_size": 30, "buckets": 4},
            "device": {"hash_only": True, "buckets": 16},
        },
    }
    models = {"main": SMALL}
    return write_config(
        folder / "config.yaml", "every", data=data, etl=etl, models=models, **sections
    )


def raw_request(path, dense):
    """A CSV file's columns as a client would send them."""
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    return {
        name: pd.to_numeric(frame[name]).to_numpy(np.float32)[:, None]
        if name in dense
        else np.array([[text.encode()] for text in frame[name]], object)
        for name in frame
    }


def day(number):
    return str(datetime.date(2026, 3, 1) + datetime.timedelta(number - 1))


def write_days(numbers, rows=3000):
    """`logs/DAY.csv`. Tastes drift, and each day some items retire and new ones come."""
    Path("logs").mkdir(exist_ok=True)
    world = np.random.default_rng(7)
    tastes, drifts, appeals = world.normal(size=40), world.normal(size=40), world.normal(size=999)
    for number in numbers:
        random = np.random.default_rng(number)
        users, items = random.integers(40, size=rows), random.integers(40, size=rows) + 2 * number
        price = random.lognormal(2 + number / 100, 1, rows).round(2)
        logit = (tastes + drifts * number / 30)[users] + appeals[items] - 0.6 * (np.log(price) - 2)
        clicks = random.random(rows) < 1 / (1 + np.exp(-logit))
        columns = {"y": clicks.astype(int), "price": price, "user": users, "item": items}
        pd.DataFrame(columns).to_csv(f"logs/{day(number)}.csv", index=False)


DAILY = SHOP | {"train": "logs/{date}.csv"}
