"""Counting the rows that `data.bad_rows: skip` drops, and listing them in `bad_rows.csv`."""

import csv
from dataclasses import asdict, dataclass
from itertools import groupby

import pyarrow as pa
from upath import UPath

from ctrflow import progress
from ctrflow.errors import UserError
from ctrflow.etl import spill
from ctrflow.readers.blocks import BadRow, Block
from ctrflow.readers.layout import InputFile
from ctrflow.readers.reader import describe, locator


@dataclass(frozen=True)
class BadRows:
    """Of one block."""

    offset: int
    count: int
    first: BadRow


@dataclass(frozen=True)
class BadBlock:
    file: InputFile
    spilled: UPath
    rows: BadRows

    def describe_first(self) -> str:
        return describe(self.file, self.rows.offset, self.rows.first)


def keep(path: UPath, block: Block) -> BadRows:
    spill.write(path, pa.RecordBatch.from_pylist([asdict(bad) for bad in block.bad_rows]))
    return BadRows(block.offset, len(block.bad_rows), block.bad_rows[0])


def set_aside(blocks: list[BadBlock], good_rows: int, max_share: float, out: UPath) -> int:
    if not blocks:
        return 0
    count = sum(block.rows.count for block in blocks)
    share = count / (count + good_rows)
    summary = f"{count:,} of {count + good_rows:,} rows ({share:.2%}) are bad"
    first = blocks[0].describe_first()
    if share > max_share:
        raise UserError(
            f"{summary}, and data.max_bad_share allows {max_share:.2%}. The first is {first}\n"
            "Fix the rows, or raise data.max_bad_share."
        )
    with (out / "bad_rows.csv").open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["file", "line", "problem", "row"])
        for file, own_blocks in groupby(blocks, key=lambda block: block.file):
            name = "/".join(filter(None, [file.source.path, file.source.member]))
            with locator(file) as line_number:
                for block in own_blocks:
                    for bad in (BadRow(**row) for row in spill.read(block.spilled).to_pylist()):
                        line = line_number(block.rows.offset, bad)
                        writer.writerow([name, line, bad.problem, bad.text])
    progress.warn(f"{summary}, and are set aside in etl/bad_rows.csv. The first is {first}")
    return count
