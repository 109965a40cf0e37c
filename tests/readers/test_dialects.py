"""A file as people really save it gives the same result as a clean one."""

import bz2
import gzip
import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from ctrflow import load_config
from ctrflow.readers.layout import ReadSpec
from ctrflow.readers.reader import cut, inspect_files, read_range
from support import etl_config, etl_error, run_etl, run_etl_stage, zipped

pytestmark = pytest.mark.usefixtures("either_parser")

HEADER = ["y", "price", "city", "item"]
ROWS = [
    ["1", "12.5", "Zürich", "260"],
    ["0", "", "Besançon", "7"],
    ["0", "-3", "", "260"],
    ["1", "1000.25", "NA", ""],
    ["0", "0.5", "Zürich", "12"],
] * 8
VALUES = [
    [int(y), float(price) if price else None, city or None, item or None]
    for y, price, city, item in ROWS
]
ROLES = {"dense": ["price"], "categorical": ["city", "item"], "integer": ["item"]}


def text(separator=",", newline="\n", header=HEADER, rows=ROWS, cell=str):
    lines = [header, *rows] if header else rows
    return "".join(separator.join(map(cell, line)) + newline for line in lines)


def changed(column, function):
    at = HEADER.index(column)
    return [[*row[:at], function(row[at]), *row[at + 1 :]] for row in ROWS]


def labelled(click, other):
    return text(rows=changed("y", {"1": click, "0": other}.get))


def frame():
    types = {"y": int, "price": float, "city": object, "item": float}
    return pd.DataFrame([[cell or None for cell in row] for row in ROWS], columns=HEADER).astype(
        types
    )


CLEAN = text()
VARIANTS = {
    "tabs": text("\t"),
    "pipes": text("|"),
    "double colons": text("::"),
    "crlf": text(newline="\r\n"),
    "cr": text(newline="\r"),
    "no final newline": CLEAN[:-1],
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": text("\t", "\r\n").encode("utf-16"),
    "utf-16 without bom": CLEAN.encode("utf-16-be"),
    "latin-1": CLEAN.encode("latin-1"),
    "declared encoding": (CLEAN.encode("cp850"), {"encoding": "cp850"}),
    "decimal commas": text(";", cell=lambda cell: cell.replace(".", ",")),
    "thousands": (text(";").replace(".", ",").replace("1000", "1.000"), {"decimal": ","}),
    "thousands that show": text(";").replace("1000", "1,000"),
    "thousands in spaces": text(";").replace(".", ",").replace("1000", "1\u00a0000"),
    "excel hint": "sep=;\n" + text(";"),
    "padded": text(cell=lambda cell: f" {cell}  "),
    "quoted": text(cell=lambda cell: f'"{cell}"'),
    "padded and quoted": text(cell=lambda cell: f' "{cell}" '),
    "header case": text(header=["Y", "Price", " CITY ", "Item"]),
    "blank rows": CLEAN.replace("NA,\n", "NA,\n\n,,,\n  \n") + "\n\n",
    "title": "Clicks by city, March\n\n" + CLEAN,
    "repeated header": text(rows=ROWS[:20]) + "\ufeff" + text(rows=ROWS[20:]),
    "trailing separators": text(newline=",\n"),
    "reordered": "".join(",".join(row[::-1]) + "\n" for row in [HEADER, *ROWS]),
    "extra column": text(header=[*HEADER, "note"], rows=[[*r, '"a, ""b""\nc\n"'] for r in ROWS]),
    "floats for integers": text(rows=changed("item", lambda cell: cell and f"{cell}.0")),
    "minus one": labelled("1", "-1"),
    "true and false": labelled("True", "FALSE"),
    "t and f": labelled("t", "f"),
    "float labels": labelled("1.0", "0.0"),
    "named label": (labelled("click", "view"), {"label": {"column": "y", "positive": "click"}}),
    "threshold": (labelled("3.5", "3"), {"label": {"column": "y", "above": 3}}),
    "markers": (text(cell=lambda cell: cell or "?"), {"missing": "?"}),
    "numeric marker": (text(rows=changed("price", lambda c: c or "-999.0")), {"missing": -999}),
    "no header": (text("\t", header=None), {"columns": HEADER}),
    "no header, a title": ("An export\n" + text(header=None), {"columns": HEADER}),
    "a header after all": (CLEAN, {"columns": HEADER}),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in members": gzip.compress(CLEAN[:99].encode()) + gzip.compress(CLEAN[99:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "bzip2": bz2.compress(CLEAN.encode(), 5),
    "zip": zipped(b=text(rows=ROWS[7:]), a=text(";", rows=ROWS[:7]), _junk="?"),
    "parquet": frame().to_parquet(row_group_size=7),
    "typed parquet": frame().astype({"y": bool, "city": "category", "item": "Int64"}).to_parquet(),
    "json lines": frame().to_json(orient="records", lines=True),
    "json strings": "".join(json.dumps(dict(zip(HEADER, r, strict=True))) + "\n\n" for r in ROWS),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    (folder / "train.csv").write_text(CLEAN)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        return run_etl_stage(**ROLES, split={"valid": 0.3})


def test_the_clean_file_is_read_as_written(clean):
    raw = clean.rows("raw/valid")
    assert len(raw["__row__"]) > 5
    for at, place in enumerate(raw["__row__"]):
        assert [raw[name][at] for name in HEADER] == VALUES[place]


# A reader passes these on as they are, and the ETL makes clicks of them.
RAW_LABELS = {"named label": ("view", "click"), "threshold": (3, 3.5)}


def write(variant):
    """Returns the settings that the file needs."""
    content, settings = v if isinstance(v := VARIANTS[variant], tuple) else (v, {})
    Path("train.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return settings


def read_rows(size, **settings):
    """In ranges of `size` bytes."""
    data = load_config(etl_config(**ROLES, **settings)).data
    wanted = ReadSpec.for_training(data)
    ranges = [own for f in inspect_files(data.train, wanted, "") for own in cut(f, wanted, size)]
    blocks = [block for own in ranges for block in read_range(own, wanted, size)]
    assert [bad for block in blocks for bad in block.bad_rows] == []
    assert len({label for block in blocks for label in block.non_clicks}) <= 1
    rows = [[row[name] for name in HEADER] for block in blocks for row in block.rows.to_pylist()]
    assert all(None not in row[2:] for row in rows), "a missing text is an empty one"
    return [[None if pd.isna(cell) or cell == "" else cell for cell in row] for row in rows]


@pytest.mark.parametrize("size", [1 << 20, 150])
@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "extra column"])
def test_variant_is_read_as_the_clean_file(variant, size):
    labels = RAW_LABELS.get(variant, (0, 1))
    assert read_rows(size, **write(variant)) == [[labels[y], *others] for y, *others in VALUES]


