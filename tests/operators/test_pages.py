"""What Airflow shows: the generated docs, a run's log and its verdict."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from markdown_it import MarkdownIt

from past_support import NEWS
from support import DAILY, ROOT, SHOP, day, write_config, write_days

ODD = "``<img src=x> *a* [b](c) | {{ 7 * 7 }}\n# d.md`"


def tokens(markdown):
    """As a CommonMark parser reads it: each inline token's text, by its kind."""
    found = {}
    for block in MarkdownIt().parse(markdown):
        for token in block.children or ():
            found.setdefault(token.type, []).append(token.content)
    return found


def test_dags_and_all_their_tasks_have_docs_from_the_config():
    from ctrflow_airflow.factory import build_dags

    data = NEWS | {"train": "logs/{date}.csv", "dense": [ODD], "tasks": {"like": "liked"}}
    write_config(
        name="news",
        data=data,
        models={"a": {"architecture": "mmoe", "epochs": 3}, "b": {"search": {"trials": 5}}},
        daily={"incremental": True, "train_days": 4, "keep_runs": 9, "marker": "/{date}/done"},
        promotion={"min_auc": 0.61, "repository": "s3://bucket/live.md"},
    )
    dags = build_dags(".")
    dag, refresh = dags["news"], dags["news.refresh"]
    assert dag.description.startswith("Predicts y, like from daily logs: trains a, b")
    assert "champion of news" in refresh.description
    for page, facts in {
        dag.doc_md: ["logs/{date}.csv", "the 4 days before", "score_like", "user + tab", "0.61"],
        refresh.doc_md: ["each period of 1h", "s3://bucket/live.md"],
        dag.get_task("wait").doc_md: ["/{date}/done"],
        dag.get_task("train_a").doc_md: ["mmoe", "epochs: 3"],
        dag.get_task("train_b").doc_md: ["5 trials"],
        dag.get_task("promote").doc_md: ["at least 0.61", "s3://bucket/live.md"],
        dag.get_task("tidy").doc_md: ["the newest 9"],
    }.items():
        assert [fact for fact in facts if fact not in "".join(tokens(page)["text"])] == []
    for own in (dag, refresh, *dag.tasks, *refresh.tasks):
        assert not own.doc_md.endswith(".md")
        assert set(tokens(own.doc_md)) <= {"text", "strong_open", "strong_close"}
    (etl := dag.get_task("etl")).render_template_fields({})
    assert ODD.replace("\n", " ") in tokens(etl.doc_md)["text"]


def test_a_users_own_docs_win():
    from airflow.sdk import DAG

    from ctrflow_airflow.factory import build_dag, build_task_group

    config = write_config(data=SHOP)
    own = {"doc_md": "Task.", "map_index_template": "mine"}
    dag = build_dag(config, description="Short.", doc_md="Long.", default_args=own)
    assert (dag.description, dag.doc_md) == ("Short.", "Long.")
    assert {(task.doc_md, task.map_index_template) for task in dag.tasks} == {("Task.", "mine")}
    with DAG("mine") as dag:
        usual = build_task_group(config, group_id="a", overrides=["promotion.min_auc=0.7"])
        given = build_task_group(config, group_id="b", tooltip="Short.", doc_md="Long.")
    assert usual.tooltip.startswith("Predicts y")
    assert "at least 0.7." in usual.doc_md
    assert "at least 0.7." in dag.get_task("a.promote").doc_md
    assert (given.tooltip, given.doc_md, dag.doc_md) == ("Short.", "Long.", None)


def test_the_docs_are_the_same_in_each_parse(monkeypatch):
    from ctrflow_airflow.factory import build_dag

    config, pages = write_config(data=DAILY, daily={"date": "today"}), set()
    for today in (day(1), day(2)):
        monkeypatch.setattr("ctrflow.config.daily.today", lambda today=today: today)
        dag = build_dag(config)
        pages.add("".join(own.doc_md for own in (dag, *dag.tasks)))
    code = (
        "import sys; from ctrflow.config import load_config; from ctrflow_airflow import docs\n"
        "config = load_config(sys.argv[1])\n"
        "print(docs.of_pipeline(config, ''), docs.of_tasks(config))"
    )
    command = [sys.executable, "-c", code, ROOT / "configs/kuairand.yaml"]
    printed = {
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    }
    assert (len(pages), len(printed)) == (1, 1)


