"""A copy of an export with newer side tables and a newer snapshot. Its weights stay as they are."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from ctrflow import storage
from ctrflow.artifacts.damage import COPY_AGAIN, reporting
from ctrflow.config import DataConfig, EtlConfig
from ctrflow.errors import DataStopError, UserError, listed
from ctrflow.etl.past import replay
from ctrflow.etl.past.renewing import renew_snapshot
from ctrflow.etl.past.state import State, StateInfo
from ctrflow.etl.side_tables import read_side_table
from ctrflow.readers.dated_tables import inspect_side_table
from ctrflow.readers.layout import column_types
from ctrflow.serving.repository import Export, renew_checksums
from ctrflow.serving.session import Session
from ctrflow.serving.verification import SAMPLE_REQUEST, read_sample
from ctrflow.transform.checksums import checksums_of
from ctrflow.transform.request import RequestTransform
from ctrflow.transform.saved import JOINS, SideTable
from ctrflow.transform.snapshot import SNAPSHOT
from ctrflow.transform.spec import Join, TransformSpec

_BLOCK_BYTES = 8 << 20


@dataclass(frozen=True)
class Update:
    """What a refresh brings."""

    logs: replay.Logs
    last_day: str  # of a dated side table
    at: float | None  # a time in the period of the new snapshot. By default, the newest row's
    most_shrinkage: float | None  # of a side table, as a factor


@dataclass(frozen=True)
class Refreshed:
    export: Export
    digest: str  # of its side tables and snapshot
    changes: list[str]  # empty if it equals its source


def snapshot_of(export: Export) -> StateInfo | None:
    folder = export.transform / SNAPSHOT
    with reporting(COPY_AGAIN):
        return StateInfo.read(folder) if folder.is_dir() else None


def refresh_export(
    source: Export, repository: Path, data: DataConfig, etl: EtlConfig, update: Update
) -> Refreshed:
    """`source` has been verified. The copy is version 1 in the empty folder `repository`."""
    info, export = source.read_info(), Export(repository, source.name)
    spec = TransformSpec.load(source.transform)
    _refuse_other_config(data, spec, info.model.features.label)
    for role in info.roles:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source.folder(role), export.folder(role), ignore=ignored)
    changes = _renew_side_tables(export.transform, spec, data, update)
    if spec.past:
        start = State(source.transform / SNAPSHOT, StateInfo.read(source.transform / SNAPSHOT))
        changes += renew_snapshot(start, export.transform, data, etl, update.logs, update.at)
    renew_checksums(export.transform)
    sample = RequestTransform(export.transform).encode(
        read_sample(export.folder() / SAMPLE_REQUEST)
    )
    export.write_configs(info)
    scores = Session(export.onnx).score(sample)[:, 0].tolist()
    export.write_info(info.model_copy(update={"sample_scores": scores}))
    snapshot = snapshot_of(export)
    digest = storage.fingerprint(
        checksums_of(export.transform / JOINS), snapshot and snapshot.digest
    )
    return Refreshed(export, digest, changes)


def _refuse_other_config(data: DataConfig, spec: TransformSpec, label: str) -> None:
    if not (spec.past or spec.joins):
        raise UserError(
            "The model has no side table, counter or history, so there is nothing to refresh. "
            "Train it with data.past or data.joins."
        )
    if spec.past and label != data.label.column:
        raise UserError(
            f"The model counts the label {label}, and data.label is {data.label.column}. Use the "
            "config that it was trained with."
        )


def _renew_side_tables(
    folder: Path, spec: TransformSpec, data: DataConfig, update: Update
) -> list[str]:
    ours, changes = [Join(join.key, column_types(data, join.take)) for join in data.joins], []
    for at, join in enumerate(spec.joins):
        if join not in ours:
            raise UserError(
                f"The model joins {listed(join.columns)} by {listed(join.keys)}, and no entry of "
                "data.joins does just that. Use the config that it was trained with."
            )
        index, target = ours.index(join), folder / JOINS / str(at)
        files = inspect_side_table(data, index, [update.last_day])
        side = read_side_table(
            data, index, files, _BLOCK_BYTES, spec.vector_lengths, spec.canonical
        )
        earlier = checksums_of(target)
        now, then = len(side.keys.values), len(SideTable.load(target, join).keys.values)
        if update.most_shrinkage and then > update.most_shrinkage * now:
            raise DataStopError(
                f"{files[0].source} has {now:,} key(s), and the model's table {then:,}, so it may "
                "be incomplete. If it is right, raise checks.rows.stop."
            )
        replace(side, columns={name: side.columns[name] for name in join.columns}).save(target)
        if checksums_of(target) != earlier:
            changes.append(f"data.joins.{index} has gone from {then:,} to {now:,} key(s)")
    return changes
