"""Damage to a transform, a model or an export, as an error with a remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.errors import NewerFormatError, UserError
from ctrflow.transform.checksums import DamagedFileError, NewerVersionError

RUN_AGAIN = "`ctrflow run` with the same config and --out makes it again."
COPY_AGAIN = f"Copy the whole export again. In a run folder, {RUN_AGAIN}"
REBUILD = "Restore it, or run again with --set daily.rebuild=true."
RESTORE = "Restore it in MLflow's artifact store, from export/ in its run folder or from a backup."


class DamagedError(UserError):
    def __init__(self, path: object, problem: str, remedy: str) -> None:
        super().__init__(str(path), problem, remedy)
        self.path, self.problem, self.remedy = str(path), problem, remedy

    def __str__(self) -> str:
        return f"{self.path} {self.problem}. {self.remedy}"


@contextmanager
def reporting(
    remedy: str | None, copy: Path | str | None = None, original: UPath | str | None = None
) -> Iterator[None]:
    """Gives damage this remedy, if any. Files of a temporary `copy` are named as in `original`."""
    try:
        yield
    except NewerVersionError as error:
        raise NewerFormatError(str(error)) from None
    except (DamagedFileError, DamagedError) as error:
        path = error.path.replace(str(copy), str(original), 1) if copy else error.path
        remedy = remedy or getattr(error, "remedy", "")
        raise DamagedError(path, error.problem, remedy) from None


@contextmanager
def reading(folder: UPath, remedy: str = RUN_AGAIN) -> Iterator[Path]:
    """A folder on the local disk, whose damage is named where the user can find it."""
    with storage.local_copy(folder) as copy, reporting(remedy, copy, folder):
        yield copy
