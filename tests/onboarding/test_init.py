from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import ctrflow
import signals
from past_support import news_logs
from support import read, shop_logs


def init(cli, *arguments):
    """The proposed `data` section and the file's text, once its ETL has run."""
    Path("proposed.yaml").unlink(missing_ok=True)
    cli("init", *arguments, "-o", "proposed.yaml")
    cli("etl", "proposed.yaml", "--out", "out")
    text = Path("proposed.yaml").read_text()
    return yaml.safe_load(text)["data"], text


@pytest.mark.parametrize("form", ["csv", "semicolons", "parquet", "jsonl"])
def test_roles_row_ids_and_leaks(cli, form):
    random, logs = np.random.default_rng(0), shop_logs(2000).drop(columns="p")
    clicked = logs.pop("y")
    logs = logs.assign(
        number=logs.index + 500,
        request=[f"{value:x}" for value in random.integers(2**60, size=2000)],
        views=random.geometric(0.05, 2000),
        tags=random.choice(["a|b", "b", "b|c", "c|a", ""], 2000),
        shown_at=pd.date_range("2026-01-01", periods=2000, freq="7min").astype(str),
        dwell_seconds=np.where(clicked, random.lognormal(3, 1, 2000), np.nan),
        landing_page=np.where(clicked, "/offer", "none"),
        source="web",
        Clicked=clicked,
    )
    {
        "csv": lambda path: logs.to_csv(path, index=False),
        "semicolons": lambda path: logs.to_csv(path, index=False, sep=";", decimal=","),
        "parquet": lambda path: logs.assign(tags=logs["tags"].str.split("|")).to_parquet(path),
        "jsonl": lambda path: logs.to_json(path, orient="records", lines=True),
    }[form]("logs.data")
    data, text = init(cli, "logs.data")
    assert data == {
        "train": "logs.data",
        "label": "Clicked",
        "tasks": {
            "dwell_seconds": {"column": "dwell_seconds", "task": "regression", "given": "label"}
        },
        "dense": ["price", "views"],
        "categorical": ["user", "item"],
        "multi_valued": {"tags": "|"},
        "time": {"column": "shown_at", "format": "iso"},
        "past": {"every": "1h", "counters": "auto"},
    }
    left_out = text.partition("# Left out:\n")[2].partition("\n\n")[0]
    reasons = {line.split('"')[1]: line for line in left_out.splitlines()}
    assert list(reasons) == ["number", "request", "landing_page", "source"]
    assert all("row id" in reasons[name] for name in ("number", "request"))
    assert "gives the label away" in reasons["landing_page"]
    assert len(text.splitlines()) < 30  # a line for each column


@pytest.mark.parametrize(
    ("file", "label", "counts"),
    [
        ("adult/adult.data", {"column": "column15", "positive": ">50K"}, (6, 8)),
        ("adult/adult.test", {"column": "column15", "positive": ">50K."}, (6, 8)),
        ("ml-latest-small/ratings.csv", {"column": "rating", "above": 3}, (0, 2)),
        ("criteo-terabyte/day_0.gz", "label", (13, 26)),
    ],
)
def test_real_files(cli, real_data, file, label, counts):
    data, _ = init(cli, real_data / file)
    assert data["label"] == label
    assert (len(data.get("dense", [])), len(data["categorical"])) == counts


@pytest.mark.parametrize(("hours", "every"), [(3, None), (30, "1h"), (70 * 24, "1d")])
def test_logs_that_span_some_time_get_counters_and_a_split_by_time(cli, hours, every):
    news_logs(hours, 2000 // hours).drop(columns="p").rename(columns={"t": "time"}).to_csv(
        "a.csv", index=False
    )
    cli("init", "a.csv", "--label", "y", "-o", "a.yaml")
    data = ctrflow.load_config("a.yaml").data
    assert (data.past and data.past.every, data.split.by) == (every, "time" if every else "random")


def test_a_large_file_that_is_sorted_by_label(cli):
    shop_logs(600_000).sort_values("y").to_csv("logs.csv", index=False)
    assert Path("logs.csv").stat().st_size > 17 << 20
    assert init(cli, "logs.csv")[0]["label"] == "y"


@pytest.mark.parametrize(("step", "is_doubted"), [(1, True), (0.5, False)])
def test_whole_numbers_among_the_dense_columns_are_doubted(cli, step, is_doubted):
    logs = shop_logs(2000).drop(columns="p")
    logs.assign(x=np.random.default_rng(0).geometric(0.1, 2000) * step).to_csv(
        "logs.csv", index=False
    )
    data, text = init(cli, "logs.csv")
    assert "x" in data["dense"]
    assert ("Move it to categorical if they are ids" in text) == is_doubted


def test_odd_names_stay_text(cli):
    names = ["a: b", "#x", "no", "null", "it's", "new\nline", "[z]", "2024"]
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.choice(["p", "q", "r"], 99) for name in names})
    frame.assign(**{"left\nname: out": 1, "y": frame.index % 2}).to_csv("logs.csv", index=False)
    init(cli, "logs.csv")
    assert ctrflow.load_config("proposed.yaml").data.categorical == names


