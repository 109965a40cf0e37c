"""then = live, in the ETL: a row's features are those of the rows before its period."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctrflow
from past_support import HOUR, NEWS, START, PlainPast, measures, news_logs, past_columns
from support import etl_config, etl_error, run_etl

ROW = st.fixed_dictionaries(
    {
        "t": st.integers(0, 9 * HOUR).map(lambda t: START + t)
        | st.integers(0, 9).map(lambda hour: START + hour * HOUR),
        "user": st.sampled_from(["a", "b", "é", ""]),
        "item": st.sampled_from(["1", "01", "2", ""]),
        "liked": st.booleans(),
        "y": st.integers(0, 1),
    }
)


def write(rows, path):
    pd.DataFrame(rows).assign(tab="x").to_csv(path, index=False)


@settings(max_examples=25)
@given(
    st.lists(ROW, min_size=3, max_size=40),
    st.sampled_from([0, 1000, 2 * HOUR]),
    st.sampled_from([2, 99]),
    st.booleans(),
    st.sampled_from([None, 200]),
)
def test_features_equal_a_plain_loop(rows, delay, memory, is_binary, partition_size):
    rows = [row | {"y": row["y"] if is_binary else row["y"] * 7 - row["liked"]} for row in rows]
    write(rows[:2], "train.csv")
    write(rows[2:], "valid.csv")
    histories = {"read": {"of": "item", "by": "user", "where": "liked", "length": 3}}
    past = {"delay": f"{delay}s", "forget_after": f"{memory}h", "histories": histories}
    past |= {"every": "1h", "counters": ["item", ["user", "item"]]}
    label = {"column": "y", "task": "binary" if is_binary else "regression"}
    data = NEWS | {"past": past, "label": label, "valid": "valid.csv"}
    encoded = run_etl({"partition_size": partition_size}, **data)

    ours, plain = encoded.table("valid").to_pandas(), PlainPast(rows, HOUR, delay, memory)
    for key in (["item"], ["user", "item"]):
        expected = [plain.counter(row, key, is_binary) for row in rows[2:]]
        np.testing.assert_allclose(measures(ours, *key), expected, atol=1e-5)
    ids = {value: at for at, value in enumerate(encoded.vocabulary("item"), 3)}
    for row, listed in zip(rows[2:], ours["read"], strict=True):
        entries = plain.history(row, "item", ["user"], 3, "liked")
        assert len(listed) == max(len(entries), 1)
        whole = plain.history(row, "item", ["user"], 99, "liked")
        for found, (time, _) in zip(listed, entries, strict=False):  # one moment has no order
            assert found in [ids.get(item, 2) for own, item in whole if own == time]
        assert entries or listed.tolist() == [1]


def encode(files, **etl):
    shutil.rmtree("logs", ignore_errors=True)
    Path("logs").mkdir()
    for number, rows in enumerate(files):
        rows.to_csv(f"logs/{number}.csv", index=False)
    return run_etl(etl, **NEWS | {"train": "logs"})


@settings(max_examples=5)
@given(st.integers(0, 30), st.integers(0, 99))
def test_a_later_label_changes_no_earlier_feature(hour, seed):
    logs = news_logs(32, 20).assign(tab=lambda logs: logs.index)  # so that rows can be found
    is_later = logs["t"] >= START + hour * HOUR
    changed = logs.assign(
        y=np.where(is_later, np.random.default_rng(seed).integers(2, size=640), logs.y)
    )
    features = []
    for own in (logs, changed):
        encoded = encode([own])
        places = {at: int(value) for at, value in enumerate(encoded.vocabulary("tab"), 3)}
        rows = encoded.table("train").to_pandas().drop(columns="y")
        rows = rows.set_index(rows["tab"].map(places)).sort_index()
        features.append(rows.assign(read=rows["read"].map(tuple)))
    until = (logs["t"] < START + (hour + 1) * HOUR).sum()  # the period itself is not seen either
    pd.testing.assert_frame_equal(*(own[:until] for own in features), check_exact=True)
    assert until >= len(features[0]) or not features[0].equals(features[1])


def test_any_partition_size_shards_and_file_order_give_the_same(monkeypatch):
    logs = news_logs(30, 40).assign(t=lambda logs: logs["t"] // 600 * 600)
    whole = encode([logs])
    monkeypatch.setattr("ctrflow.etl.past.sweep._BYTES_PER_RECORD", 1 << 22)
    shuffled = logs.sample(frac=1, random_state=0)
    cut = encode([shuffled[:500], shuffled[500:]], partition_size=3000)
    ours, theirs = (past_columns(own.folder) for own in (cut, whole))
    places = shuffled.index[cut.rows("valid")["__row__"]]
    assert sorted(places) == whole.rows("valid")["__row__"]
    pd.testing.assert_frame_equal(ours.iloc[np.argsort(places)].reset_index(drop=True), theirs)
    snapshots = [own.json("past/newest/past.json")["files"] for own in (cut, whole)]
    assert snapshots[0] == snapshots[1]


def test_the_past_is_counted_before_downsampling_and_splits_by_time():
    (logs := news_logs(20)).to_csv("train.csv", index=False)
    whole, sampled = run_etl(**NEWS), run_etl(**NEWS, downsample={"keep_negatives": 0.2})
    pd.testing.assert_frame_equal(past_columns(whole.folder), past_columns(sampled.folder))
    assert whole.rows("valid")["__row__"] == logs.index[-len(whole.table("valid")) :].tolist()


def test_non_clicks_that_were_sampled_upstream_count_for_those_that_were_dropped():
    write([{"t": START, "y": y, "user": "u", "item": "i"} for y in (0, 1)], "train.csv")
    write([{"t": START + HOUR, "y": 0, "user": "u", "item": "i"}], "valid.csv")
    sampling = {"keep_negatives": 0.25, "already_done": ["train"]}
    encoded = run_etl(**NEWS, valid="valid.csv", downsample=sampling)
    assert encoded.rows("valid")["past.item.rows_ever"] == pytest.approx([np.log1p(5) / 4])


def test_auto_finds_the_keys_that_matter_and_leaves_noise():
    logs, random = news_logs(48, 300), np.random.default_rng(1)
    logs["noise"], logs["row"] = random.integers(100, size=len(logs)), logs.index
    tastes = 2 * random.normal(size=(30, 3))
    logit = (
        np.log(logs.p / (1 - logs.p))
        + (tastes - tastes.mean(1, keepdims=True))[logs.user, logs.tab]
    )
    logs.assign(y=random.random(len(logs)) < 1 / (1 + np.exp(-logit))).to_csv("train.csv")
    columns = ["noise", "row", "user", "item", "tab"]
    encoded = run_etl(**NEWS | {"categorical": columns, "past": {"every": "1h"}})
    keys = encoded.json("transform/transform.json")["past"]["counters"]
    assert sorted(keys[:2]) == [["item"], ["user", "tab"]]
    assert not any({"noise", "row"} & set(key) for key in keys)


def test_rows_need_a_time_and_a_condition_needs_a_truth_value():
    logs = news_logs(3, 5).astype({"t": str})
    logs.assign(t=logs["t"].where(logs.index != 4, "")).to_csv("train.csv", index=False)
    assert "line 6: column t is empty" in etl_error(**NEWS, valid="train.csv")
    logs.assign(kind="view").to_csv("train.csv", index=False)
    past = {"histories": {"read": {"of": "item", "by": "user", "where": "kind"}}}
    assert 'column kind holds "view"' in etl_error(**NEWS | {"past": past})


def test_logs_within_one_period_are_warned_of(capsys):
    news_logs(5).to_csv("train.csv", index=False)
    run_etl(**NEWS | {"past": {"counters": "item"}})
    assert "no row has a past" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"time": None}, "past needs the rows' times"),
        ({"split": {"by": "random"}}, "past needs a split by time"),
        ({"past": {"every": "hourly"}}, 'data.past.every: "hourly" is not a duration'),
        ({"past": {"every": 3600}}, "Write it like 15m"),
        ({"past": {"every": "5s"}}, "at least 1m"),
        ({"past": {"counters": []}}, "give counters or histories"),
        ({"past": {"counters": ["y"]}}, "cannot also be the label"),
        ({"past": {"counters": [["user", "tab"], ["tab", "user"]]}}, "tab and user twice"),
        ({"past": {"counters": ["tags"]}, "multi_valued": {"tags": "|"}}, "multi-valued tags"),
        ({"past": {"histories": {"h": {"of": "itm", "by": "user"}}}}, "Did you mean item?"),
        ({"past": {"histories": {"tab": {"of": "item", "by": "user"}}}}, "named like tab"),
    ],
)
def test_a_mistake_in_the_section_is_named(change, expected):
    with pytest.raises(ctrflow.UserError, match=expected):
        ctrflow.load_config(etl_config(**NEWS | change))
