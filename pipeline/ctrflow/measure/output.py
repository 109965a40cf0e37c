"""The output folder. A ledger of checksums tells the files that `measure` wrote from all others."""

import hashlib
from dataclasses import dataclass

from upath import UPath

from ctrflow import storage
from ctrflow.errors import UserError

METRICS, REPORT = "metrics.json", "report.html"
_LEDGER, _FORMAT = ".ctrflow-measure.json", storage.Format("measure", 1)


@dataclass(frozen=True)
class Output:
    folder: UPath

    def has(self, path: str) -> bool:
        """It may lie among the logs."""
        return path in (str(self.folder / METRICS), str(self.folder / REPORT))

    def refuse_foreign(self) -> list[str]:
        """Returns the checksums of the files that are there."""
        with storage.reaching(self.folder):
            above = self.folder.parents if storage.is_local(self.folder) else ()
            for path in (path for path in (self.folder, *above) if path.is_file()):
                raise UserError(f"-o {self.folder}: {path} is a file. Give a folder.")
            ledger, present = self.folder / _LEDGER, []
            written = _FORMAT.read(ledger)["checksums"] if ledger.exists() else []
            for path in (self.folder / name for name in (METRICS, REPORT)):
                if path.exists():
                    present.append(_checksum(path.read_bytes()) if path.is_file() else "")
                    if present[-1] not in written:
                        raise UserError(
                            f"{storage.shown(path)} is in the way, and `ctrflow measure` did not "
                            "write it as it is. Move it, or use another -o."
                        )
            return present

    def write(self, texts: dict[str, str]) -> None:
        """The ledger comes first and keeps the old checksums, so an interrupted write can go on."""
        checksums = [*self.refuse_foreign(), *(_checksum(text.encode()) for text in texts.values())]
        _FORMAT.write(self.folder / _LEDGER, {"checksums": checksums})
        for name, text in texts.items():
            storage.write_text(self.folder / name, text)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
