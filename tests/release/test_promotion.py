"""The gate, the aliases and the live repository. `integration/test_publishing.py` adds Triton."""

import errno
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctrflow
from ctrflow import storage
from ctrflow.stages import promote
from support import SHOP, SMALL, shop_logs, write_config

WEAK = {"data.categorical": ["item"]}


@pytest.fixture
def shop(request, mlflow_client):
    """Runs a pipeline under a name of the test's own."""

    class Shop:
        name = re.sub(r"\W", "_", request.node.name)[:90]

        def run(self, out, settings=None):
            return ctrflow.run("config.yaml", out, settings or {})

        def aliases(self):
            found = mlflow_client.get_registered_model(self.name).aliases
            return {alias: int(version) for alias, version in found.items()}

        def versions(self):
            return len(mlflow_client.search_model_versions(f"name = '{self.name}'"))

    shop_logs(4000).to_csv("train.csv", index=False)
    shop_logs(2000, seed=1).to_csv("valid.csv", index=False)
    data, live = SHOP | {"valid": "valid.csv"}, {"repository": "live"}
    write_config(name=Shop.name, data=data, models={"m": SMALL}, promotion=live)
    return Shop()


def decision(out):
    return json.loads(Path(out, "promote/promotion.json").read_text())


def first_screen(out, model="m"):
    """The report's verdict and answers, as text."""
    page = Path(out, "evaluate", model, "report.html").read_text()
    part = page[page.index('<section class="verdict') : page.index('<section class="tiles')]
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", part)).split())


def assert_serves(out, folder="live"):
    rows = pd.read_csv("valid.csv")[:50]
    assert (ctrflow.load_model(folder).predict(rows) == ctrflow.load_model(out).predict(rows)).all()


def test_status_and_mlflow_tell_the_versions_apart(shop, cli, mlflow_client):
    assert "has no version yet" in cli("status", "config.yaml")
    lenient = {"promotion.auc_tolerance": 0.5, "promotion.loss_tolerance": 0.5}
    results = [shop.run("first"), shop.run("weak", WEAK | {"models.m.top_mlp": [3]})]
    shown = cli("status", "config.yaml")
    assert f"The champion is version 1. It is published as {shop.name} in live." in shown
    for result, start in zip(results, ("1 +champion +promoted", "2 +rejected"), strict=True):
        auc = f"{result.metrics['valid']['auc']:.4f}"
        assert re.search(f"^{start} +m +{auc}", shown, re.MULTILINE)
        name = mlflow_client.get_run(result.mlflow_run_id).info.run_name
        assert name.endswith(
            f" {result.metrics['valid']['auc']:.3f} m ({shop.name}, {result.outcome})"
        )
    assert re.search(r"Version 2: rejected on \S+ .*This config drops user", shown)
    loss = results[1].metrics["valid"]["auc"] - results[0].metrics["valid"]["auc"]
    assert re.search(rf"^2 +rejected.* version 1: AUC {loss:+.4f} ± 0\.0\d+$", shown, re.MULTILINE)
    assert "Its report is first/evaluate/m/report.html" in shown
    shop.run("weak", WEAK | {"models.m.top_mlp": [3]} | lenient)
    weak = mlflow_client.get_run(results[1].mlflow_run_id)
    assert weak.data.params["models.m.top_mlp"] == "[3]"
    assert weak.data.tags["promotion.auc_tolerance"] == "0.5"
    assert "@champion" not in mlflow_client.get_model_version(shop.name, 1).tags["ctrflow.verdict"]
    cli("rollback", "config.yaml")
    shutil.rmtree("live")
    shutil.rmtree("first")
    Path("weak").rename("first")  # as if a later run had used the same folder
    shown = cli("status", "config.yaml")
    assert f"Its report is report.html of the MLflow run {results[0].mlflow_run_id}" in shown
    assert "The champion is version 1. But live holds no version" in shown
    assert "Promotion is on hold" in shown
    assert re.search("^2 +rolled back", shown, re.MULTILINE)
    assert "Version 2 was rolled back to version 1." in shown
    for number, event in ((1, "Restored as version 1 on"), (2, "Rolled back to version 1 on")):
        run = mlflow_client.get_run(mlflow_client.get_model_version(shop.name, number).run_id)
        assert event in run.data.tags["mlflow.note.content"]


