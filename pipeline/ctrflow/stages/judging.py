"""Putting the selected model through the gate: its own metrics, its lineage, and the champion."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ctrflow import progress, storage
from ctrflow.config.schema import ROW_ID
from ctrflow.data.arrays import plain_text, to_numpy
from ctrflow.data.batch_stream import BatchStream
from ctrflow.data.encoded import Dataset
from ctrflow.data.layout import Wanted
from ctrflow.data.provenance import trained_on
from ctrflow.data.reader import Piece, inspect_source, read_piece
from ctrflow.errors import NewerFormatError, UserError, listed
from ctrflow.evaluation import gate
from ctrflow.evaluation.breakdown import group_hashes
from ctrflow.evaluation.comparison import Compared, Comparison
from ctrflow.evaluation.gate import Check
from ctrflow.evaluation.held_out import HeldOut, text_of
from ctrflow.features.profile import Tally
from ctrflow.models.files import SavedModel
from ctrflow.models.spec import Lineage
from ctrflow.stages.run import Run
from ctrflow.tracking.registry import Registry, Version

if TYPE_CHECKING:
    from ctrflow.serving.predictor import Predictor

_BLOCK_BYTES = 8 << 20
_WITHOUT = "To promote without a comparison, set promotion.against_champion: false."


@dataclass(frozen=True)
class Judgement:
    checks: list[Check]
    compared: Compared | None = None

    @property
    def reasons(self) -> list[str]:
        return [check.detail for check in self.checks if not check.passed]


def judge(run: Run, name: str, registry: Registry, champion: Version | None) -> Judgement:
    rules, dataset = run.config.promotion, Dataset.load(run.folder / "etl")
    checks = list(gate.on_its_own(run.evaluated(name).facts["metrics"]["valid"], rules))
    if champion and run.plan.days and champion.tags.get("day", "") > run.plan.days.newest:
        detail = (
            f"Its data ends on {run.plan.days.newest}, and that of the champion, version "
            f"{champion.number}, on {champion.tags['day']}. An older model never replaces a newer."
        )
        return Judgement([*checks, Check("Age", False, detail)])
    if not rules.against_champion:
        return Judgement(checks)
    lineage = SavedModel(run.folder / f"train/{name}/model").spec.lineage
    checks += _seen_before("This model", lineage, dataset)
    if champion is None:
        return Judgement(checks)
    try:
        with registry.downloaded(champion) as folder:
            against = _face(run, name, dataset, champion.number, folder)
    except NewerFormatError:
        raise
    except UserError as error:
        detail = f"The champion, version {champion.number}, cannot score these rows. {error}"
        against = Judgement([Check("Comparison", False, f"{detail} {_WITHOUT}")])
    return Judgement(checks + against.checks, against.compared)


def _face(run: Run, name: str, dataset: Dataset, number: int, folder: Path) -> Judgement:
    from ctrflow.serving.predictor import Predictor

    champion = Predictor(folder)
    spec, group_by = champion.info.model, run.config.evaluation.group_by
    if spec.features.task != dataset.features.task:
        raise UserError(f"It predicts a {spec.features.task} label.")
    if checks := _seen_before(f"The champion, version {number},", spec.lineage, dataset):
        return Judgement(checks)
    held_out, comparison = run.held_out(name, "valid"), Comparison(spec.features.task)
    with progress.track(f"promote: version {number}", dataset.splits["valid"].rows) as advance:
        for scored, rows in held_out.beside(_rows_for(champion, run, held_out)):
            groups = group_hashes(text_of(rows[group_by])) if group_by else None
            comparison.add(scored, champion.score_frame(rows, Tally()), groups)
            advance(len(rows))
    compared = comparison.finish()
    return Judgement(list(gate.against_champion(compared, number, run.config.promotion)), compared)


def _seen_before(who: str, lineage: Lineage, dataset: Dataset) -> list[Check]:
    held_out = dataset.read.get("valid", dataset.read.get("train", []))
    seen = trained_on(lineage.files, held_out)
    if lineage.data_digest == dataset.digests.get("valid"):  # the same rows in another format
        seen = held_out
    if not seen:
        return []
    files = listed((storage.shown(file.path) for file in seen), 3)
    detail = (
        f"{who} trained on rows that are held out now, in {files}, so they cannot judge it. "
        f"Validate on newer rows, with data.valid. {_WITHOUT}"
    )
    return [Check("Lineage", False, detail)]


def _rows_for(champion: "Predictor", run: Run, held_out: HeldOut) -> Iterator[pa.RecordBatch]:
    """The raw rows, with any column that only the champion reads."""
    if not (lacking := [name for name in champion.info.inputs if name not in held_out.columns()]):
        yield from held_out.raw()
        return
    more = BatchStream(_read_again(run, champion, lacking, held_out))
    for rows in held_out.raw():
        added = more.take(len(rows))
        yield pa.record_batch([*rows.columns, *added.columns], [*rows.schema.names, *lacking])


def _read_again(
    run: Run, champion: "Predictor", names: list[str], held_out: HeldOut
) -> Iterator[pa.RecordBatch]:
    """With the ETL's columns too, so that the same rows are bad, and the places agree."""
    files = run.plan.inputs.get("valid") or run.plan.inputs["train"]
    if not files or files[0].layout.format == "split_binary":
        raise UserError(f"They lack {listed(names)}.")
    ours = Wanted.for_training(run.config.data, run.config.kept_columns)
    theirs = champion.wanted(ours.options)
    wanted = replace(
        ours,
        columns=ours.columns | dict.fromkeys(names, "text"),
        separators=theirs.separators | ours.separators,
    )
    chosen = (to_numpy(rows[ROW_ID]) for rows in held_out.raw([]))
    places, first = np.empty(0, np.int64), 0
    for file in files:
        file.source.check_unchanged()
        for block in read_piece(Piece(inspect_source(file.source, wanted)), wanted, _BLOCK_BYTES):
            end = first + len(block.rows)
            while (not len(places) or places[-1] < end) and (ids := next(chosen, None)) is not None:
                places = np.concatenate([places, ids])
            rows, places = block.rows.take(places[places < end] - first), places[places >= end]
            yield pa.record_batch({name: plain_text(rows[name]) for name in names})
            first = end
