"""A byte that is not UTF-8 changes its own value, and no other."""

import csv
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import etl_error, run_etl

ROLES = {"categorical": ["city", "note"], "multi_valued": {"tags": "|"}, "valid": "train.csv"}
GOOD = {"y": 0, "city": "Köln", "note": "plain", "tags": ["a"], "unused": ""}
ODD = {"y": 1, "city": "東京", "note": "caf@", "tags": ["é", "th@"], "unused": ""}


def write(kind, rows):
    """Each @ becomes the byte E9, which is é in Windows-1252."""
    joined = [row | {"tags": "|".join(row["tags"])} for row in rows]
    if kind == "parquet":
        table = pa.Table.from_pylist(joined)
        for at, name in list(enumerate(table.column_names))[1:]:
            cells = [row[name].encode().replace(b"@", b"\xe9") for row in joined]
            table = table.set_column(at, name, pa.array(cells).view(pa.string()))
        pq.write_table(table, "train.csv")
        return
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in joined)]
    if kind == "json":
        lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    Path("train.csv").write_bytes("\n".join([*lines, ""]).encode().replace(b"@", b"\xe9"))


@pytest.mark.parametrize("kind", ["json", "csv", "parquet"])
def test_other_fields_and_other_items_keep_their_text(kind, capsys):
    write(kind, [GOOD, ODD])
    raw = run_etl(**ROLES).rows("raw/valid")
    assert [raw[name][1] for name in ("city", "note", "tags")] == ["東京", "café", "é|thé"]
    assert "read as Windows-1252" in capsys.readouterr().err
    assert re.search(r'column note holds "caf\\+xe9"', etl_error(**ROLES, encoding="utf-8"))


@pytest.mark.parametrize("kind", ["json", "csv"])
def test_a_byte_in_an_unused_field_changes_nothing(kind, capsys):
    write(kind, [GOOD, GOOD | {"y": 1, "unused": "@"}, GOOD | {"y": "?!", "unused": "@"}])
    encoded = run_etl(**ROLES, encoding="utf-8", bad_rows="skip", max_bad_share=0.5)
    assert encoded.rows("raw/valid")["city"] == ["Köln", "Köln"]
    assert "Windows-1252" not in capsys.readouterr().err
    with (encoded.folder / "bad_rows.csv").open() as stream:
        row = next(csv.DictReader(stream))["row"]
    assert "Köln" in row
    assert r"\xe9" in row


def test_json_keys_in_windows_1252_are_found():
    Path("train.csv").write_text('{"y": 0, "café": "a"}\n{"y": 1, "café": "b"}\n', "cp1252")
    assert run_etl(categorical="café", valid="train.csv").rows("raw/valid")["café"] == ["a", "b"]