def test_markers_bad_rows_and_a_named_label(cli):
    rows = [
        f"{n % 7 * 1.5},{'NA' if n % 9 else n},{n % 31}.0,{n * 37 % 101 / 7}\n" for n in range(300)
    ]
    Path("logs.csv").write_text("x,rare,shop_id,spend\n" + "".join(rows) + "1,2\n")
    assert "Name one with --label" in cli("init", "logs.csv", status=2)
    assert "Did you mean spend?" in cli("init", "logs.csv", "--label", "spent", status=2)
    data, _ = init(cli, "logs.csv", "--label", "spend")
    assert data["label"] == {"column": "spend", "task": "regression"}
    assert (data["missing"], data["bad_rows"]) == (["NA"], "skip")
    assert "shop_id" in data["categorical"]
    assert "exists" in cli("init", "logs.csv", "--label", "spend", "-o", "proposed.yaml", status=2)


def test_an_amount_on_a_few_clicks_is_a_leak_and_few_lists_are_lists(cli):
    logs = shop_logs(2000).drop(columns="p")
    logs["payout"] = logs["price"] * logs["y"] * (logs.index % 10 == 0)
    logs.assign(tags=["a|b", "c|a|d", "b", ""] * 500).to_csv("logs.csv", index=False)
    data, text = init(cli, "logs.csv")
    assert data["dense"] == ["price"]
    assert "on clicks alone" in text
    assert data["multi_valued"] == {"tags": "|"}


@pytest.mark.parametrize("form", ["parquet", "jsonl", "brackets", "spaces"])
def test_outcomes_sequences_vectors_and_position(cli, form):
    random, logs = np.random.default_rng(0), signals.outcomes(2000)
    logs = logs[["y", "user", "item", "liked", "bought", "ms"]].rename(columns={"ms": "playTime"})
    logs["item"] += 1000
    lists = {
        "before": [random.integers(1000, 1060, size).tolist() for size in logs.index % 9],
        "cover": random.normal(size=(2000, 5)).round(3).tolist(),
    }
    slots = random.integers(5, size=2000) + 1 - logs["y"]
    tags = random.choice(["1|2", "2", "3|1|7"], 2000)
    logs = logs.assign(**lists, tags=tags, like_count=logs.index % 77, position=slots)
    spaced = {name: [" ".join(map(str, own)) for own in cells] for name, cells in lists.items()}
    {
        "parquet": logs.to_parquet,
        "jsonl": lambda path: logs.to_json(path, orient="records", lines=True),
        "brackets": lambda path: logs.to_csv(path, index=False),
        "spaces": lambda path: logs.assign(**spaced).to_csv(path, index=False),
    }[form]("logs.data")
    data, _ = init(cli, "logs.data")
    assert data["tasks"] == {
        "liked": "liked",
        "bought": {"column": "bought", "given": "label"},
        "play_time": {"column": "playTime", "task": "regression"},
    }
    separator = " " if form == "spaces" else "|"
    assert data["sequences"] == {"before": {"of": "item", "separator": separator}}
    assert (data["vectors"], data["position"]) == (["cover"], "position")
    assert (data["dense"], data["multi_valued"]) == (["like_count"], {"tags": "|"})


def test_an_outcome_that_nearly_follows_the_label_is_pointed_out(cli):
    rows = np.arange(2000)
    bought = (rows % 20 == 0) | (rows == 1)
    logs = pd.DataFrame({"click": rows % 4 == 0, "user": rows % 7, "conversion": bought})
    logs.astype(int).to_csv("logs.csv", index=False)
    data, text = init(cli, "logs.csv", "--label", "click")
    assert data["tasks"] == {"conversion": "conversion"}
    assert "follows the label in all but 1 of its 101 positive rows" in text


def test_kuairand_gets_its_tasks_its_joins_and_the_recipes_test_days(cli, real_data):
    cli("init", real_data / "kuairand", "--label", "is_click", "-o", "proposed.yaml")
    cli("plan", "proposed.yaml", "--out", "out")
    data = yaml.safe_load(Path("proposed.yaml").read_text())["data"]
    names = pd.read_parquet(real_data / "kuairand/logs").columns
    outcomes = {name for name in names if name.startswith("is_")} - {"is_click"}
    tasks = {own if isinstance(own, str) else own["column"] for own in data["tasks"].values()}
    assert tasks == outcomes | {"long_view", "play_time_ms"}
    guarded = ctrflow.load_config("proposed.yaml").promotion.tasks
    assert guarded == ["label", "like", "long_view", "play_time_ms", "profile_enter"]
    recipe = ctrflow.load_config("kuairand").data
    assert {*recipe.categorical} <= {*data["categorical"], *data["multi_valued"]}
    assert [join["key"] for join in data["joins"]] == [join.key for join in recipe.joins]
    inputs = read("out/plan.json")["inputs"]
    days = {
        split: [file["day"][5:] for file in inputs[split]] for split in ("train", "valid", "test")
    }
    assert (days["train"][0], days["train"][-1]) == ("04-24", "05-05")
    assert (days["valid"], days["test"]) == (["05-06"], ["05-07", "05-08"])