# Each format. The ETL must read "extra column" again, since a range ends inside its quotes.
@pytest.mark.parametrize("partition_size", [None, 150])
@pytest.mark.parametrize(
    "variant",
    [
        "utf-16",
        "markers",
        "zip",
        "parquet",
        "typed parquet",
        "json lines",
        "extra column",
        *RAW_LABELS,
    ],
)
def test_variant_is_encoded_as_the_clean_file(variant, partition_size, clean):
    etl, settings = {"partition_size": partition_size}, write(variant)
    run_etl(etl, **ROLES, **settings, split={"valid": 0.3}).assert_same_as(clean)


def test_quoted_separators_and_newlines_stay_in_their_cell():
    values = ["a,b", 'say "hi"', "two\nlines", '5" disk', "x\n\n\ny,z,w\n" * 9 + "end"]
    pd.DataFrame({"y": [0, 1] * 10, "c": values * 4}).to_csv("train.csv", index=False)
    for size in (None, 16, 61):
        encoded = run_etl(
            {"partition_size": size}, categorical="c", valid="train.csv", quoting=True
        )
        assert encoded.rows("raw/valid")["c"] == values * 4


@pytest.mark.parametrize("size", [None, 16])
def test_quotes_as_spark_escapes_them(size):
    written = [r'"say \"hi\", twice"', r"C:\logs\\a", r'"a,b\\"', '"two\n\\"lines\\""', '""']
    values = ['say "hi", twice', r"C:\logs\\a", "a,b\\", 'two\n"lines"', None]
    rows = [[row % 2, cell] for row, cell in enumerate(written * 2)]
    Path("train.csv").write_text(text(header=["y", "c"], rows=rows))
    assert "set data.escape: backslash" in etl_error(categorical="c")
    settings = {"categorical": "c", "valid": "train.csv", "escape": "backslash"}
    assert run_etl({"partition_size": size}, **settings).rows("raw/valid")["c"] == values * 2


def test_quotes_can_be_text():
    Path("train.csv").write_text('y\tc\n1\t"open\n0\tmiddle\n1\tclose"\n')
    assert "line 2: a quote spans lines that look like rows" in etl_error(categorical="c")
    encoded = run_etl(categorical="c", valid="train.csv", quoting=False)
    assert encoded.rows("raw/valid")["c"] == ['"open', "middle", 'close"']


def test_folders_globs_and_partitions(clean):
    for index, day in enumerate(["2026-01-09", "2026-01-10"]):
        folder = Path(f"logs [eu]/day={day}")
        folder.mkdir(parents=True)
        (folder / "part-0.csv").write_text(text(rows=ROWS[20 * index :][:20]))
        (folder / "_SUCCESS").write_text("")
        (folder / "part-1.csv.tmp").write_text(CLEAN)
        (folder / "part_manifest").write_text('{"entries": []}')
        (folder / ".part-0.csv.crc").write_bytes(b"\0\1")
    files = sorted(map(str, Path().glob("logs*/*/*.csv")), reverse=True)
    for train in ("logs [eu]", "logs [eu]/day=*", "logs [eu]/**/*.csv", files + files):
        run_etl(**ROLES, train=train, split={"valid": 0.3}).assert_same_as(clean)
    assert set(run_etl(train="logs [eu]", categorical="day").vocabulary("day")) == {
        "2026-01-09",
        "2026-01-10",
    }
