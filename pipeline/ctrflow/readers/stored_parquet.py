"""Reading the Parquet files that ctrflow wrote, whose pages have checksums."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from ctrflow.errors import UserError

REDO = "Delete it, and `ctrflow run` redoes the stage that wrote it."


@contextmanager
def open_stored(path: UPath, remedy: str = REDO, buffer_size: int = 0) -> Iterator[pq.ParquetFile]:
    """Damage is an error when the reader gets there. A page may lack a checksum."""
    with path.open("rb") as stream:
        try:
            yield pq.ParquetFile(
                stream, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
            )
        except MemoryError:
            raise
        except (OSError, pa.ArrowException, UnicodeError, KeyError) as error:
            if getattr(error, "errno", None):  # the disk's or the network's, so a retry may help
                raise
            raise UserError(f"{path} is damaged: {str(error).strip()}. {remedy}") from error


def check_rows(found: int, expected: int) -> None:
    """No checksum covers a page's header or the footer, and Arrow just stops where pages end."""
    if found != expected:
        raise OSError(f"it has {found:,} rows where {expected:,} are expected")