def test_a_worse_model_is_a_recorded_rejection_and_the_champion_stays(shop, cli, mlflow_client):
    first = shop.run("first")
    assert (first.outcome, first.version, first.reasons) == ("promoted", 1, [])
    assert first_screen("first").startswith(("Ship it", "Promoted, but worse than logistic"))
    assert "No champion to compare with" in first_screen("first")
    # It lacks a column that the champion needs, which the gate then reads from the input.
    summary = cli("run", "config.yaml", "--set=data.categorical=[item]")
    assert "version 2 is rejected" in summary
    assert "This config drops user, which version 1 uses" in summary
    assert "tritonserver" not in summary
    weak = decision(f"runs/{shop.name}")
    assert [check["passed"] for check in weak["checks"]] == [True] * 4 + [False] * 2
    assert weak["comparison"]["champion"]["auc"] == pytest.approx(first.metrics["valid"]["auc"])
    assert mlflow_client.get_model_version(shop.name, 2).tags["ctrflow.outcome"] == "rejected"
    assert shop.aliases() == {"champion": 1}
    assert_serves("first")
    aucs = [weak["comparison"][own]["auc"] for own in ("candidate", "champion")]
    for text in (summary, first_screen(f"runs/{shop.name}")):
        assert "Do not ship: the gate rejected it" in text
        assert "Worse than version 1" in text
        assert f"AUC {aucs[0]:.4f} against {aucs[1]:.4f} ({aucs[0] - aucs[1]:+.4f} ±" in text
        assert "Version 1 is the champion" in text
        assert re.search("Columns that matter +(item and price|price and item)", text)
        assert "Validated on valid.csv" in text

    lenient = {"promotion.auc_tolerance": 0.5, "promotion.loss_tolerance": 0.5}
    assert shop.run(f"runs/{shop.name}", WEAK | lenient).outcome == "promoted"
    assert (shop.aliases(), shop.versions()) == ({"champion": 2}, 2)
    assert first_screen(f"runs/{shop.name}").startswith("Promoted, but worse than version 1")
    assert shop.run("first").outcome == "superseded"
    assert re.match("Superseded.*Version 2 is the champion", first_screen("first"))
    assert shop.aliases() == {"champion": 2}, "a rerun must not push out a later model"


def test_a_loss_that_is_not_significant_passes(shop):
    shop_logs(150, seed=1).to_csv("valid.csv", index=False)
    shop.run("better", {"seed": 1})
    assert "worse (p = 0.0" in shop.run("worse").reasons[0]
    assert shop.run("worse", {"promotion.significance": 0.001}).outcome == "promoted"
    assert "worse, but not significantly" in str(decision("worse")["checks"])


def test_shuffled_labels_and_a_single_class_pass_no_gate(shop):
    for name in ("train.csv", "valid.csv"):
        logs = pd.read_csv(name)
        logs.assign(y=np.random.default_rng(0).permutation(logs["y"])).to_csv(name, index=False)
        assert "max_normalized_entropy" in str(shop.run("out").reasons)
    assert "promotion.min_auc is 0.55" in shop.run("out").reasons[0]
    assert "cannot be told from chance" in shop.run("out", {"promotion.min_auc": 0.5}).reasons[0]
    logs.assign(y=0).to_csv("valid.csv", index=False)
    result = shop.run("out", {"promotion.min_auc": 0})
    assert (result.outcome, result.reasons[0][:16]) == ("rejected", "AUC is undefined")
    assert re.match("Do not ship.*AUC is undefined.*There is no champion", first_screen("out"))
    assert shop.aliases() == {}
    assert not Path("live", shop.name).exists()


