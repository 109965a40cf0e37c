"""Writing a vocabulary a part at a time, so that only its index stands in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy

from ctrflow.arrays import to_numpy, to_texts
from ctrflow.transform.texts import WORD
from ctrflow.transform.vocabulary import empty_slots, place

_SAMPLE_VALUES = 20


@dataclass(frozen=True)
class Written:
    values: int
    occurrences: int
    digest: str
    sample: tuple[str, ...]  # the first values


def write_vocabulary(folder: Path, size: int, parts: Iterable[pa.RecordBatch]) -> Written:
    """Write the first `size` of the values and counts, which come in the order of their ids."""
    slots, written, text_bytes, occurrences = empty_slots(size), 0, 0, 0
    sample: list[str] = []
    with (
        _array_file(folder / "offsets.npy", "<i8") as offsets,
        _array_file(folder / "text.npy", "|u1") as text,
        _array_file(folder / "counts.npy", "<i8") as counts,
    ):
        offsets.write(np.int64(0).tobytes())
        for part in parts:
            part = part.slice(0, size - written)
            values, own_counts = to_texts(part["value"]), to_numpy(part["count"])
            offsets.write((text_bytes + values.offsets[1:]).tobytes())
            text.write(values.data[:-WORD].tobytes())
            counts.write(own_counts.tobytes())
            place(slots, values, written)
            sample += part["value"][: _SAMPLE_VALUES - len(sample)].to_pylist()
            written, text_bytes = written + len(part), text_bytes + int(values.offsets[-1])
            occurrences += int(own_counts.sum())
            if written == size:
                break
        text.write(bytes(WORD))
    np.save(folder / "slots.npy", slots)
    digest = digest_files([folder / "offsets.npy", folder / "text.npy"])
    return Written(written, occurrences, digest, tuple(sample))


def digest_files(paths: Iterable[Path]) -> str:
    hasher = hashlib.sha256()
    for path in paths:
        with path.open("rb") as stream:
            hasher.update(hashlib.file_digest(stream, "sha256").digest())
    return hasher.hexdigest()


@contextmanager
def _array_file(path: Path, kind: str) -> Iterator[IO[bytes]]:
    """A .npy file of a length that is known only at the end. NumPy pads its header for this."""
    with path.open("wb") as stream:

        def write_header(length: int) -> int:
            stream.seek(0)
            header = {"descr": kind, "fortran_order": False, "shape": (length,)}
            npy.write_array_header_1_0(stream, header)
            return stream.tell()

        start = write_header(0)
        yield stream
        write_header((stream.tell() - start) // np.dtype(kind).itemsize)
