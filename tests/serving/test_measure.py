"""`ctrflow measure`, against scikit-learn on `predict`'s scores and the runs' own metrics."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_squared_error, ndcg_score, roc_auc_score

import ctrflow
from ctrflow.evaluation.own_past import caveat
from past_support import DAY, HOUR, NEWS, START, news_logs, write_news_days
from support import day, read, shop_logs, stage, write_config

LOGISTIC = {"main": {"architecture": "logistic", "batch_size": 128, "epochs": 2}}


def measure(*models, on, evaluation=(), **settings):
    overrides = [part for key, own in settings.items() for part in ("--set", f"data.{key}={own}")]
    overrides += [f"--set=evaluation.{own}" for own in evaluation]
    stage("measure", *models, "--on", on, "-o", "measured", *overrides)
    return list(read("measured/metrics.json").values())


def test_two_releases_are_compared_on_the_same_weighted_rows(today, release_1, capsys):
    rows = pd.read_csv(today / "train.csv", dtype=str, keep_default_na=False)[::-1]
    rows.to_csv("rows.csv", index=False)
    shutil.copytree(release_1 / "out/export/model_repository", odd := "<b>old")
    first, second, same = measure(odd, today / "out", "models:/served/1", on="rows.csv")
    assert list(read("measured/metrics.json"))[::2] == [odd, "models:/served/1"]
    labels, weights = rows["y"].astype(int).to_numpy(), rows["w"].astype(float).to_numpy()
    scores = [ctrflow.load_model(own).predict(rows) for own in (odd, today / "out")]
    for found, own in zip((first, second), scores, strict=True):
        assert found["rows"] == len(rows)
        assert ["side table lacks the item" in own for own in found["warnings"]] == [True]
        assert found["auc"] == pytest.approx(roc_auc_score(labels, own, sample_weight=weights))
        assert found["log_loss"] == pytest.approx(log_loss(labels, own, sample_weight=weights))
    assert same == second
    assert f"{second['auc']:.4f}" in capsys.readouterr().out
    page = Path("measured/report.html").read_text()
    assert "&lt;b&gt;old" in page
    assert "<b>old" not in page
    assert page.count("<svg") == 3

    first, second = measure(odd, today / "out", on="rows.csv", weight="null")
    assert first["auc"] == pytest.approx(roc_auc_score(labels, scores[0]))
    assert second["difference"]["auc"] == second["auc"] - first["auc"]


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """Two models of `stars` above 3, the first of which does not know the item."""
    folder, logs = tmp_path_factory.mktemp("rated"), shop_logs(6000)
    logs = logs.assign(stars=2 + 3 * logs["y"], spent=logs["p"] * 10).drop(columns="y")
    logs[:4000].to_csv(folder / "train.csv", index=False)
    logs[4000:].to_csv(folder / "new.csv", index=False)
    models = {"main": LOGISTIC["main"] | {"architecture": "shared_bottom"}}
    for name, columns in {"weak": ["user"], "strong": ["user", "item"]}.items():
        data = {
            "train": str(folder / "train.csv"),
            "label": {"column": "stars", "above": 3},
            "tasks": {"spent": {"column": "spent", "task": "regression"}},
            "dense": ["price"],
            "categorical": columns,
        }
        ctrflow.run({"name": f"measured_{name}", "data": data, "models": models}, folder / name)
    return folder


def test_differences_have_the_standard_errors_of_a_bootstrap(rated):
    shutil.copytree(rated / "strong/export/model_repository", "strong")
    weak, strong = measure(rated / "weak", "strong", on=rated / "new.csv")
    rows = pd.read_csv(rated / "new.csv")
    labels, spent = (rows["stars"] > 3).to_numpy(), rows["spent"].to_numpy()
    models = [ctrflow.load_model(rated / name) for name in ("weak", "strong")]
    draws = np.random.default_rng(0).integers(len(rows), size=(100, len(rows)))

    def rmse(truth, scores):
        return mean_squared_error(truth, scores) ** 0.5

    for found, key, metric, truth, task in (
        (strong, "auc", roc_auc_score, labels, None),
        (strong, "log_loss", log_loss, labels, None),
        (strong["tasks"]["spent"], "rmse", rmse, spent, "spent"),
    ):
        a, b = (model.predict(rows, task).astype(float) for model in models)
        gaps = [metric(truth[at], b[at]) - metric(truth[at], a[at]) for at in draws]
        assert found["difference"][key] == pytest.approx(metric(truth, b) - metric(truth, a), 1e-4)
        assert found["difference"][f"{key}_standard_error"] == pytest.approx(np.std(gaps), 0.2)
        margin = 1.96 * found["difference"][f"{key}_standard_error"]
        assert f"± {margin:.4f}" in Path("measured/report.html").read_text()
    assert "difference" not in weak


def test_rows_are_grouped_and_sliced_by_columns_that_no_model_uses(rated, capsys):
    rows = pd.read_csv(rated / "new.csv")
    rows = rows.assign(visit=rows.index // 8, shop=np.where(rows.index % 3, "<i>a", ""))
    rows.to_csv("rows.csv", index=False)
    names, asked = (rated / "weak", rated / "strong"), ["group_by=visit", "slices=[shop]"]
    weak, strong = measure(*names, on="rows.csv", evaluation=asked)
    rows = rows.assign(y=rows["stars"] > 3, score=ctrflow.load_model(names[1]).predict(rows))

    def grouped_auc(part):
        visits = [own for _, own in part.groupby("visit") if own.y.nunique() == 2]
        aucs = [roc_auc_score(own.y, own.score) for own in visits]
        return np.average(aucs, weights=list(map(len, visits)))

    clicked = rows[rows.groupby("visit").y.transform("any")]
    lists = (clicked[name].to_numpy(float).reshape(-1, 8) for name in ("y", "score"))
    assert strong["ndcg"] == pytest.approx(ndcg_score(*lists))
    assert strong["grouped_auc"] == pytest.approx(grouped_auc(rows))
    assert strong["difference"]["grouped_auc"] == strong["grouped_auc"] - weak["grouped_auc"]
    assert [own["value"] for own in strong["slices"]["shop"]] == ["<i>a", ""]
    missing = strong["slices"]["shop"][1]
    assert missing["grouped_auc"] == pytest.approx(grouped_auc(rows[rows["shop"] == ""]))
    assert f"{missing['grouped_auc']:.4f}" in capsys.readouterr().out
    assert "&lt;i&gt;a" in Path("measured/report.html").read_text()
    with pytest.raises(ctrflow.UserError, match=r"--set evaluation: .*no column visits"):
        measure(*names, on="rows.csv", evaluation=["group_by=visits"])


def test_the_label_can_be_redefined_but_never_as_an_input(rated):
    model, rows = rated / "strong", pd.read_csv(rated / "new.csv")
    (due,) = measure(model, on=rated / "new.csv")
    rows.assign(liked=rows["stars"] > 3).drop(columns=["stars", "spent"]).to_parquet("b.parquet")
    with pytest.raises(ctrflow.UserError, match=r"no column stars.*--set data\.label=COLUMN"):
        measure(model, on="b.parquet")
    (found,) = measure(model, on="b.parquet", label="liked")
    assert found["auc"] == due["auc"]
    assert "tasks" not in found
    assert "task spent is not measured" in found["warnings"][0]
    with pytest.raises(ctrflow.UserError, match="would see the labels"):
        measure(model, on="b.parquet", **{"label.column": "price"})


def test_bad_rows_and_training_files_are_named(rated):
    text = (rated / "train.csv").read_text()
    Path("copy.csv").write_text(text + "cheap,u1,1,0.5,5,1\n")
    with pytest.raises(ctrflow.UserError, match="line 4002: column price"):
        measure(rated / "weak", on="copy.csv")
    weak, strong = measure(rated / "weak", rated / "strong", on="copy.csv", bad_rows="skip")
    assert weak["rows"] == 4000
    assert strong["difference"]["auc"] > 0
    assert "trained on rows of copy.csv" in weak["warnings"][0]
    assert "1 bad row" in weak["warnings"][1]
    Path("copy.csv").write_text(text.partition("\n")[0])
    with pytest.raises(ctrflow.UserError, match="no rows"):
        measure(rated / "weak", on="copy.csv")


def test_all_files_are_measured_and_unknown_values_are_reported(rated, cli, capsys):
    rows = pd.read_csv(rated / "new.csv").assign(item="unheard of", w=2)
    rows[:500].to_csv("a.csv", index=False)
    rows[500:].to_csv("b.csv", index=False)
    start = ["measure", rated / "weak", rated / "strong", "-o", "measured", "--on", "a.csv"]
    assert "weighted by w" in cli(*start, "--on", "b.csv", "--set", "data.weight=w")
    weak, strong = read("measured/metrics.json").values()
    assert weak["rows"] == len(rows)
    assert "warnings" not in weak
    assert "100% of column item is unknown" in strong["warnings"][0]
    assert "100% of column item is unknown" in Path("measured/report.html").read_text()
    with pytest.raises(SystemExit):
        cli(*start, "b.csv")
    assert "put a glob in quotes" in capsys.readouterr().err


def test_rows_that_tell_nothing_are_named(rated, cli):
    rows, models = pd.read_csv(rated / "new.csv"), (rated / "weak", rated / "strong")
    rows.assign(w=0, stars=1).to_csv("rows.csv", index=False)
    with pytest.raises(ctrflow.UserError, match="weight w is 0 in every row"):
        measure(*models, on="rows.csv", weight="w")
    assert "all rows have the same label" in measure(*models, on="rows.csv")[0]["warnings"][0]
    message = cli("measure", *models, "--on", "{date}.csv", "-o", "measured", status=2)
    assert "Write the day there" in message


def test_a_regression_is_measured_beside_a_binary_model_but_not_compared(rated):
    data = {"train": str(rated / "train.csv"), "categorical": ["item"]}
    data |= {"label": {"column": "stars", "task": "regression"}}
    ctrflow.run({"name": "measured_stars", "data": data, "models": LOGISTIC}, "stars")
    models, rows = (rated / "weak", "stars"), rated / "new.csv"
    _, stars = measure(*models, on=rows, evaluation=["group_by=user"])
    assert "difference" not in stars
    assert "no effect on a regression" in stars["warnings"][0]
    assert "predicts a regression outcome, and the first model a binary" in stars["warnings"][1]
    with pytest.raises(ctrflow.UserError, match="measure it apart"):
        measure(*models, on=rows, label="{column: stars, above: 3}")


@pytest.mark.parametrize("name", ["metrics.json", "report.html"])
def test_a_file_of_the_user_is_never_replaced(rated, name):
    measure(rated / "weak", on=rated / "new.csv")
    Path("measured", name).write_text("{}")
    with pytest.raises(ctrflow.UserError, match=f"{name} is in the way"):
        measure(rated / "weak", on=rated / "new.csv")
    assert Path("measured", name).read_text() == "{}"


def same_figures(found, due):
    return all(found[key] == pytest.approx(due[key], 1e-5) for key in ("rows", "auc", "log_loss"))


def test_counters_are_those_of_the_rows_own_time():
    logs = news_logs(44)
    hours = (logs["t"] - START) // HOUR
    spans = {"train": (0, 29), "valid": (30, 39), "later": (40, 43), "both": (30, 43)}
    for name, span in spans.items():
        logs[hours.between(*span)].to_csv(f"{name}.csv", index=False)
    config = write_config(name="measured_news", data=NEWS | {"valid": "valid.csv"}, models=LOGISTIC)
    due = ctrflow.run(config, "run").metrics["valid"]
    shutil.copytree("run/export/model_repository", "bare")

    # The export's snapshot holds these rows, so the run's logs are counted again.
    pd.read_csv("valid.csv").to_parquet("valid.parquet")
    for found in measure("run", "models:/measured_news/1", on="valid.parquet"):
        assert same_figures(found, due)
        assert "warnings" not in found
    assert same_figures(measure("bare", on="valid.csv", train="train.csv")[0], due)

    # Later rows get what a server that is refreshed every hour would give.
    scores, model = [], "bare"
    for hour, rows in logs[hours >= 40].groupby(hours):
        scores += ctrflow.load_model(model).predict(rows).tolist()
        rows.to_csv(f"{hour}.csv", index=False)
        stage("refresh", config, "--from", model, "--logs", f"{hour}.csv", "--out", f"at{hour}")
        model = f"at{hour}"
    (later,) = measure("bare", on="later.csv")
    assert later["log_loss"] == pytest.approx(log_loss(logs["y"][hours >= 40], scores), 1e-5)
    (both,) = measure("run", on="both.csv")
    total = due["log_loss"] * due["rows"] + later["log_loss"] * later["rows"]
    assert both["log_loss"] == pytest.approx(total / both["rows"], 1e-5)

    # A user's own clicks move that user's later scores, which the grouped metrics punish.
    for rows, column, notes in (("later", "user", 1), ("later", "y", 0), ("40", "user", 0)):
        (found,) = measure("bare", on=f"{rows}.csv", evaluation=[f"group_by={column}"])
        assert str(found.get("warnings")).count("Group by a request") == notes

    # Without the logs, no score of one period may depend on that period's labels.
    rows = logs[hours == 43]
    rows.assign(y=1 - rows["y"]).to_csv("flipped.csv", index=False)
    (found,), (flipped,) = (measure(model, on=name) for name in ("43.csv", "flipped.csv"))
    assert "start empty" in found["warnings"][0]
    assert found["mean_score"] == flipped["mean_score"]
    leaked = ctrflow.load_model(model).predict(rows)
    assert found["auc"] < roc_auc_score(rows["y"], leaked)


def test_a_daily_model_gets_its_stored_state_and_each_days_side_table():
    write_news_days(news_logs(4 * DAY // HOUR, 40))
    Path("items").mkdir()
    for number in range(1, 5):
        drawn = np.random.default_rng(number).random((2, 110))
        side = {"item": range(110), "stock": drawn[0], "shelf": (5 * drawn[1]).astype(int)}
        pd.DataFrame(side).to_csv(f"items/{day(number)}.csv", index=False)
    data = NEWS | {
        "train": "logs/{date}.csv",
        "dense": ["stock"],
        "categorical": ["user", "item", "tab", "shelf"],
        "joins": [{"path": "items/{date}.csv", "key": "item", "take": ["stock", "shelf"]}],
    }
    config = write_config(
        name="measured_daily",
        data=data,
        models=LOGISTIC,
        daily={"train_days": 1, "delay_days": 0},
        evaluation={"group_by": "user", "slices": ["shelf"]},
    )
    for number in (3, 4):
        result = ctrflow.run(config, f"run{number}", {"daily.date": day(number)})
    shutil.copy(f"logs/{day(4)}.csv", "copy.csv")
    due = result.metrics["valid"]
    for name in (f"logs/{day(4)}.csv", "copy.csv"):
        (found,) = measure("run4", on=name)
        assert same_figures(found, due)
        assert found["mrr"] == pytest.approx(due["mrr"], 1e-3)
        for key in ("rows", "log_loss"):
            ours, theirs = ([own[key] for own in of["slices"]["shelf"]] for of in (found, due))
            assert ours == pytest.approx(theirs, 1e-5)
        assert found["warnings"] == [caveat("user")]

    # The earlier model's export has the side table of day 3, and the rows get that of day 4.
    (found,) = measure("run3", on="copy.csv")
    pd.read_csv("copy.csv").merge(pd.read_csv(f"items/{day(4)}.csv")).to_csv("brought.csv")
    shutil.copytree("run3/export/model_repository", "bare")
    (brought,), (stale,) = (measure("bare", on=name) for name in ("brought.csv", "copy.csv"))
    assert same_figures(found, brought)
    assert not same_figures(found, stale)
    assert "stock, shelf from its export's side table" in stale["warnings"][0]
