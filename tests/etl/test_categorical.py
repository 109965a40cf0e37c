from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import run_etl


def encode(train, valid, **etl):
    for name, values in (("train.csv", train), ("valid.csv", valid)):
        pd.DataFrame({"y": 1, "c": values}).to_csv(name, index=False)
    return run_etl(etl, categorical="c", valid="valid.csv")


def test_ids_fall_by_count_and_ties_go_by_value():
    encoded = encode([*"bbaaccc", "007", "7", "NA", None], ["c", "a", "b", "007", "7", "NA", None])
    assert encoded.rows("valid")["c"] == [3, 4, 5, 6, 7, 8, 1]
    assert encoded.json("model_size.json") == {"c": 8}


def test_unseen_values_are_unknown_and_never_a_neighbour():
    encoded = encode([10, 20, 40], [5, 30, 50, 20])
    assert encoded.rows("valid")["c"] == [2, 2, 2, 4]
    assert encoded.json("profile.json")["splits"]["valid"]["columns"]["c"]["unknown_rate"] == 0.75


def test_a_cap_keeps_the_reserved_ids_and_the_counts_add_up():
    values = ["a", "a", "a", None, None, "b", "c"]
    encoded = encode(values, values, max_size=4)
    assert encoded.rows("valid")["c"] == [3, 3, 3, 1, 1, 2, 2]
    (table,) = encoded.json("transform/transform.json")["tables"]
    assert (encoded.counts("c"), table["missing_count"], table["unknown_count"]) == ([3], 2, 2)


@settings(max_examples=25)
@given(
    values=st.lists(
        st.sampled_from([*"abcdefé日", "", "a long value, over two words"]), min_size=1
    ),
    min_count=st.integers(1, 3),
    room=st.none() | st.integers(1, 5),
    buckets=st.integers(1, 4),
)
def test_any_mix_of_limits_matches_a_recount(values, min_count, room, buckets):
    max_size = room and room + 2 + buckets
    asked = [*values, "new"]
    encoded = encode(values, asked, min_count=min_count, max_size=max_size, buckets=buckets)
    counts = Counter(filter(None, values))
    ranked = sorted(counts, key=lambda value: (-counts[value], value.encode()))
    kept = [value for value in ranked if counts[value] >= min_count][:room]
    assert encoded.vocabulary("c") == kept
    assert encoded.json("model_size.json") == {"c": 1 + buckets + len(kept)}
    for value, id_ in zip(asked, encoded.rows("valid")["c"], strict=True):
        if value in kept:
            assert id_ == 2 + buckets + kept.index(value)
        else:
            assert id_ in (range(2, 2 + buckets) if value else [1])


def reference_hash(data):
    """As docs/reference/formats.md defines it."""
    mask = (1 << 64) - 1
    h = (len(data) + 1) * 0x9E3779B97F4A7C15 & mask
    for at in range(0, max(len(data), 1), 8):
        h ^= int.from_bytes(data[at : at + 8], "little")
        h = (h ^ h >> 30) * 0xBF58476D1CE4E5B9 & mask
        h = (h ^ h >> 27) * 0x94D049BB133111EB & mask
        h ^= h >> 31
    return h


def test_pure_hashing_follows_the_documented_hash():
    values = [f"é{number}" * (1 + number % 7) for number in range(300)]
    encoded = encode(values, values, hash_only=True, buckets=50)
    assert encoded.vocabulary("c") == []
    assert encoded.rows("valid")["c"] == [
        2 + (reference_hash(v.encode()) >> 16) % 50 for v in values
    ]


@pytest.mark.parametrize("dtype", ["Int64", "float64", "string"])
def test_integer_ids_are_the_same_in_csv_and_parquet(dtype):
    frame = pd.DataFrame({"y": 1, "c": pd.array([16777216, 16777217, None, 7], "Int64")})
    frame.to_csv("train.csv", index=False)
    frame.astype({"c": dtype}).to_parquet("valid.parquet")
    encoded = run_etl(categorical="c", valid="valid.parquet")
    assert encoded.vocabulary("c") == ["16777216", "16777217", "7"]
    assert encoded.rows("valid")["c"] == [3, 4, 1, 5]


def test_ids_beyond_64_bits_stay_apart_in_json():
    ids = [2**64 + 1, 2**64 + 2, 5]
    Path("train.csv").write_text("".join(f'{{"y": 1, "c": {value}}}\n' for value in ids))
    assert run_etl(categorical="c", valid="train.csv").vocabulary("c") == list(map(str, ids))


def test_only_an_integer_column_drops_signs_and_leading_zeros():
    Path("train.csv").write_text("y,a,b\n1,260.0,260.0\n1,+0260,+0260\n1,-0,+0260\n")
    encoded = run_etl(categorical=["a", "b"], integer="a", valid="train.csv")
    assert (encoded.vocabulary("a"), encoded.vocabulary("b")) == (["260", "0"], ["+0260", "260"])


def test_columns_share_a_vocabulary_and_keep_their_declared_order():
    Path("train.csv").write_text("y,C10,C2,seen\n1,a,b,c|b\n0,b,z,\n")
    encoded = run_etl(
        {"shared": {"items": ["C10", "seen"]}, "columns": {"items": {"max_size": 5}}},
        categorical=["C2", "C10"],
        multi_valued={"seen": "|"},
        valid="train.csv",
    )
    assert (encoded.vocabulary("items"), encoded.counts("items")) == (["b", "a"], [2, 1])
    assert list(encoded.json("model_size.json").items()) == [("C2", 4), ("C10", 4), ("seen", 4)]
    assert (encoded.rows("valid")["C10"], encoded.rows("valid")["seen"]) == ([4, 3], [[2, 3], [1]])