def test_calibration_is_gated_overall_and_in_slices_of_any_column(shop):
    valid = shop_logs(2000, seed=1).assign(country="de")
    abroad = shop_logs(300, seed=2, base=-2.5).assign(country="<b>fr")
    shop_logs(4000).assign(country="de").to_csv("train.csv", index=False)
    (valid := pd.concat([valid, abroad])).to_csv("valid.csv", index=False)
    result = shop.run("out", {"promotion.slices": ["country"], "evaluation.group_by": "user"})
    assert [bool(re.search('observed for "<b>fr"', reason)) for reason in result.reasons] == [True]

    valid["score"] = pd.read_parquet("out/evaluate/m/valid_scores.parquet")["score"].to_numpy()
    aucs, rows = np.transpose(
        [(roc_auc_score(u.y, u.score), len(u)) for _, u in valid.groupby("user")]
    )
    metrics = result.metrics["valid"]
    assert metrics["grouped_auc"] == pytest.approx(np.average(aucs, weights=rows))
    french = valid[valid.country != "de"]
    assert metrics["slices"]["country"][1]["calibration"] == pytest.approx(
        french.score.sum() / french.y.sum()
    )
    rates = f"predicts {french.score.mean():.1%} clicks, and {french.y.mean():.1%} are observed"
    assert re.search(f'Where country is "<b>fr".*{rates}', first_screen("out"))
    # The slices that nobody asked for are apart from the metrics.
    assert list(metrics["slices"]) == ["country"]
    (by_item,) = json.loads(Path("out/evaluate/m/slices.json").read_text()).values()
    assert {own["value"]: own["auc"] for own in by_item} == pytest.approx(
        {str(item): roc_auc_score(own.y, own.score) for item, own in valid.groupby("item")}
    )
    abroad.to_csv("valid.csv", index=False)
    assert "times the observed, and" in str(shop.run("out").reasons)


def test_no_model_is_gated_on_rows_that_it_trained_on(shop):
    cut = {"data.valid": None}
    assert shop.run("a", cut).outcome == "promoted"
    with Path("train.csv").open("a") as logs:
        shop_logs(500, seed=3).to_csv(logs, header=False, index=False)
    assert shop.run("a", cut).outcome == "promoted", "old rows keep their places, and their split"
    (reason,) = shop.run("a", cut | {"seed": 1}).reasons
    assert reason.startswith("The champion, version 2, trained on rows that are held out now")
    Path("copy.csv").write_bytes(Path("train.csv").read_bytes())
    leaking = shop.run("a", {"data.valid": "copy.csv"})
    assert [reason.split(" trained")[0] for reason in leaking.reasons] == [
        "This model",
        "The champion, version 2,",
    ]
    assert shop.aliases() == {"champion": 2}


def test_the_gate_runs_again_if_the_alias_moves_meanwhile(shop, monkeypatch, mlflow_client):
    shop.run("strong", {"promotion.to": "none"})
    run_gate = promote.run_gate

    def run_slowly(*arguments):
        result = run_gate(*arguments)
        mlflow_client.set_registered_model_alias(shop.name, "champion", 1)
        return result

    monkeypatch.setattr(promote, "run_gate", run_slowly)
    assert shop.run("weak", WEAK).outcome == "rejected"
    assert shop.aliases() == {"champion": 1}
    assert_serves("strong")


def test_a_challenger_waits_for_approval_and_a_rollback_holds_promotion(shop, cli):
    assert "has no champion" in cli("rollback", "config.yaml", status=2)
    shop.run("1", WEAK)
    assert "is the first champion" in cli("rollback", "config.yaml", status=2)
    printed = cli("run", "config.yaml", "--out=2", "--set=promotion.to=challenger")
    assert shop.aliases() == {"champion": 1, "challenger": 2}
    assert_serves("1")
    assert_serves("2", f"live/{shop.name}_challenger")
    assert re.search(
        "Better than version 1.*Version 1 is the champion.*2, this model, is the challenger",
        first_screen("2"),
    )
    cli(*re.search("Approve +ctrflow (.*)", printed)[1].split())
    assert (shop.aliases()["champion"], shop.versions()) == (2, 2)
    assert_serves("2")

    assert "Version 1 is the champion" in cli("rollback", "config.yaml")
    assert_serves("1")
    assert_serves("1", f"live/{shop.name}_challenger")
    assert "It was rolled back" in shop.run("2").reasons[0]
    assert shop.run("3", {"models.m.epochs": 4}).outcome == "held"
    assert first_screen("3").startswith("Wait: it passed the gate, but promotion is on hold")
    assert "never been the champion" in cli("rollback", "config.yaml", "--to=3", status=2)
    cli("rollback", "config.yaml", "--release")
    assert "It was rolled back" in shop.run("2", {"promotion.min_auc": 0.6}).reasons[0]
    assert shop.aliases()["champion"] == 1
    assert shop.run("3", {"models.m.epochs": 4}).outcome == "promoted"
    assert sorted(path.name for path in Path("live", shop.name).glob("[0-9]")) == ["1", "3"]
    cli("rollback", "config.yaml", "--to=2")
    assert_serves("2")


