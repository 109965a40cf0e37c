"""The plan that is made before training."""

import re

import pytest

from ctrflow.config.model import Sharding
from ctrflow.embeddings.placement import place
from ctrflow.models.spec import TableShape
from support import read, write_config
from training_support import train

SHAPES = {at: TableShape(rows, 16) for at, rows in enumerate([100, 10, 1000, 50, 500, 20, 5])}


@pytest.mark.parametrize(
    ("strategy", "on_first_rank"),
    [("basic", {0, 2, 4, 6}), ("memory_balanced", {2, 5, 3}), ("memory_optimized", {2})],
)
def test_the_published_groups(strategy, on_first_rank):
    placed = place(SHAPES, 2, Sharding(strategy=strategy))
    assert {at for at in SHAPES if [s.rank for s in placed[at].slices] == [0]} == on_first_rank


def test_thresholds_replicate_and_slice():
    limits = Sharding(replicate_below="1KB", column_slice_above="16KB", row_slice_above="32KB")
    placed = place(SHAPES, 4, limits)
    kinds = {at: table.kind for at, table in placed.items() if table.kind != "table_wise"}
    assert kinds == {1: "replicated", 6: "replicated", 2: "row_wise", 4: "column_wise"}
    assert [len(piece.rows) for piece in placed[2].slices] == [250] * 4
    assert [piece.columns for piece in placed[4].slices] == [range(8), range(8, 16)]
    assert len({piece.rank for piece in placed[4].slices}) == 2


def prepare_tables(cli, table_rows, **model):
    data = {"train": {"synthetic": 500, "table_rows": table_rows}, "label": "y"}
    config = write_config(data=data | {"categorical": ["a", "b"]}, models={"m": model})
    cli("etl", config, "--out", "out")


@pytest.mark.parametrize(
    ("optimizer", "floats"), [("sgd", 16), ("rowwise_adagrad", 17), ("adagrad", 32), ("adam", 48)]
)
def test_the_plan_counts_optimizer_state_and_is_logged(cli, mlflow_client, optimizer, floats):
    prepare_tables(cli, [1024, 10], optimizer=optimizer, steps=1)
    assert re.search(rf"a +1,024 +16 +table_wise +0: {4 * floats}.0 KB", cli(*train("m")))
    plan, parent = read("out/train/m/placement.json"), read("out/plan.json")["mlflow_run_id"]
    assert plan["ranks"][0]["table_bytes"] == 1034 * floats * 4
    experiment = mlflow_client.get_run(parent).info.experiment_id
    (child,) = mlflow_client.search_runs([experiment], f"tags.mlflow.parentRunId = '{parent}'")
    assert read(mlflow_client.download_artifacts(child.info.run_id, "placement.json", ".")) == plan


def test_a_model_that_cannot_fit_is_refused_with_settings_that_work(cli):
    prepare_tables(cli, [100_000, 10], memory_limit="10MB", steps=1, device="cpu")
    output = cli(*train("m"), status=2)
    assert "memory_limit is 10.0 MB" in output
    assert "offload: host" not in output, "on a CPU that frees nothing"
    assert "2 workers" in output
    for key, value in {"table_optimizer": "rowwise_adagrad", "offload": "disk"}.items():
        assert f"\n  {key}: {value}\n" in output
        cli(*train("m", f"{key}={value}"))


def test_a_model_far_past_the_machine_is_refused_without_a_setting(cli):
    prepare_tables(cli, 2_000_000_000, embedding_dim=4096)
    output = cli(*train("m"), status=2)
    assert "does not fit: rank 0 needs 119.2 TB" in output
    assert "offload: disk" not in output
