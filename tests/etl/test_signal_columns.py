"""Reading tasks, sequences, vectors and position: their forms, their bad rows and their limits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ctrflow
import signals
from support import etl_error, run_etl, write_config

ALL = {"categorical": "item", "valid": "train.csv"}
BUY = {"tasks": {"buy": {"column": "x", "given": "label"}}}


def write(*cells, labels=None):
    labels = labels or [1] * len(cells)
    rows = {"y": labels, "item": [*"abc"][: len(cells)], "x": cells}
    pd.DataFrame(rows).to_csv("train.csv", index=False)


def test_partitions_and_file_formats_leave_no_trace():
    logs = signals.all_four(1500)
    logs.to_parquet("train.parquet")
    logs.to_csv("train.csv", index=False)
    lists = {name: logs[name].str.findall(r"\d+") for name in ("recent", "friends")}
    logs.assign(**lists).to_json("train.jsonl", orient="records", lines=True)
    whole = run_etl(**signals.ALL_FOUR)
    for name in ("train.parquet", "train.csv", "train.jsonl"):
        own = run_etl({"partition_size": 20_000}, **signals.ALL_FOUR | {"train": name})
        own.assert_same_as(whole)
    assert whole.table("train")["cover"].type == "int32", "a joined vector is stored once an item"


def test_a_missing_outcome_is_unknown_unless_it_could_not_happen():
    write("", "", 1, labels=[0, 1, 1])
    rows = run_etl(**ALL, tasks=BUY["tasks"] | {"like": "x"}).rows("valid")
    np.testing.assert_array_equal(rows["__task_like__"], [np.nan, np.nan, 1])
    np.testing.assert_array_equal(rows["__task_buy__"], [0, np.nan, 1])


@pytest.mark.parametrize(
    "cell",
    [
        "c|a|b",
        " c | a |b|",
        '["c", "a", "b"]',
        "['c' 'a' 'b']",
        "('c', 'a', 'b')",
        "(c)|a|b",
        "[np.str_('a'), np.str_('b')]",
    ],
)
def test_a_sequence_keeps_its_newest_items_in_order_and_shares_their_ids(cell):
    write(cell, "", "[]")
    rows = run_etl(**ALL, sequences={"x": {"of": "item", "length": 2}}).rows("valid")
    assert rows["x"] == [rows["item"][:2], [1], [1]]


@pytest.mark.parametrize("cell", ["[1.5, -2]", "1.5|-2", "1.5 -2", "{1.5,-2e0}", "1,5; -2"])
def test_a_vector_may_be_written_in_many_ways(cell):
    write(cell, "[-1.5, 2]", "")
    rows = run_etl(**ALL, vectors="x").rows("valid")
    due = np.array([[1.5, -2], [-1.5, 2], [0, 0]]) / np.std([1.5, -2, -1.5, 2])
    np.testing.assert_allclose(rows["x"], due, 1e-5)


@pytest.mark.parametrize(
    ("cells", "data", "words"),
    [
        ((0, 1, 1), BUY, "cannot be where y is not"),
        ((0, 1, "maybe"), {"tasks": {"like": "x"}}, "data.tasks.like.positive"),
        ((0, 1, "inf"), {"tasks": {"ms": {"column": "x", "task": "regression"}}}, "not a label"),
        (("1|2", "1|2", "1|2|3"), {"vectors": "x"}, "holds 3 number(s), and not 2"),
        (("1|2", "1|2", "1|b"), {"vectors": "x"}, "is not a list of numbers"),
        (("1|2", "1|2", "1|nan"), {"vectors": "x"}, "a missing or an infinite number"),
        (("a", "a", "[1 2 ... 8 9]"), {"sequences": {"x": {"of": "item"}}}, "was shortened"),
        ((0, 1, 1.5), {"position": "x"}, "is not a whole number"),
        ((0, 1, -1), {"position": "x"}, "is not a whole number"),
    ],
)
def test_a_bad_row_is_named_or_set_aside(cells, data, words):
    write(*cells, labels=[1, 1, 0])
    message = etl_error(**ALL, **data)
    assert words in message
    assert "line 4" in message
    assert len(run_etl(**ALL, **data, bad_rows="skip", max_bad_share=0.5).table("valid")) == 2


def test_an_outcome_may_be_newer_than_some_files(capsys):
    Path("old.csv").write_text("y,item\n1,a\n")
    write(1)
    tasks = {"tasks": {"like": "x"}}
    encoded = run_etl(**ALL | {"valid": ["old.csv", "train.csv"]}, **tasks)
    np.testing.assert_array_equal(encoded.rows("valid")["__task_like__"], [np.nan, 1])
    assert "task like is not known for their rows" in capsys.readouterr().err
    assert "has no column x" in etl_error(categorical="item", train="old.csv", **tasks)


def test_too_long_a_vector_is_refused():
    write(json.dumps([0.5] * 9000))
    assert "the limit is 8,192" in etl_error(**ALL, vectors="x")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("models.m.backend=tensorflow", "data.tasks is not in TensorFlow"),
        ("models.m.architecture=dlrm", "dlrm predicts one outcome"),
        ("data.tasks.buy.given=lik", "Did you mean like?"),
        ("data.tasks.buy.given=watch", "which is not binary"),
        ("data.tasks.buy.given=buy", "leads in a circle"),
        ("data.tasks.blend=x", "cannot be called blend"),
        ("data.tasks.cost=price", "cannot also be a feature"),
        ("data.sequences.recent.of=itme", "Did you mean item?"),
        ("data.position=price", "has two roles"),
        ("export.blend.liked=1", "export.blend names liked"),
        ("promotion.tasks=bye", "promotion.tasks names bye"),
    ],
)
def test_a_config_that_cannot_work_is_refused_when_it_loads(setting, words):
    with pytest.raises(ctrflow.UserError, match=words):
        ctrflow.load_config(write_config(data=signals.ALL_FOUR), [setting])