def test_a_challenger_is_retired_from_the_registry_and_the_repository(shop, cli, mlflow_client):
    assert "has no challenger" in cli("retire", "config.yaml")
    shop.run("1", WEAK)
    printed = cli("run", "config.yaml", "--out=2", "--set=promotion.to=challenger")
    output = cli(*re.search("Retire +ctrflow (.*)", printed)[1].split())
    assert "Version 2 is no longer the challenger" in output
    assert mlflow_client.get_model_version(shop.name, 2).tags["ctrflow.outcome"] == "retired"
    assert shop.run("2", {"promotion.to": "challenger"}).outcome == "superseded"
    assert re.match("Superseded.*it was retired", first_screen("2"))
    assert shop.aliases() == {"champion": 1}
    assert not list(Path("live").glob(f"{shop.name}_challenger*"))
    assert_serves("1")
    assert shop.run("3", {"promotion.to": "challenger", "seed": 1}).outcome == "challenger"
    assert_serves("3", f"live/{shop.name}_challenger")


def test_a_model_that_ranks_worse_within_groups_is_rejected_though_its_auc_rose(shop, cli):
    """The users differ more than the items do. Only the items can be ranked for one user."""
    random = np.random.default_rng(0)
    tastes, appeals = random.normal(0, 1.5, 40), random.normal(0, 0.6, 25)
    for name in ("train.csv", "valid.csv"):
        logs = pd.DataFrame(random.integers([40, 25], size=(5000, 2)), columns=["user", "item"])
        logs["y"] = (random.logistic(size=5000) < tastes[logs.user] + appeals[logs.item]) * 1
        logs.to_csv(name, index=False)
    grouped = {"data.dense": [], "models.m.bottom_mlp": None, "evaluation.group_by": "user"}
    shop.run("items", grouped | WEAK)
    by_user = [f"--set={key}={json.dumps(value)}" for key, value in grouped.items()]
    by_user += ["--set=data.categorical=[user]", "--out=users"]
    assert re.search(
        r"FAIL +Grouped AUC is 0.5000, against 0.6", cli("run", "config.yaml", *by_user)
    )
    comparison = decision("users")["comparison"]
    assert comparison["candidate"]["auc"] > comparison["champion"]["auc"] + 0.05
    logs["score"] = ctrflow.load_model("items").predict(logs)
    aucs, rows = np.transpose(
        [(roc_auc_score(u.y, u.score), len(u)) for _, u in logs.groupby("user") if u.y.std()]
    )
    assert comparison["champion"]["grouped_auc"] == pytest.approx(np.average(aucs, weights=rows))
    assert shop.aliases() == {"champion": 1}
    mixed = "Better than version 1 in AUC and log loss, but worse in AUC by user"
    assert mixed in first_screen("users")

    printed = cli("run", "config.yaml", *by_user[:-2], "--out=both")
    for metric in ("AUC", "Grouped AUC", "Normalised entropy"):
        assert re.search(rf"pass +{metric} is 0\.\d+, against 0\.\d+ for version 1", printed)
    assert shop.aliases() == {"champion": 3}


