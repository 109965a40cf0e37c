"""The text kernels against plain Python, and against the NumPy code that serving uses."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from ctrflow.etl import lookup_kernels
from ctrflow.etl.column_kernels import KernelSteps
from ctrflow.readers.kernels import cells
from ctrflow.transform.kinds.dense import Dense
from ctrflow.transform.texts import Texts
from ctrflow.transform.vocabulary import Vocabulary
from support import run_etl

# Few letters, so that cells repeat, and differ only in their length, a NUL or their last word.
CELLS = st.lists(st.sampled_from([b"a", b"\0", b"\xff", b"aaaaaaa"]), max_size=5).map(b"".join)


@given(
    st.lists(st.tuples(CELLS, CELLS, CELLS, st.sampled_from([b"\n", b"\r\n"])), min_size=3),
    st.sampled_from([1, 5000]),
)
def test_lines_split_as_in_python(rows, copies):
    text = b"".join(b",".join(row[:3]) + row[3] for row in rows) * copies
    for at, column in zip((2, 0), cells.split_lines(text, b",", 3, [2, 0]), strict=True):
        expected = [row[at] for row in rows]
        assert column.dictionary.to_pylist() == list(dict.fromkeys(expected))
        assert column.dictionary.take(column.indices).equals(pa.array(expected * copies))


@given(st.lists(st.sampled_from([b"ab", b",", b"\n", b"\r"]), max_size=12).map(b"".join))
def test_only_regular_lines_are_split(middle):
    text = b"first,line\n" + middle + b"\n"
    lines = [line.removesuffix(b"\r") for line in text.split(b"\n")[:-1]]
    is_regular = all(line.count(b",") == 1 and b"\r" not in line for line in lines)
    assert (cells.split_lines(text, b",", 2, [0, 1]) is not None) == is_regular


@given(st.lists(CELLS.map(lambda cell: cell.decode("latin-1"))), st.integers(0, 2))
def test_strings_are_numbered_as_arrow_does(values, start):
    strings = pa.array(values, pa.large_string())[start:]
    assert cells.dictionary_encode(strings).equals(strings.dictionary_encode())


@given(st.lists(CELLS, unique=True), st.lists(CELLS), st.sampled_from([1, 7, 60]))
def test_every_lookup_finds_the_same_places(known, asked, copies):
    asked = (asked + known) * copies  # few texts are found one by one
    vocabulary, texts = Vocabulary.of(Texts.of(known)), Texts.of(asked)
    expected, hashes = [known.index(t) if t in known else -1 for t in asked], texts.hashes()
    assert lookup_kernels.hashes(texts).tolist() == hashes.tolist()
    assert lookup_kernels.find(vocabulary, texts, hashes).tolist() == expected
    assert vocabulary.find(texts, hashes).tolist() == expected


@given(st.lists(st.sampled_from([b"", b"a", b"ab", b"12345678", b"123456789"]), min_size=1))
@settings(max_examples=15)
def test_long_text_without_a_nul_splits_as_in_python(values):
    rows = [(values[at % len(values)], b"%d" % (at % 700), values[0]) for at in range(20_000)]
    text = b"".join(b",".join(row) + b"\n" for row in rows)
    for at, column in enumerate(cells.split_lines(text, b",", 3, [0, 1, 2])):
        assert column.dictionary.take(column.indices).equals(pa.array([row[at] for row in rows]))
        assert len(column.dictionary) == len({row[at] for row in rows})


@given(st.lists(st.floats(width=32) | st.integers(-2, 4100).map(float)), st.booleans())
def test_numbers_are_scaled_to_the_same_bits(values, log):
    dense = Dense("x", fill=3, log=log, deviation=1.7)
    raw = np.array([*values, -0.0, 0, 4095, 4096, np.nan], np.float32)
    assert KernelSteps().scaled(dense, raw).tobytes() == dense.apply(raw).tobytes()


def test_numbers_mean_the_same_to_both_parsers(monkeypatch):
    spellings = ["1e3", "-0", "+2", ".5", "7.", "nan", "-inf", "", "1e99", "0.1234567890123456789"]
    others = ["0x10", "1_000", "1d2", "1e", "--1", "\u0663", " 4 ", "-999", "-999.0", "nan(1)"]
    for cell in others:
        lines = [f"{at % 2},{x}\n" for at, x in enumerate([*spellings * 20, cell])]
        Path("train.csv").write_text("y,x\n" + "".join(lines))
        results = []
        for least_bytes in (1 << 30, 0):
            monkeypatch.setattr("ctrflow.readers.kernels._LEAST_BYTES", least_bytes)
            results.append(run_etl(dense=["x"], missing="-999", bad_rows="skip"))
        assert results[0].json("profile.json") == results[1].json("profile.json"), cell
        assert results[0].json("dataset.json") == results[1].json("dataset.json"), cell
        assert results[0].table("train").equals(results[1].table("train")), cell
