"""Cells past a limit are bad rows, and large ones within the limits are read."""

import csv
import json
import time
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest

import ctrflow
from support import etl_error, run_etl

LIMIT = 64 << 10
ROLES = {"categorical": ["c"], "multi_valued": {"tags": "|"}}
SKIP = {"bad_rows": "skip", "max_bad_share": 0.5}
WRITERS = {
    "csv": lambda frame: frame.to_csv("train.csv", index=False),
    "json": lambda frame: frame.to_json("train.csv", orient="records", lines=True),
    "parquet": lambda frame: frame.to_parquet("train.csv"),
}


def logs(**third_row):
    rows = [{"y": row % 2, "c": f"v{row}", "tags": "a|b", "unused": "u"} for row in range(6)]
    rows[2] |= third_row
    return pd.DataFrame(rows)


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(("column", "start"), [("c", ""), ("tags", "a|")])
def test_too_long_a_value_is_a_bad_row(kind, column, start):
    WRITERS[kind](logs(**{column: start + "é" * (LIMIT // 2) + "z"}))
    message = etl_error(**ROLES)
    assert message.startswith(
        "train.csv, " + {"csv": "line 4", "json": "line 3", "parquet": "row 3"}[kind]
    )
    assert f"column {column} holds" in message
    assert "65,537 bytes" in message
    assert "the limit is 65,536 (shorten it" in message


@pytest.mark.usefixtures("either_parser")
def test_a_skipped_value_costs_no_time():
    WRITERS["csv"](logs())
    run_etl(**ROLES, valid="train.csv")  # loads the kernels
    WRITERS["csv"](logs(c="z" * (5 << 20)))
    started = time.process_time()
    encoded = run_etl(**ROLES, **SKIP, valid="train.csv")
    assert time.process_time() - started < 5
    assert encoded.rows("raw/valid")["c"] == ["v0", "v1", "v3", "v4", "v5"]


@pytest.mark.parametrize("kind", WRITERS)
def test_large_cells_within_the_limits(kind):
    items = [f"item{number}" for number in range(20_000)]
    WRITERS[kind](logs(c="z" * LIMIT, tags="|".join(items), unused="z" * (2 << 20)))
    encoded = run_etl(**ROLES, valid="train.csv")
    assert "z" * LIMIT in encoded.vocabulary("c")
    assert len(set(encoded.rows("valid")["tags"][2])) == 20_000


def test_a_long_list_takes_time_in_step_with_its_items():
    WRITERS["csv"](logs(tags="|".join(f"a-rather-long-item-{n % 9}" for n in range(100_000))))
    started = time.process_time()
    encoded = run_etl(**ROLES, valid="train.csv")
    assert time.process_time() - started < 8
    assert len(encoded.rows("valid")["tags"][2]) == 100_000


def test_a_list_in_parquet_is_no_larger_than_a_line():
    WRITERS["parquet"](logs(tags="abc|" * (2 << 20) + "z"))
    assert "row 3: column tags holds a list of 8,388,609 bytes" in etl_error(**ROLES)


def test_side_tables_have_the_same_limit():
    WRITERS["csv"](logs())
    Path("side.csv").write_text(f"c,brand\nv0,{'z' * (LIMIT + 1)}\n")
    join = {"path": "side.csv", "key": "c", "take": "brand"}
    assert "side.csv, line 2: column brand holds" in etl_error(categorical="brand", joins=[join])


@pytest.mark.parametrize("depth", [900, 100_000])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"k]": [', "]}")])
def test_nesting_is_a_bad_row_only_where_it_is_read(depth, brackets, cli):
    nested = brackets[0] * depth + '"]\\""' + brackets[1] * depth
    rows = logs().assign(shop=list("abcabc")).to_dict("records") * 5
    rows[0], rows[3] = rows[0] | {"unused": "@"}, rows[3] | {"tags": "@"}
    text = "".join(json.dumps(dict(reversed(row.items()))) + "\n" for row in rows)
    Path("train.csv").write_text(text.replace('"@"', nested))
    encoded = run_etl(**ROLES, **SKIP, valid="train.csv")
    assert encoded.rows("raw/valid")["c"][:4] == ["v0", "v1", "v2", "v4"]
    with (encoded.folder / "bad_rows.csv").open() as stream:
        csv.field_size_limit(max(csv.field_size_limit(), len(nested) * 2))
        bad = next(csv.DictReader(stream))
    assert bad["line"] == "4"
    assert bad["problem"].startswith("column tags holds")
    assert bad["problem"].endswith("which is not a single value")
    cli("init", "train.csv", "--label=y", "-o", "proposed.yaml")
    assert ctrflow.load_config("proposed.yaml").data.categorical == ["shop"]


def test_one_long_list_does_not_pad_the_sample_of_init(cli):
    tags = ["|".join(map(str, range(2000))), *["a|b"] * 19_999]
    pd.DataFrame({"y": [0, 1] * 10_000, "tags": tags}).to_csv("train.csv", index=False)
    tracemalloc.start()
    try:
        cli("init", "train.csv", "-o", "proposed.yaml")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 200e6  # one padded copy would take 700 MB
