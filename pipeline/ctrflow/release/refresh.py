"""`ctrflow refresh`: newer logs and side tables for a trained model, published as a new version."""

import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from upath import UPath

from ctrflow import storage
from ctrflow.config import Config, DataConfig
from ctrflow.config.daily import DATE_FIELD, DailyConfig, on_day, shifted
from ctrflow.config.data import SPLITS
from ctrflow.config.times import clock_of, today
from ctrflow.errors import UserError
from ctrflow.etl.past.replay import Logs, log_spec
from ctrflow.notes import add_notes
from ctrflow.readers.absent_columns import check_absent
from ctrflow.readers.layout import InputFile
from ctrflow.readers.reader import inspect_files
from ctrflow.readers.sources import Source
from ctrflow.readers.tables.paths import has_data, steady_snapshots
from ctrflow.release import version_notes
from ctrflow.release.aliases import Releases, now
from ctrflow.serving.refreshing import Refreshed, Update, refresh_export, snapshot_of
from ctrflow.serving.repository import REPOSITORY, Export
from ctrflow.serving.triton_config import CONFIG
from ctrflow.serving.verification import RANKING_ROLES, ROLES
from ctrflow.tracking.pyfunc import upload
from ctrflow.tracking.registry import CHAMPION, AliasState, Registry, Version
from ctrflow.tracking.runs import TrackedRun
from ctrflow.transform.spec import TransformSpec

_OF_ONE_VERSION = {"export", "previous", "outcome", "verdict", "refreshed_at"}  # tags
_ROLLED_BACK = (
    "This refresh equals version {0}, which was rolled back, so nothing is published until the "
    "logs or side tables change. To restore it, run `ctrflow rollback CONFIG --to {0}`."
)


@dataclass(frozen=True)
class Refresh:
    config: Config
    logs: str | None = None  # instead of the config's own inputs
    at: float | None = None

    def into(self, given: Export | None, out: UPath) -> str:
        """Write the refresh of a model, or of the champion, to a folder. It publishes nothing."""
        if given:
            return self._write(given, out)
        registry = Registry.of(self.config)
        with registry.downloaded(self._champion(registry, registry.alias_state())) as folder:
            (source := Export.find(folder)).verify()
            return self._write(source, out)

    def _write(self, source: Export, out: UPath) -> str:
        roles = (*ROLES, *RANKING_ROLES)
        own = tuple(f"{source.name}{role}/{name}" for role in roles for name in ("1/", CONFIG))
        if out.is_file() or not all(name.startswith(own) for name in storage.files_under(out)):
            raise UserError(
                f"--out {out} holds other files than a refreshed model. Give a new folder."
            )
        with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
            refreshed = self._of(source, Path(scratch))
            storage.replace_tree(UPath(scratch), out)
        return f"Wrote {storage.shown(out)}: {_described(refreshed)}."

    def publish(self, given: Export | None) -> tuple[str, int | None]:
        """Make the refresh the champion. Returns a summary, and the version if it is new."""
        registry = Registry.of(self.config)
        releases = Releases(self.config.name, registry, self.config.promotion)
        while True:
            state = registry.alias_state()
            champion = self._champion(registry, state)
            if state.hold:
                return (
                    f"Version {champion.number} is not refreshed: promotion is on hold since a "
                    "rollback. To release it, run `ctrflow rollback CONFIG --release`."
                ), None
            with tempfile.TemporaryDirectory(prefix="ctrflow-") as scratch:
                refreshed = self._of_champion(registry, champion, given, Path(scratch, REPOSITORY))
                if not refreshed.changes and not given:
                    with releases.lock():
                        releases.reconcile()
                    return f"Version {champion.number} is up to date.", None
                version = _register(releases, champion, refreshed)
            if version.number == champion.number:
                return f"Version {champion.number} is up to date.", None
            if version.tags.get("outcome") == "rolled back":
                add_notes(alert=(text := _ROLLED_BACK.format(version.number)))
                return text, None
            origin = "--from" if given else f"version {champion.number}"
            summary = f"{version.number} is {origin}, refreshed: {_described(refreshed)}."
            with releases.lock():
                _inherit_tags(registry, version, champion.number)
                if not releases.move(CHAMPION, version, state):
                    continue
                registry.tag(version.number, outcome="promoted", verdict=f"version {summary}")
            changes = _described(refreshed)
            version_notes.describe_refreshed(registry, version.number, now()[:10], changes)
            version_notes.update_older(registry, version.number)
            return f"Version {summary} It is the champion.", version.number

    def _champion(self, registry: Registry, state: AliasState) -> Version:
        if (champion := registry.find(state.aliases.get(CHAMPION))) is None:
            raise UserError(
                f"{self.config.name} has no champion in {registry.store.public_registry_uri}. Run "
                "the pipeline first, or give --from MODEL and --out DIR."
            )
        return champion

    def _of_champion(
        self, registry: Registry, champion: Version, given: Export | None, repository: Path
    ) -> Refreshed:
        if given and given.read_info().model_digest != champion.tags.get("weights"):
            raise UserError(
                f"--from has other weights than the champion, version {champion.number}, so its "
                "refresh cannot be published without the gate. Add --out DIR."
            )
        if given:
            return self._of(given, repository)
        with registry.downloaded(champion) as folder:
            (source := Export.find(folder)).verify()
            return self._of(source, repository)

    def _of(self, source: Export, repository: Path) -> Refreshed:
        config, last_day = self.config, _last_day(self.config.daily, self.config.data.zone)
        last_day = (
            last_day if self.at is None else min(last_day, _day_of(self.at, config.data.zone))
        )
        shrinkage = config.checks.limits("rows", stops_by_default=True).stop
        update = Update(self._logs(source, last_day), last_day, self.at, shrinkage)
        return refresh_export(source, repository, config.data, config.etl, update)

    @steady_snapshots()
    def _logs(self, source: Export, last_day: str) -> Logs:
        if not (snapshot := snapshot_of(source)):
            if self.logs:
                raise UserError("--logs has no effect: the model has no counter or history.")
            return []
        data = self.config.data
        spec = log_spec(data, TransformSpec.load(source.transform))
        if self.logs:
            files = inspect_files([storage.absolute(self.logs)], spec, "--logs", data.zone)
            check_absent(files, spec, is_training=False)
            return [("train", file) for file in files]
        first_day = shifted(
            _day_of(snapshot.newest, data.zone), -1
        )  # a file's day may be a local one
        found: dict[Source, tuple[str, InputFile]] = {}
        for origin, paths in _own_paths(data, self.config.daily, first_day, last_day).items():
            for file in inspect_files(paths, spec, f"data.{origin}", data.zone):
                found.setdefault(file.source, (origin, file))
        return list(found.values())


