"""Bad input gets an error that names the place and the remedy."""

import csv
import gzip
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from support import etl_error, run_etl, zipped

ROLES = {"dense": ["x"], "categorical": ["c"]}
GOOD = [f"{row % 2},{row},v{row % 5}\n" for row in range(400)]


def logs(**replaced):
    """`line_7="..."` replaces that line of the file."""
    lines = ["y,x,c\n", *GOOD]
    for name, text in replaced.items():
        lines[int(name.removeprefix("line_")) - 1] = text + "\n"
    return "".join(lines)


@pytest.mark.parametrize("partition_size", [None, 500])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('1,"12,5x",a', 'column x holds "12,5x", which is not a number'),
        ("1,N/A,a", "list it in data.missing"),
        ("2,1,a", 'column y holds "2", which is not 0, 1'),
        (",1,a", "column y is empty"),
        ("1,2", "the row has 2 cells, not 3"),
        ("1,2,a,b", "the row has 4 cells, not 3"),
        ('1,2,"open', "a quote is not closed"),
    ],
)
@pytest.mark.usefixtures("either_parser")
def test_a_bad_row_stops_the_run(line, problem, pack, partition_size):
    Path("train.csv").write_bytes(pack(logs(line_5="", line_321=line).encode()))
    message = etl_error(etl={"partition_size": partition_size}, **ROLES)
    assert message.startswith("train.csv, line 321: ")
    assert problem in message
    assert "data.bad_rows: skip" in message


@pytest.mark.parametrize("partition_size", [None, 300])
def test_skipped_rows_are_counted_and_kept(partition_size):
    bad = {"line_3": "1,oops,a", "line_200": "1,2", "line_401": "maybe,1,é"}
    Path("train.csv").write_text(logs(**bad))
    encoded = run_etl({"partition_size": partition_size}, **ROLES, bad_rows="skip")
    with (encoded.folder / "bad_rows.csv").open() as stream:
        assert {f"line_{row['line']}": row["row"] for row in csv.DictReader(stream)} == bad
    assert encoded.json("profile.json")["bad_rows"] == 3
    assert len(encoded.table("train")) + len(encoded.table("valid")) == 397
    message = etl_error(**ROLES, bad_rows="skip", max_bad_share=0.005)
    assert "3 of 400 rows (0.75%) are bad" in message
    assert "line 3" in message


def test_line_numbers_count_the_lines_inside_quotes():
    Path("train.csv").write_text('Title\ny,x,c\n1,2,"a\n\nb"\n0,bad,c\n', encoding="utf-16")
    assert "line 6: column x" in etl_error(**ROLES)


def test_bad_rows_in_json_lines_and_parquet():
    Path("train.csv").write_text(
        '{"y": 1, "x": 2, "c": "a"}\n\n{"y": 0, "x": "?!", "c": 3}\n{"y"\n'
    )
    assert 'line 3: column x holds "?!"' in etl_error(**ROLES)
    assert "2 of 3 rows" in etl_error(**ROLES, bad_rows="skip")
    pd.DataFrame({"y": [0, 1, 1, None], "x": 1, "c": "a"}).to_parquet("train.csv", row_group_size=2)
    assert "row 4: column y is empty" in etl_error(etl={"partition_size": 10}, **ROLES)


@pytest.mark.parametrize("cut", [3, 3000])
@pytest.mark.parametrize(
    "pack",
    [
        gzip.compress,
        lambda data: zipped(a=data),
        lambda data: pa.compress(data, "zstd", asbytes=True),
        lambda data: pd.read_csv(io.BytesIO(data)).to_parquet(),
    ],
    ids=["gzip", "zip", "zstd", "parquet"],
)
def test_a_truncated_archive_is_never_a_short_data_set(pack, cut):
    data = "y,x,c\n" + "".join(f"{row % 2},{row},v\n" for row in range(90_000))
    Path("train.csv").write_bytes(pack(data.encode())[:-cut])
    assert "train.csv cannot be read" in etl_error(**ROLES, bad_rows="skip")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y;x;c\n1;1,234;a\n", 'line 2: in "1,234", the mark could be a decimal one'),
        ("y,x,c,x\n1,2,a,3\n", "2 columns called x"),
        ("1,2,a\n0,3,b\n", "name its columns in data.columns"),
        ("1,2,a\ny,x,c\n0,3,b\n", "data.skip_lines: 1"),
        ("y,x,c\n1,1,a\n0,1,a\n-1,1,a\n", "several values that are not clicks"),
        ("y,x,c\n", "data.train has no rows"),
        ("", "data.train has no rows"),
        ('[{"y": 1},\n{"y": 0}]', "one JSON object on each line"),
        ("\x7fELF\2\1\1\0\0\0\0>abcdefgh", "is not text"),
        ("y,x,c" + ",z" * 20_000 + "\n", "20,003 columns, and the limit is 20,000"),
        ("y,x,c\n1,2," + "z" * (9 << 20), "a line of more than 8 MB"),
        (logs() * 200 + "1,2," + "z" * (9 << 20) + "\n1,2,a\n", "a line of more than 8 MB"),
    ],
    ids=lambda value: value[:24],
)
def test_files_that_cannot_be_read_say_why(content, message):
    Path("train.csv").write_text(content)
    assert message in etl_error(**ROLES)


def test_long_lines_and_wide_files_within_the_limits():
    names = "".join(f",n{number}" for number in range(5000))
    cells = "," * 5000
    Path("train.csv").write_text(f"y,x,c{names}\n0,1,a{cells}\n1,2,b{cells}{'z' * (3 << 20)}\n")
    assert run_etl(**ROLES, valid="train.csv").rows("raw/valid")["c"] == ["a", "b"]


def test_a_misspelt_click_is_not_taken_for_a_non_click():
    Path("train.csv").write_text("y,c\n>50K,a\n<=50K,b\n>50K.,c\n")
    message = etl_error(categorical="c", label={"column": "y", "positive": ">50K"})
    assert '"<=50K" (train.csv), ">50K." (train.csv)' in message


def test_ids_that_a_float_has_rounded_are_refused():
    pd.DataFrame({"y": [0, 1], "c": [1.0, 2.0**53]}).to_parquet("train.csv")
    assert "too large to be an exact id" in etl_error(categorical="c")


def test_a_guessed_encoding_is_said_and_a_declared_one_is_held_to(capsys):
    Path("train.csv").write_bytes((logs() + "1,2,café\n").encode("latin-1"))
    assert "café" in run_etl(**ROLES, valid="train.csv").vocabulary("c")
    assert "read as Windows-1252" in capsys.readouterr().err
    assert "line 402: column c" in etl_error(**ROLES, encoding="utf-8")
