"""Downloading a public set: resumed where it broke off, and used only once its checksum holds."""

import hashlib
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from ctrflow import progress, storage
from ctrflow.errors import StageError, UserError
from ctrflow.onboarding.public_data import Download

_ATTEMPTS = 3
_TIMEOUT_SECONDS = 60
_STEP_BYTES = 1 << 20


def fetch(download: Download, folder: Path, mirror: str | None = None) -> None:
    """Download and unpack into `folder`. Files that are there already are left as they are."""
    name = download.url.rpartition("/")[2]
    url, path = f"{mirror.rstrip('/')}/{name}" if mirror else download.url, folder / name
    if not path.exists():
        partial = folder / f"{name}.part"
        folder.mkdir(parents=True, exist_ok=True)
        _download(url, partial)
        if _sha256(partial) != download.sha256:
            partial.unlink()
            raise StageError(
                f"{url} does not have the expected checksum, so it was discarded. Try again. If "
                "that fails too, its publisher has changed it: download it from there yourself."
            )
        partial.rename(path)
    elif _sha256(path) != download.sha256:
        raise UserError(f"{path} exists, and is not the published file. Move it, or change --out.")
    for member, stream in _members(path):
        if not (folder / member).exists():
            with storage.replacing(folder / member) as target:
                shutil.copyfileobj(stream, target, _STEP_BYTES)


def _download(url: str, partial: Path) -> None:
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            _download_rest(url, partial)
            return
        except (OSError, HTTPException) as error:
            code = error.code if isinstance(error, HTTPError) else None
            if code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # it was all there
                return
            if not attempts_left or (code and code < HTTPStatus.INTERNAL_SERVER_ERROR):
                raise StageError(
                    f"{url} could not be downloaded: {error}. The same command resumes from where "
                    "it stopped, and --mirror takes another address."
                ) from None


def _download_rest(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        left = int(response.headers.get("Content-Length", 0))
        mode = "ab" if response.status == HTTPStatus.PARTIAL_CONTENT else "wb"
        with partial.open(mode) as stream, progress.track(f"fetch {partial.stem}", left) as advance:
            while chunk := response.read(_STEP_BYTES):
                stream.write(chunk)
                left -= len(chunk)
                advance(len(chunk))
    if left > 0:
        raise ConnectionError("the connection closed early")


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """The names can be trusted, since the checksum has held."""
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.is_dir():
                    yield entry.filename, zipped.open(entry)
    elif archive.name.endswith(".tar.gz"):
        with tarfile.open(archive, "r|gz") as tarred:
            for member in tarred:
                if member.isfile() and (stream := tarred.extractfile(member)):
                    yield member.name, stream