def test_plan_states_the_date_and_each_splits_days(cli):
    write_days(range(1, 8), rows=20)
    daily = {"train_days": 4, "test_days": 2, "exclude": [day(3)]}
    config = write_config(name="stated", data=DAILY | {"test": DAILY["train"]}, daily=daily)
    printed = cli("plan", config, "--date", day(8))
    assert f"plan: the run's date is {day(8)}\n" in printed
    assert (
        f"plan: training on {day(1)} to {day(2)}, {day(4)}; validation on {day(5)}; "
        f"testing on {day(6)} to {day(7)}\n"
    ) in printed
    assert "no warm start, since daily.incremental is off" in printed


def executed(task, notes, status=0, **context):
    """With a script in the interpreter's place. Returns the task's XComs and its log."""
    Path("notes").write_text(json.dumps(notes))
    Path("python").write_text(f"#!/bin/sh\ncat notes >$CTRFLOW_NOTES\nexit {status}\n")
    Path("python").chmod(0o755)
    task.python, instance = os.path.abspath("python"), mock.Mock(log_url=None)
    with mock.patch.object(task, "_say") as say:
        task.execute({"run_id": "a", "ti": instance, **context})
    pushed = dict(call.args for call in instance.xcom_push.call_args_list)
    return pushed, [call.args[0] for call in say.call_args_list]


def test_the_log_has_each_value_that_the_form_changed(tmp_path):
    from ctrflow_airflow.factory import build_dag

    models = {"a": {"epochs": 2}, "b": {"epochs": 3}, "c": {}}
    daily = {"incremental": True, "date": day(3)}
    dag = build_dag(write_config(data=DAILY, models=models, daily=daily))

    def changes(**values):
        params = dag.params.validate() | values
        with mock.patch("ctrflow_airflow.operators.PlanOperator._succeeded"):
            log = executed(dag.get_task("plan"), {}, params=params)[1]
        return [line.removeprefix("plan: the form changed ") for line in log]

    assert changes() == changes(date=day(3), mode="incremental") == ["nothing"]
    values = {"data": "/new/{date}.csv", "models": ["a", "b"], "date": day(5), "mode": "full"}
    assert changes(**values, promote=False, epochs="3", learning_rate="1e-3") == [
        f"data from {tmp_path}/logs/{{date}}.csv to /new/{{date}}.csv",
        "models from a, b, c to a, b",
        f"date from {day(3)} to {day(5)}",
        "mode from incremental to full",
        "promote from on to off",
        "epochs of a from 2 to 3",
        "learning_rate of a from the default to 0.001",
        "learning_rate of b from the default to 0.001",
    ]


def test_a_failures_reason_is_its_headline_and_is_no_template():
    from airflow.sdk.exceptions import AirflowFailException

    from ctrflow_airflow.factory import build_dag

    task = (dag := build_dag(write_config(data=SHOP))).get_task("etl")
    with pytest.raises(AirflowFailException):
        executed(task, {"error": f"{ODD}\0" * 20}, status=2)
    shown = dag.get_template_env().from_string(task.map_index_template).render(task=task)
    assert shown.startswith(ODD.replace("\n", " "))
    assert shown.isprintable()
    assert len(shown) <= 250  # Airflow's column


def test_a_note_fits_keeps_a_persons_words_and_holds_only_text():
    from ctrflow_airflow.run_note import note_with

    url = "http://127.0.0.1:1/#/experiments/1/runs/a"
    verdicts = {
        "eu.etl": {"outcome": "failed", "summary": ODD},
        "us.promote": {"outcome": "held", "headline": "Held.", "summary": "Why.", "mlflow": url},
    }
    first = note_with("A backfill.", verdicts)
    assert tokens(first).keys() == {
        *("text", "strong_open", "strong_close", "link_open", "link_close", "html_inline")
    }
    assert set(tokens(first)["html_inline"]) == {"<!--ctrflow-->"}
    text = "".join(tokens(first)["text"])
    assert text == f"us: Held.MLflow runWhy.eu.etl failed: {ODD}A backfill.".replace("\n", " ")
    assert f"({url})" in first
    verdicts["us.promote"] |= {"headline": "Rejected.", "summary": "long_words " * 200}
    second = note_with(f"{first}\n\nLooked at.", verdicts)
    assert len(second) <= 1000
    assert second.startswith("**us: Rejected.**")
    assert "Held" not in second
    assert second.endswith("A backfill.\n\nLooked at.")
    assert note_with("x" * 1000, verdicts) == "x" * 1000
