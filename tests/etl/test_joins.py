"""Joins by day and on several keys, and keys that a side table lacks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
from support import SMALL, day, etl_error, read, run_etl, write_config

JOIN = {"path": "items/{date}.csv", "key": "item", "take": ["brand", "kg"]}
DATA = {"label": "y", "dense": "kg", "categorical": "brand", "joins": [JOIN]}
RAW = {"min_count": 1, "dense": {"log": False, "standardize": False, "fill": -1}}


def write_items(pattern="items/%Y-%m-%d.csv"):
    """For the second and the fourth day. An item's weight is the day of its table."""
    for number, items in {2: [1], 4: [1, 2]}.items():
        path = Path(pd.Timestamp(day(number)).strftime(pattern))
        path.parent.mkdir(exist_ok=True, parents=True)
        pd.DataFrame({"item": items, "brand": f"b{number}", "kg": number}).to_csv(path)


def logs_of(numbers):
    rows = [(item % 2, item, f"{day(n)}T23:59:59") for n in numbers for item in (1, 2)]
    return pd.DataFrame(rows, columns=["y", "item", "t"])


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("items/{date}.csv", "items/%Y-%m-%d.csv"),
        ("items/{date:%Y/%m}/day={date:%d}", "items/%Y/%m/day=%d/part.csv"),
        ("items/{date:%Y%m%d}-*.csv", "items/%Y%m%d-7.csv"),
    ],
)
def test_a_row_joins_the_table_of_its_own_day_or_the_newest_before(path, pattern, capsys):
    write_items(pattern)
    logs_of(range(1, 6)).to_csv("train.csv")
    encoded = run_etl(RAW, **DATA | {"joins": [JOIN | {"path": path}]}, time="t", valid="train.csv")
    assert encoded.rows("valid")["kg"] == [-1, -1, 2, -1, 2, -1, 4, 4, 4, 4]
    assert encoded.json("profile.json")["unmatched_rows"] == [8]
    assert "data.joins.0 lacks the item of 8 row(s), 40.0%" in capsys.readouterr().err


def test_a_dated_run_joins_by_its_files_days_and_exports_the_newest_table(cli):
    write_items()
    Path("logs").mkdir()
    for number in range(2, 5):
        pd.concat([logs_of([number])] * 20).drop(columns="t").to_csv(f"logs/{day(number)}.csv")
    data = DATA | {"train": "logs/{date}.csv"}
    config = write_config(name="by_day", data=data, etl=RAW, models={"m": SMALL})
    cli("run", config, "--out=out", f"--date={day(5)}", "--set=daily.train_days=2")
    assert set(pd.read_parquet("out/etl/train")["kg"]) == {-1, 2}
    assert set(pd.read_parquet("out/etl/valid")["kg"]) == {4}
    evaluated = pd.read_parquet("out/evaluate/m/valid_scores.parquet")["score"][:2]
    np.testing.assert_allclose(ctrflow.load_model("out").predict({"item": [1, 2]}), evaluated, 1e-5)


def test_a_dated_table_needs_a_day_for_each_row_and_files():
    logs_of([1]).to_csv("train.csv")
    assert "or else data.time" in etl_error(**DATA)
    assert "has no files for any day" in etl_error(**DATA, time="t")


def test_a_join_on_two_keys_and_columns_that_a_request_brings(cli, capsys, mlflow_client):
    random = np.random.default_rng(0)
    logs = pd.DataFrame({"shop": random.choice([*"ab"], 600), "item": random.integers(3, size=600)})
    side = pd.DataFrame(
        {"shop": [*"aabb"], "item": [0, 1, 0, 1], "brand": [*"pqqp"], "kg": range(4)}
    )
    joined = logs.merge(side, how="left")
    logs.assign(y=joined["brand"] == "p").to_csv("train.csv")
    side.to_csv("items.csv")
    join = JOIN | {"path": "items.csv", "key": ["shop", "item"]}
    data = DATA | {"train": "train.csv", "valid": "train.csv", "joins": [join]}
    ctrflow.run(
        write_config(
            name="two_keys", export={"joined_inputs": True}, data=data, etl=RAW, models={"m": SMALL}
        ),
        "out",
    )
    assert pd.read_parquet("out/etl/valid")["kg"].tolist() == joined["kg"].fillna(-1).tolist()
    assert read("out/etl/transform/transform.json")["version"] >= 2, "which release 1 refuses"

    import mlflow

    model, asked = ctrflow.load_model("out"), pd.DataFrame({"shop": "a", "item": [0, 1, 9]})
    capsys.readouterr()
    known = model.predict(asked)
    assert "lacks the shop, item of 1 row(s)" in capsys.readouterr().err
    bringing = asked.assign(brand=[None, "p", "q"], kg=[None, 0, 1])
    bringing.to_csv("asked.csv")
    cli("predict", "out", "asked.csv", "-o", "scores.csv")
    registered = mlflow.pyfunc.load_model(mlflow_client.get_model_version("two_keys", 1).source)
    for scores in (
        model.predict(bringing),
        registered.predict(bringing),
        pd.read_csv("scores.csv")["score"],
    ):
        np.testing.assert_allclose(scores, known[[0, 0, 1]], atol=1e-6)
    np.testing.assert_allclose(registered.predict(asked), known, atol=1e-6)

    pd.concat([side, side[3:]]).to_csv("items.csv")
    assert 'shop and item holds "b" and "1" more than once' in etl_error(**data)
