"""`Model.rank` gives the scores that `predict` gives the whole rows."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ctrflow
import signals
from past_support import NEWS, news_logs
from support import SHOP, write_config, write_every_feature

CONTEXT = ["user", "when", "tags", "score", "last_item"]


def assert_ranks_as_predicted(model, context, items, task=None):
    rows = items.assign(**{name: [value] * len(items) for name, value in context.items()})
    due = model.predict(rows, task)
    places, scores = model.rank(context, items, task=task)
    assert sorted(places) == list(range(len(items)))
    assert (np.diff(scores) <= 0).all()
    np.testing.assert_allclose(scores, due[places], 1e-5, 1e-5)


def split(rows, context, at=0):
    return rows[context].iloc[at].to_dict(), rows.drop(columns=context)


@pytest.fixture(scope="module")
def every(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranking")
    settings = {"models.main": {"epochs": 2}, "export.max_batch_size": 500, "promotion.to": "none"}
    config = write_every_feature(folder, export={"rank": {"context": CONTEXT}})
    ctrflow.run(config, folder / "out", settings)
    rows = pd.read_csv(folder / "fresh.csv", dtype=str, keep_default_na=False)
    return ctrflow.load_model(folder / "out"), rows


@pytest.mark.parametrize("context", [CONTEXT, ["user"], [*CONTEXT, "item", "price"], []])
@pytest.mark.parametrize("at", [0, 1, 7, 9])  # a missing user, a known one and an unknown one
def test_any_inputs_may_be_the_context(every, context, at):
    model, rows = every
    assert_ranks_as_predicted(model, *split(rows, context, at))


@pytest.mark.parametrize("export", ["today", "release_1"])
def test_an_export_without_the_setting_ranks_too(export, request):
    folder = request.getfixturevalue(export)
    rows = pd.read_csv(folder / "fresh.csv", dtype=str, keep_default_na=False)
    assert_ranks_as_predicted(ctrflow.load_model(folder / "out"), *split(rows, CONTEXT, 1))


def test_every_form_of_items_gives_the_same_answer(every):
    model, rows = every
    context, items = split(rows, CONTEXT, 1)
    typed = items.assign(price=pd.to_numeric(items["price"]))
    due = model.rank(context, items)
    for form in (
        typed,
        typed.to_dict("list"),
        typed.to_dict("records"),
        pa.Table.from_pandas(typed),
        pl.from_pandas(typed),
        pl.from_pandas(typed).lazy(),
        typed.rename(columns=str.title),
    ):
        np.testing.assert_array_equal(model.rank(rows[CONTEXT][1:2], form), due)


def test_bare_ids_get_their_other_columns_from_the_join(every):
    model, rows = every
    context, ids = rows.drop(columns="item").iloc[1].to_dict(), [3, 99, 3, 0, 17]
    due = model.predict(pd.DataFrame([context | {"item": own} for own in ids]))
    for form in (
        ids,
        np.array(ids),
        pd.Series(ids),
        pl.Series(ids),
        pa.array(ids),
        list(map(str, ids)),
    ):
        places, scores = model.rank(context, form, top=4)
        np.testing.assert_allclose(scores, np.sort(due)[::-1][:4], atol=1e-5)
        np.testing.assert_allclose(scores, due[places], atol=1e-5)


def test_a_masked_number_is_missing(every):
    model, rows = every
    context, items = split(rows[:2], CONTEXT, 1)
    masked = items.to_dict("list") | {"price": np.ma.array([1.0, 500.0], mask=[False, True])}
    due = model.rank(context, items.assign(price=[1.0, None]))
    np.testing.assert_array_equal(model.rank(context, masked), due)


def test_no_items_one_item_and_a_top_past_their_number(every):
    model, rows = every
    context, items = split(rows, CONTEXT, 1)
    for some, top, count in ((items[:0], 3, 0), ([], None, 0), (items[:1], 5, 1), (items, 0, 0)):
        assert list(map(len, model.rank(context, some, top))) == [count, count]


def test_mistakes_are_named(every):
    model, rows = every
    context, items = split(rows, CONTEXT, 1)
    for arguments, message in (
        ((context, pd.concat([items] * 3)), "600 items, and the limit is 500"),
        ((context, items, -1), "top is"),
        ((context, rows), "is in the context and in the items"),
        ((context, items.drop(columns="device")), "device"),
        ((context, items.assign(USER="u1")), "user is in the context and in the items"),
        ((rows.iloc[1].to_dict(), {"itme": [1, 2]}), "none of the model's inputs.* mean item"),
        ((context, [{}, {}]), "empty dicts"),
        ((context, {"item": [], "price": [1]}), "differ in length"),
        ((context, items[:2].assign(item=["1", "junk"])), 'row 2: column item holds "junk"'),
        ((context, [1, 2]), "It lacks"),
        ((context | {"when": "yesterday"}, items), "column when holds"),
        ((context, items.assign(price="cheap")), "price"),
        ((rows[CONTEXT], items), "a frame of one row"),
    ):
        with pytest.raises(ctrflow.UserError, match=message):
            model.rank(*arguments)


@pytest.mark.parametrize(
    ("context", "message"),
    [(["usr"], "Did you mean user"), (["price", "user", "item"], "Leave out those of the items")],
)
def test_the_context_is_checked_with_the_config(context, message):
    with pytest.raises(ctrflow.UserError, match=message):
        ctrflow.load_config({"name": "a", "data": SHOP, "export": {"rank": {"context": context}}})


def test_counters_and_histories_of_the_context():
    (logs := news_logs(26)).to_csv("train.csv", index=False)
    export = {"rank": {"context": ["user", "tab"]}}
    config = write_config(data=NEWS | {"train": "train.csv"}, export=export)
    model = ctrflow.load_model(ctrflow.run(config, "out", {"promotion.to": "none"}).out)
    for at in (0, 50):
        rows = logs[["user", "tab", "item"]].tail(60)
        assert_ranks_as_predicted(model, *split(rows, ["user", "tab"], at))


def test_tasks_sequences_and_vectors_are_ranked_by_the_blend():
    signals.all_four(2000).to_parquet("train.parquet")
    rows = signals.as_request(signals.all_four(50, seed=1))
    context = [name for name in rows if name != "item"]
    export = {"blend": {"label": 1, "buy": -2}, "rank": {"context": context}}
    config = write_config(data=signals.ALL_FOUR, export=export, promotion={"to": "none"})
    model = ctrflow.load_model(ctrflow.run(config, "out").out)
    once, items = split(rows, context, 3)
    for task in ("label", "buy", "blend"):
        assert_ranks_as_predicted(model, once, items, task)
    np.testing.assert_array_equal(model.rank(once, items), model.rank(once, items, task="blend"))
    due = model.rank(once | {"query": None}, items)
    for missing in ([], [np.nan] * 6):
        assert_ranks_as_predicted(model, once | {"query": missing}, items, "blend")
        np.testing.assert_array_equal(model.rank(once | {"query": missing}, items), due)
    for printed in ("(3, 19)", "[np.int64(3), np.int64(19)]"):
        ranked = model.rank(once | {"recent": printed}, items)
        np.testing.assert_array_equal(ranked, model.rank(once | {"recent": "3|19"}, items))
    with pytest.raises(ctrflow.UserError, match="was shortened"):
        model.rank(once | {"recent": "[1 2 ... 8 9]"}, items)


def test_a_file_of_many_blocks_is_scored_in_order(today, cli, monkeypatch):
    monkeypatch.setattr("ctrflow.serving.file_scoring._BLOCK_BYTES", 2000)
    monkeypatch.setattr("ctrflow.serving.file_scoring.usable_cores", lambda: 4)
    monkeypatch.setattr("ctrflow.progress.SECONDS_BETWEEN_LOG_LINES", 0)
    rows = pd.read_csv(today / "train.csv", dtype=str, keep_default_na=False)
    printed = cli("predict", today / "out", today / "train.csv", "-o", "s.parquet", "--keep=user")
    scored = pd.read_parquet("s.parquet")
    assert list(scored["user"]) == list(rows["user"])
    due = ctrflow.load_model(today / "out").predict(rows)
    np.testing.assert_allclose(scored["score"], due, atol=1e-6)
    assert all(f"predict: {share}%" in printed for share in (50, 100))
