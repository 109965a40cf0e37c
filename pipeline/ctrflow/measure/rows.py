"""The labelled rows, as one model reads them."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from ctrflow import progress
from ctrflow.artifacts.plan import FROZEN_CONFIG
from ctrflow.config.labelled import LabelledRows
from ctrflow.config.loading import load_config
from ctrflow.errors import UserError
from ctrflow.etl.bulk import Columns
from ctrflow.etl.past import replay
from ctrflow.measure.dated_joins import DatedJoins
from ctrflow.measure.model import Model
from ctrflow.readers.absent_columns import check_absent
from ctrflow.readers.layout import InputFile, ReadSpec
from ctrflow.readers.reader import FileRange, describe, inspect_source, locator, read_range
from ctrflow.readers.sources import Source
from ctrflow.readers.zones import time_of
from ctrflow.transform.spec import ColumnType

BLOCK_BYTES = 8 << 20


class LabelledFiles:
    """The counts are those of the last whole pass."""

    def __init__(self, model: Model, settings: LabelledRows, sources: list[Source]) -> None:
        predictor = model.predictor
        self._predictor, self.settings, self._needs_time = predictor, settings, False
        self.kept: list[str] = []
        try:
            self.files = [inspect_source(source, self._spec()) for source in sources]
        except UserError as error:
            self.files = self._detected(sources, error)
        self.dated_joins = self._dated_joins(model, sources)
        self.spec, transform = self._spec(), predictor.transform.spec
        if transform.past or self._needs_time:
            logs = [("test", file) for file in self.files]
            time = replay.log_time(self.settings.as_data(), transform, logs)
            self.spec = replace(self.spec, time=time)
        check_absent(self.files, self.spec, is_training=False)
        self.counts: list[int] = []  # of each file's rows
        self.skipped, self.skipped_digest = 0, ""
        self._warnings: set[str] = set()

    def keep(self, name: str) -> None:
        """Have `derive` give this column too, whether the model uses it or not."""
        spec, own = self.spec, self._predictor.transform.spec
        if name in own.vectors:
            raise UserError(f"{name} holds vectors, which cannot group rows.")
        derived = (*own.joined, *own.crosses, *(own.time.features if own.time else ()))
        if name not in (*spec.kept, *derived):
            is_time = spec.time and spec.time.column == name
            canonical = spec.canonical | (set() if is_time else {name})
            unneeded = tuple(other for other in spec.unneeded if other != name)
            columns: dict[str, ColumnType] = {**spec.columns, name: "text"}
            spec = replace(spec, columns=columns, canonical=canonical, unneeded=unneeded)
            for file in self.files:
                inspect_source(file.source, spec)
        self.spec, self.kept = spec, [*self.kept, name]

    def _spec(self) -> ReadSpec:
        settings, transform, data = (
            self.settings,
            self._predictor.transform,
            self.settings.as_data(),
        )
        spec = self._predictor.read_spec(settings.file_options())
        if transform.spec.past or self._needs_time:
            logs = replay.log_spec(data, transform.spec)
            spec = replace(spec, columns=logs.columns, time=logs.time, needs_time=True)
        elif spec.time and data.time:
            spec = replace(spec, time=replace(spec.time, format=time_of(data.time).format))
        spec = replace(spec, label=data.label, weight=data.weight, tasks=data.ordered_tasks)
        return replace(spec, unneeded=tuple(n for n in spec.unneeded if n not in spec.names))

    def _dated_joins(self, model: Model, sources: list[Source]) -> DatedJoins | None:
        """If the run's side tables are still there, and each row's day can be told."""
        if not (model.run_folder and model.predictor.info.joined_by_day):
            return None
        try:
            data = load_config(str(model.run_folder / FROZEN_CONFIG)).data
            joins = DatedJoins.of(data, model.predictor.transform, sources)
            if any(source not in joins.file_days for source in sources):
                self._needs_time = True
                self.files = [inspect_source(source, self._spec()) for source in sources]
        except UserError:
            self._needs_time = False
            return None
        return joins

    def joined(self, rows: pa.RecordBatch) -> Columns:
        """The columns of a block's own days."""
        return self.dated_joins.known(rows) if self.dated_joins else {}

    def derived(self) -> Iterator[Columns]:
        derive = self._predictor.transform.derive
        return (derive(rows, known=self.joined(rows)) for rows in self.blocks())

    def _detected(self, sources: list[Source], error: UserError) -> list[InputFile]:
        """The files need not be laid out as the training files were."""
        trained = self._predictor.info.file_options
        if self.settings.file_options() != trained or not (trained.separator or trained.skip_lines):
            raise error
        layout = dict.fromkeys(("separator", "encoding", "decimal", "quoting", "skip_lines"))
        self.settings = self.settings.model_copy(update=layout)
        return [inspect_source(source, self._spec()) for source in sources]

    def blocks(self, advance: progress.Advance | None = None) -> Iterator[pa.RecordBatch]:
        counts, skipped, digest = [0] * len(self.files), 0, hashlib.sha256()
        for at, file in enumerate(self.files):
            file.source.check_unchanged()
            spec = self.spec.with_those_of(
                file.layout.header, self._predictor.transform.spec.joined
            )
            if (own := inspect_source(file.source, spec)).layout.format == "empty":
                continue
            with locator(own) as line_number:
                done = 0
                for block in read_range(FileRange(own), spec, BLOCK_BYTES):
                    if block.bad_rows and self.settings.bad_rows == "stop":
                        raise UserError(
                            f"{describe(own, block.offset, block.bad_rows[0])}\n"
                            "Fix the row, or add --set data.bad_rows=skip to leave out such rows."
                        )
                    for bad in block.bad_rows:
                        digest.update(f"{at}:{line_number(block.offset, bad)} ".encode())
                    for warning in block.warnings - self._warnings:
                        progress.warn(f"{file.source}: {warning}")
                    self._warnings |= block.warnings
                    counts[at], skipped = (
                        counts[at] + len(block.rows),
                        skipped + len(block.bad_rows),
                    )
                    if len(block.rows) and self.dated_joins:
                        yield self.dated_joins.with_days(block.rows, file.source, spec.time)
                    elif len(block.rows):
                        yield block.rows
                    if advance:
                        before, done = done, int(block.share_read * file.source.size)
                        advance(done - before, f"{sum(counts):,} rows")
        if not sum(counts):
            raise UserError(
                f"--on has no rows to measure{', but for bad ones' if skipped else ''}."
            )
        self.counts, self.skipped, self.skipped_digest = counts, skipped, digest.hexdigest()
