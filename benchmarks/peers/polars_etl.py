"""Criteo text to encoded, shuffled Parquet in Polars, all in memory. Arguments: LOGS OUT."""

import sys

import polars as pl

DENSE = [f"I{number}" for number in range(1, 14)]
CATEGORICAL = [f"C{number}" for number in range(1, 27)]
MIN_COUNT, MISSING, UNKNOWN = 15, 1, 2


def scaled(name: str) -> pl.Expr:
    logged = pl.col(name).fill_null(0).clip(lower_bound=0).log1p()
    return (logged - logged.mean()) / logged.std()


def ids(name: str, counts: pl.DataFrame) -> pl.Expr:
    values = counts.sort(["len", name], descending=[True, False])[name]
    numbers = pl.int_range(UNKNOWN + 1, UNKNOWN + 1 + len(values), dtype=pl.Int32, eager=True)
    known = pl.col(name).replace_strict(values, numbers, default=UNKNOWN, return_dtype=pl.Int32)
    return pl.when(pl.col(name).is_null()).then(MISSING).otherwise(known).alias(name)


def main(logs: str, out: str) -> None:
    schema = (
        {"label": pl.Int8}
        | dict.fromkeys(DENSE, pl.Float32)
        | dict.fromkeys(CATEGORICAL, pl.String)
    )
    rows = pl.read_csv(logs, separator="\t", has_header=False, schema=schema, quote_char=None)
    counts = pl.collect_all(
        rows.lazy()
        .select(name)
        .drop_nulls()
        .group_by(name)
        .len()
        .filter(pl.col("len") >= MIN_COUNT)
        for name in CATEGORICAL
    )
    rows = rows.select("label", *map(scaled, DENSE), *map(ids, CATEGORICAL, counts))
    for name, vocabulary in zip(CATEGORICAL, counts, strict=True):
        vocabulary.write_parquet(f"{out}/unique.{name}.parquet")
    rows.sample(fraction=1, shuffle=True, seed=0).write_parquet(f"{out}/train.parquet")


if __name__ == "__main__":
    main(*sys.argv[1:])
