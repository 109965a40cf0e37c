"""What a table's log says about one of its files, and the file alone does not."""

import base64
import zlib
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrflow import storage
from ctrflow.transform.texts import Array


@dataclass(frozen=True)
class Condition:
    column: str
    value: str
    span: tuple[int, int] | None = None  # of a day, in microseconds, if the column is a timestamp

    def holds(self, values: pa.Array) -> Array:
        if self.span:
            micros = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
            met = pc.and_(pc.greater_equal(micros, self.span[0]), pc.less(micros, self.span[1]))
        else:
            met = pc.equal(values.cast(pa.string()), self.value)
        return np.asarray(met.fill_null(False))


@dataclass(frozen=True)
class TablePart:
    table: str
    snapshot: str  # such as `Delta version 3`
    # Each of the table's columns, with the field id or the name under which files store it.
    columns: dict[str, int | str] = field(hash=False)
    constants: dict[str, str] = field(hash=False)  # of the columns that the file lacks
    # For files that were written without field ids: each of their names, with its id.
    ids: dict[str, int] = field(default_factory=dict, hash=False)
    deleted: str = ""  # see `packed`
    where: tuple[Condition, ...] = ()  # if the file also has rows that were not asked for

    @property
    def digest(self) -> str:
        """A later snapshot that leaves the file's rows alone has the same."""
        return storage.fingerprint(asdict(self) | {"snapshot": None})

    def live_rows(self, count: int) -> Array:
        bits = zlib.decompress(base64.b64decode(self.deleted)) if self.deleted else b""
        return np.asarray(np.unpackbits(np.frombuffer(bits or b"\0", np.uint8), count=count) == 0)


def packed(deleted_rows: Array) -> str:
    """A compressed bitmap, so that the plan holds all that reading needs."""
    if not len(deleted_rows):
        return ""
    bits = np.zeros(deleted_rows.max() + 1, bool)
    bits[deleted_rows] = True
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes())).decode()