def _inherit_tags(registry: Registry, version: Version, number: int) -> None:
    """From the champion as it is now, since a gate may have tagged it during the refresh."""
    champion = registry.find(number)
    tags = {
        k: v for k, v in (champion.tags if champion else {}).items() if k not in _OF_ONE_VERSION
    }
    previous = version.tags.get("previous", number)  # `--from` may lead back to an earlier one
    registry.tag(
        version.number, **{"refresh_of": number} | tags, previous=previous, refreshed_at=now()
    )


def _register(releases: Releases, champion: Version, refreshed: Refreshed) -> Version:
    """In the champion's MLflow run, where the data check looks for its profile."""
    registry, export = releases.registry, refreshed.export
    trained = registry.find(int(champion.tags.get("refresh_of", champion.number))) or champion
    run = TrackedRun(registry.store, str(champion.run_id))
    fingerprint = storage.fingerprint(trained.tags.get("export"), refreshed.digest)
    path = upload(run, UPath(export.repository), export.name, fingerprint)
    with releases.lock():
        return registry.register(run, path, fingerprint)


def _own_paths(data: DataConfig, daily: DailyConfig, first: str, last: str) -> dict[str, list[str]]:
    """Of a dated input, the days that have files, complete or not."""
    days = [first]
    while days[-1] < last:
        days.append(shifted(days[-1], 1))
    paths = {}
    for origin in SPLITS:
        if isinstance(given := getattr(data, origin), list) and DATE_FIELD.search(given[0]):
            dated = (
                on_day(path, day) for day in days if day not in daily.exclude for path in given
            )
            given = [path for path in dict.fromkeys(dated) if has_data(path, data.zone)]
        if given and isinstance(given, list):
            paths[origin] = given
    return paths


def _last_day(daily: DailyConfig, zone: str) -> str:
    return today(zone) if daily.date in (None, today(zone)) else daily.newest_day()


def _day_of(seconds: float, zone: str) -> str:
    return datetime.fromtimestamp(seconds, clock_of(zone)).date().isoformat()


def _described(refreshed: Refreshed) -> str:
    return "; ".join(refreshed.changes) or "nothing is new"
