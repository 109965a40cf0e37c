"""What MLflow's pages are given to show. integration/test_mlflow_pages.py looks at them."""

import html
import json
import re
from datetime import UTC, datetime

import pytest
from mlflow.utils import validation

from ctrflow.readers.layout import FileLayout, InputFile
from ctrflow.readers.sources import Source
from ctrflow.release import version_notes
from ctrflow.tracking import by_day, views
from ctrflow.tracking.descriptions import plain
from ctrflow.tracking.registry import Registry
from ctrflow.tracking.runs import TrackedRun
from ctrflow.tracking.store import TrackingStore

KIND, NOTE = "mlflow.experimentKind", "mlflow.note.content"


@pytest.fixture
def name(request):
    return re.sub(r"\W", "_", request.node.name)


@pytest.fixture
def run(name, mlflow_client):
    return TrackedRun.create(TrackingStore(None), name, "run")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (None, "custom_model_development"),
        ("no_inferred_type", "custom_model_development"),
        ("genai_development", "genai_development"),
    ],
)
def test_an_older_experiment_gets_a_kind_unless_a_user_chose_one(
    before, after, name, mlflow_client
):
    experiment = mlflow_client.create_experiment(name, tags={KIND: before} if before else {})
    assert TrackingStore(None).experiment(name) == experiment
    assert mlflow_client.get_experiment(experiment).tags[KIND] == after


def test_what_a_user_wrote_stays(run, mlflow_client):
    run.set_tag(NOTE, "Ask Ana first.")
    run.describe("verdict", "Rejected.")
    run.set_tag(NOTE, f"Above. {run.tag(NOTE)}")
    run.describe("verdict", "Promoted.")
    assert re.fullmatch(r"Above\. Promoted\.\s+<!--.*-->\s+Ask Ana first\.", run.tag(NOTE))
    run.set_tag(NOTE, edited := run.tag(NOTE).replace("Promoted", "Wrongly shipped"))
    run.describe("verdict", "Held.")
    assert run.tag(NOTE) == edited
    run.set_tag(NOTE, long := "mine " * 998)
    run.describe("verdict", "Held.")
    assert run.tag(NOTE) == long

    saved = "mlflow.sharedViewState.ctrflow-runs-auc"
    for key in (NOTE, saved):
        mlflow_client.set_experiment_tag(run.experiment, key, "Mine.")
    views.set_up(run, "auc", is_daily=True)
    views.set_up(run, "auc", is_daily=False)  # another pipeline in the same experiment
    tags = mlflow_client.get_experiment(run.experiment).tags
    assert (tags[saved], tags[NOTE].count("[AUC by day]"), tags[NOTE][-5:]) == ("Mine.", 1, "Mine.")


def test_a_columns_name_is_no_markup():
    name = "<img src=x> [a](b) *c* _d_ `e` | &amp; http://f user_id"
    assert html.unescape(plain(name)) == name
    assert not re.search(r"[<\[*`|]|://|\b_", plain(name))
    assert plain(name).endswith("user_id")


def test_a_dataset_of_thousands_of_files_is_bounded(run, mlflow_client):
    paths = [f"s3://logs/clicks/{number:04}/{'x' * 300}/{number}.csv" for number in range(5000)]
    files = [InputFile(Source(path, 1, ""), FileLayout("other")) for path in paths]
    run.log_dataset("many", "1", files, "train")
    (used,) = mlflow_client.get_run(run.id).inputs.dataset_inputs
    assert json.loads(used.dataset.source) == {"uri": "s3://logs/clicks", "files": 5000}
    profile = json.loads(used.dataset.profile)
    assert profile["file 28"].endswith("/27.csv")
    assert "inputs.json" in profile["all files"]
    assert len(used.dataset.profile) < validation.MAX_DATASET_SOURCE_SIZE / 4


def register_as_release_1(run, registry, number, auc):
    """With the tags and files that it wrote for a promoted daily model."""
    ours = {"auc": auc, "log_loss": 0.5, "rows": 3000}
    compared = {"candidate": ours, "champion": ours | {"auc": 0.6}} if number > 1 else None
    decision = {"version": number, "outcome": "promoted", "reasons": [], "comparison": compared}
    run.log_json(decision | {"champion": number - 1 or None}, "promotion.json")
    run.log_json({"valid": ours}, "metrics.json")
    run.log_metrics({"valid": ours})
    assert registry.register(run, "export", str(number)).number == number
    verdict = f"version {number} is models:/{registry.name}@champion"
    promoted = f"2026-03-0{number + 1}T06:00:00+00:00"
    registry.tag(number, outcome="promoted", verdict=verdict, promoted_at=promoted)
    registry.tag(number, day=f"2026-03-0{number}")


def test_release_1s_versions_are_reworded_and_charted(run, name, mlflow_client):
    registry = Registry(run.store, name)
    for number in (1, 2, 3):
        earlier = TrackedRun.create(run.store, name, "earlier")
        register_as_release_1(earlier, registry, number, 0.7 + number / 100)
    mlflow_client.update_model_version(name, "2", "Approved by Ana.")
    mlflow_client._tracking_client._get_artifact_repo(earlier.id).delete_artifacts()
    version_notes.update_older(registry, 3)
    versions = [mlflow_client.get_model_version(name, str(number)) for number in (1, 2, 3)]
    assert [own.tags["ctrflow.verdict"] for own in versions] == [
        f"promoted on 2026-03-0{number}." for number in (2, 3, 4)
    ]
    text = versions[1].description
    assert "AUC 0.7200, against 0.6000 for version 1, on the same 3,000 validation rows" in text
    assert "The data ends on 2026-03-02." in text
    assert f"/runs/{versions[1].run_id}/artifacts/report.html)" in text
    assert text.endswith("Approved by Ana.")

    run.log_metrics({"valid_auc": 0.8})
    later = TrackedRun.create(run.store, name, "later")
    later.log_metrics({"valid_auc": 0.9})
    before = len(mlflow_client.search_runs([run.experiment]))
    for own, date in ((run, "2026-02-27"), (later, "2026-03-04"), (later, "2026-03-04")):
        by_day.add_day(own, registry, name, date, "auc")
    points = sorted(mlflow_client.get_metric_history(later.id, "by_day/auc"), key=lambda p: p.step)
    assert [f"{datetime.fromtimestamp(p.timestamp / 1000, UTC):%m-%d}" for p in points] == [
        "02-27",
        "03-01",
        "03-02",
        "03-03",
        "03-04",
    ]
    assert [point.value for point in points] == pytest.approx([0.8, 0.71, 0.72, 0.73, 0.9])
    runs = mlflow_client.search_runs([run.experiment])
    assert len(runs) == before
    assert [own.info.run_id for own in runs if "ctrflow.by_day" in own.data.tags] == [later.id]