def test_a_leak_stops_promotion_and_an_honest_config_can_replace_a_leaking_champion(
    shop, cli, mlflow_client
):
    for name in ("train.csv", "valid.csv"):
        logs = pd.read_csv(name)
        dwell = np.random.default_rng(0).lognormal(4 * logs["y"])
        logs.assign(dwell=dwell).to_csv(name, index=False)
    leaking = ["config.yaml", "--set=data.dense=[price, dwell]", "--out=leak"]
    named = "The feature dwell alone gives an AUC of 0.99"
    assert f"warning: {named}" in cli("etl", *leaking)
    for stage in ("train", "evaluate"):
        cli(stage, *leaking)
    assert named in Path("leak/evaluate/m/report.html").read_text()
    assert first_screen("leak").startswith("Do not ship: the label seems to leak")
    cli("run", *leaking, "--set=promotion.against_champion=false")
    assert (decision("leak")["outcome"], shop.aliases()) == ("rejected", {})
    assert named in decision("leak")["summary"]
    assert named in Path("leak/evaluate/m/report.html").read_text()
    accepting = "--set=promotion.accepted_features="
    assert "Did you mean dwell?" in cli("run", *leaking, f"{accepting}dwel", status=2)
    assert "warning" not in cli("run", *leaking, f"{accepting}dwell")
    assert shop.aliases() == {"champion": 1}

    advice = shop.run("honest", {"promotion.to": "challenger"}).reasons[-1]
    assert "This config drops dwell, which version 1 uses" in advice
    assert "It was not compared" in cli(*re.search("`ctrflow (.*)`", advice)[1].split())
    assert shop.aliases() == {"champion": 2}
    shop.run("honest")
    assert "It was the champion already" in decision("honest")["summary"]
    assert (
        "against_champion is false"
        in mlflow_client.get_model_version(shop.name, 2).tags["ctrflow.verdict"]
    )


def test_publishing_touches_no_model_of_the_users(shop):
    theirs = Path(f"live/{shop.name}_model/config.pbtxt")
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    with pytest.raises(ctrflow.UserError, match="is in the way, and promotion did not publish it"):
        shop.run("out")
    assert (theirs.read_text(), shop.aliases()) == ("mine", {})


def test_a_champion_whose_files_are_lost_is_named_with_the_way_out(shop, mlflow_client):
    shutil.rmtree(mlflow_client.get_run(shop.run("a").mlflow_run_id).info.artifact_uri)
    (reason,) = shop.run("b", {"seed": 1}).reasons
    assert re.search("MLflow has lost export of version 1.*against_champion: false", reason)


def test_regression_is_gated_by_rmse(shop):
    label = {"data.label": {"column": "p", "task": "regression"}}
    assert shop.run("a", label).outcome == "promoted"
    reasons = shop.run("b", label | WEAK | {"promotion.max_rmse": 0.01}).reasons
    assert [reason[:9] for reason in reasons] == ["The RMSE ", "RMSE is 0"]
    assert re.search(r"Worse than version 1 On the same rows.*: RMSE 0\.", first_screen("b"))
    assert "It predicts a regression label" in shop.run("b").reasons[0]


def test_one_failed_candidate_does_not_stop_the_others(shop, cli):
    wild = json.dumps(SMALL | {"optimizer": "sgd", "learning_rate": 1e30})
    output = cli("run", "config.yaml", "--out=out", f"--set=models.wild={wild}")
    assert "model wild failed, and the others continue. The loss" in output
    assert shop.aliases() == {"champion": 1}


def test_a_copy_that_fails_leaves_no_model_for_triton_to_stumble_on(shop, cli, monkeypatch):
    copy_file = storage.copy_file

    def copy_until_full(source, target):
        if "live" in target.parts and target.name == "model.onnx":
            raise OSError(errno.ENOSPC, "No space left on device")
        copy_file(source, target)

    with monkeypatch.context() as full_disk:
        full_disk.setattr(storage, "copy_file", copy_until_full)
        output = cli("run", "config.yaml", "--out=run", status=1)
    assert f"No space left on the disk of {Path('live').absolute()}," in output
    assert "the same command resumes" in output
    assert not [path for path in Path("live").iterdir() if path.is_dir()]
    assert "tritonserver" in cli("run", "config.yaml", "--out=run")
    assert shop.aliases() == {"champion": 1}
    assert_serves("run")
