"""A full disk, in the words of whichever library met it, as one message that names the folder."""

import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ctrflow import progress, storage

# Workers and MLflow pass on only an error's text, and NumPy's and SQLite's have no number.
_SIGNS = re.compile(
    r"No space left on device|Disk quota exceeded|database or disk is full|"
    r"^\d+ requested and \d+ written$"
)


class DiskFullError(OSError):
    def __str__(self) -> str:
        return str(self.strerror)


@contextmanager
def naming_full_disk(target: object) -> Iterator[None]:
    """Around work that writes into `target`, and maybe into temporary files and MLflow's store."""
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        if not is_full_disk(error):
            raise
        folder = _fullest(getattr(error, "filename", None), target)
        raise DiskFullError(
            errno.ENOSPC,
            f"No space left on the disk of {folder}, which now has "
            f"{progress.size(_free_bytes(folder))} free. Nothing that was finished is lost. Make "
            "room, and the same command resumes from there.",
        ) from error


def is_full_disk(error: Exception) -> bool:
    is_numbered = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_numbered or bool(_SIGNS.search(str(error)))


def _fullest(file: object, target: object) -> Path:
    """A failed write seldom names its file."""
    given = [Path(str(target)).absolute()] if target and "://" not in str(target) else []
    folders = [*given, Path(tempfile.gettempdir()), storage.home()]
    if isinstance(file, str | os.PathLike):
        parents = Path(file).absolute().parents
        return next((folder for folder in folders if folder in parents), parents[0])
    disks = [_existing(folder).stat().st_dev for folder in folders]
    return min((folders[disks.index(disk)] for disk in disks), key=_free_bytes)


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(_existing(folder)).free


def _existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())
