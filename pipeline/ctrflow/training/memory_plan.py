"""Where a model's bytes will go, and whether they fit, before any are allocated."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from ctrflow.config import ModelConfig
from ctrflow.config.model import Sharding
from ctrflow.config.model_checks import COLUMN_BLOCK
from ctrflow.embeddings.placement import PlacedTable, Slice, place
from ctrflow.errors import UserError
from ctrflow.models.spec import ModelSpec
from ctrflow.progress import size
from ctrflow.storage import Json
from ctrflow.training.job import Emit, TrainingJob
from ctrflow.training.machine import Machine

_PROCESS_BYTES = 600 << 20  # Python, the backend and the loader
_COPIES_OF_LAYERS = {"sgd": 2, "adagrad": 3, "rowwise_adagrad": 3, "adam": 4}  # with gradients
_THRESHOLDS = {"1GB": 1 << 30, "64MB": 64 << 20, "1MB": 1 << 20, "1KB": 1 << 10}
_MOST_WORKERS = 4096
_HOMES = {"host": "in host memory", "disk": "in a memory-mapped file"}


@dataclass(frozen=True)
class MemoryPlan:
    name: str
    config: ModelConfig
    spec: ModelSpec
    parameters: int  # of the layers
    batch_rows: int
    machines: list[Machine]  # one for each rank, or for each parameter server

    @cached_property
    def tables(self) -> dict[str, PlacedTable]:
        sharding = self.config.sharding
        if self.config.engine == "parameter_server":
            sharding = Sharding(row_slice_above=1)
        block = COLUMN_BLOCK if self._is_torchrecs else 1
        return place(self.spec.tables, len(self.machines), sharding, block)

    @property
    def _is_torchrecs(self) -> bool:
        return self.config.engine == "torch" and len(self.machines) > 1

    @cached_property
    def table_bytes(self) -> list[int]:
        """For each rank, with the optimizer's state."""
        totals = [0] * len(self.machines)
        for piece in (piece for placed in self.tables.values() for piece in placed.slices):
            totals[piece.rank] += self._size(piece)
        return totals

    @cached_property
    def working_bytes(self) -> int:
        """An estimate for the layers, and for a batch's values and their gradients."""
        features, widths = self.spec.features, self.spec.architecture.widths
        shape = len(features.dense), self.spec.vector_widths
        per_row: int = self.spec.architecture.settings.activations(*shape)
        per_row += 2 * sum(features.vectors.values())
        per_row += sum(6 * (own.length or 0) * widths[own.table] for own in features.sparse)
        rows = math.ceil(self.batch_rows / len(self.machines))
        return 4 * (self.parameters * _COPIES_OF_LAYERS[self.config.optimizer] + per_row * rows)

    @classmethod
    def announce(
        cls, job: TrainingJob, parameters: int, batch_rows: int, machines: list[Machine], emit: Emit
    ) -> "MemoryPlan":
        """Show and log a job's plan, and refuse the job if it cannot fit."""
        plan = cls(job.name, job.config, job.spec, parameters, batch_rows, machines)
        emit("placement", {"lines": plan.lines(), "plan": plan.as_json()})
        plan.check()
        return plan

    def check(self) -> None:
        self._check_engine()
        if shortage := next(self._shortages(), None):
            remedies = [text for text, plan in self._alternatives() if plan.fits]
            remedies.append("smaller tables or layers: embedding_dim, etl.max_size, etl.min_count")
            listing = "".join(f"\n  {remedy}" for remedy in remedies)
            raise UserError(
                f"Model {self.name} does not fit: {shortage}. It would with one of these, under "
                f"models.{self.name}:{listing}"
            )

    @property
    def fits(self) -> bool:
        return not any(self._shortages())

    def as_json(self) -> Json:
        tables = {
            table: {
                "placement": placed.kind,
                "slices": [
                    {
                        "rank": piece.rank,
                        "rows": [piece.rows.start, piece.rows.stop],
                        "columns": [piece.columns.start, piece.columns.stop],
                        "bytes": self._size(piece),
                    }
                    for piece in placed.slices
                ],
            }
            for table, placed in self.tables.items()
        }
        ranks = [{"table_bytes": n, "working_bytes": self.working_bytes} for n in self.table_bytes]
        return {"offload": self.config.offload, "tables": tables, "ranks": ranks}

    def lines(self) -> list[str]:
        rows, shapes = (
            [["table", "rows", "width", "placement", "rank: size with state"]],
            self.spec.tables,
        )
        for table, placed in self.tables.items():
            pieces = ", ".join(f"{p.rank}: {size(self._size(p))}" for p in placed.slices)
            shape = shapes[table]
            rows.append([table, f"{shape.rows:,}", str(shape.width), placed.kind, pieces])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        layout = "{{:{}}}  {{:>{}}}  {{:>{}}}  {{:{}}}  {{}}".format(*widths)
        lines = [layout.format(*row) for row in rows] if self.tables else []
        for rank, (machine, total) in enumerate(zip(self.machines, self.table_bytes, strict=True)):
            home = _HOMES.get(
                self.config.offload, "on its GPU" if machine.gpu_memory else "in memory"
            )
            rest = f"about {size(self.working_bytes)} for the layers and a batch"
            lines.append(f"rank {rank}: {size(total)} of tables {home}; {rest}")
        return lines

    def _size(self, piece: Slice) -> int:
        return piece.size(self.config.optimizer_of_tables)

    def _check_engine(self) -> None:
        if not self._is_torchrecs or self.config.optimizer_of_tables != "rowwise_adagrad":
            return
        for table, shape in self.spec.tables.items():
            if shape.width % COLUMN_BLOCK:
                raise UserError(
                    f"Table {table} of model {self.name} has a width of {shape.width}. TorchRec's "
                    f"row-wise Adagrad needs a multiple of {COLUMN_BLOCK}. Change the width, or "
                    f"set models.{self.name}.table_optimizer: adagrad."
                )

    def _shortages(self) -> Iterator[str]:
        offload, by_host = self.config.offload, Counter[str]()
        for rank, (machine, tables) in enumerate(zip(self.machines, self.table_bytes, strict=True)):
            has_gpu = machine.gpu_memory is not None
            is_resident = offload == "none" or (offload == "host" and not has_gpu)
            on_device = self.working_bytes + tables * is_resident
            on_host = _PROCESS_BYTES + (tables * (offload == "host") if has_gpu else on_device)
            by_host[machine.host] += on_host
            demands = [
                (
                    on_device,
                    self.config.memory_limit,
                    f"rank {rank} needs {{}}; memory_limit is {{}}",
                ),
                (on_device, machine.gpu_memory, f"rank {rank} needs {{}}; its GPU has {{}}"),
                (on_host, machine.process_memory, f"rank {rank} needs {{}} of memory; it has {{}}"),
                (by_host[machine.host], machine.memory, "one host's ranks need {}; it has {}"),
                (tables * (offload == "disk"), machine.disk, "it needs {} of disk; {} is free"),
            ]
            for needed, limit, text in demands:
                if limit is not None and needed > limit:
                    yield text.format(size(needed), size(limit))

    def _alternatives(self) -> Iterator[tuple[str, "MemoryPlan"]]:
        is_sharded, first, engine = len(self.machines) > 1, self.machines[0], self.config.engine
        if self.config.optimizer_of_tables in ("adagrad", "adam"):
            yield "table_optimizer: rowwise_adagrad", self._with(table_optimizer="rowwise_adagrad")
        if is_sharded and engine != "parameter_server":
            strategy = self.config.sharding.model_copy(update={"strategy": "memory_optimized"})
            yield "sharding.strategy: memory_optimized", self._with(sharding=strategy)
            yield from self._sliced(self.machines, "")
        for home in _HOMES if engine == "torch" else ():
            text = f"offload: {home}" + (", and workers: 1" if is_sharded else "")
            yield text, replace(self._with(offload=home), machines=[first])
        if smaller := self.batch_rows // 8:
            yield f"batch_size: {smaller}", replace(self, batch_rows=smaller)
        yield from islice(self._on_more_machines(), 1)

    def _on_more_machines(self) -> Iterator[tuple[str, "MemoryPlan"]]:
        count, first = len(self.machines), self.machines[0]
        while (count := count * 2) <= _MOST_WORKERS:
            others = [first.model_copy(update={"host": str(rank)}) for rank in range(count)]
            if self.config.engine in ("torch", "horovod"):
                yield from self._sliced(others, f", and {count} workers with this much each")
            elif (
                plan := replace(self._with(distribution="parameter_server"), machines=others)
            ).fits:
                yield (
                    f"distribution: parameter_server, and {count} servers with this much each",
                    plan,
                )

    def _sliced(self, machines: list[Machine], note: str) -> Iterator[tuple[str, "MemoryPlan"]]:
        """With the largest threshold that is enough."""
        key = "row_slice_above" if self.config.engine == "torch" else "column_slice_above"
        for text, threshold in _THRESHOLDS.items():
            sharding = self.config.sharding.model_copy(update={key: threshold})
            plan = replace(self._with(sharding=sharding, offload="none"), machines=machines)
            if plan.fits:
                yield f"sharding.{key}: {text}{note}", plan
                return

    def _with(self, **changes: Any) -> "MemoryPlan":
        return replace(self, config=self.config.model_copy(update=changes))
