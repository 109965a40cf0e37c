"""Where a model's bytes will go, and whether they fit, before any are allocated."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ctrflow.config import ModelConfig
from ctrflow.config.model_checks import COLUMN_BLOCK
from ctrflow.embeddings.placement import PlacedTable, Slice, place
from ctrflow.errors import UserError
from ctrflow.models.spec import ModelSpec
from ctrflow.progress import size
from ctrflow.storage import Json
from ctrflow.training.machine import Machine

_PROCESS_BYTES = 600 << 20  # Python, torch and the loader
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
    machines: list[Machine]  # one for each rank

    @cached_property
    def tables(self) -> dict[str, PlacedTable]:
        return place(self.spec.tables, len(self.machines), self.config.sharding)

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
        shape, vectors = self.spec.architecture, self.spec.vector_widths
        copies = 4 + (4 * shape.cross_layers if shape.name == "dcnv2" else 0)
        per_row = copies * sum(vectors) + 3 * sum(shape.bottom_mlp + shape.top_mlp)
        per_row += 2 * len(vectors) ** 2 if shape.interaction == "dot" else 0
        rows = math.ceil(self.batch_rows / len(self.machines))
        return 4 * (self.parameters * _COPIES_OF_LAYERS[self.config.optimizer] + per_row * rows)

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
        if len(self.machines) == 1 or self.config.optimizer_of_tables != "rowwise_adagrad":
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
        is_sharded, first = len(self.machines) > 1, self.machines[0]
        if self.config.optimizer_of_tables in ("adagrad", "adam"):
            yield "table_optimizer: rowwise_adagrad", self._with(table_optimizer="rowwise_adagrad")
        if is_sharded:
            strategy = self.config.sharding.model_copy(update={"strategy": "memory_optimized"})
            yield "sharding.strategy: memory_optimized", self._with(sharding=strategy)
            yield from self._sliced(self.machines, "")
        for home in _HOMES:
            text = f"offload: {home}" + (", and workers: 1" if is_sharded else "")
            yield text, replace(self._with(offload=home), machines=[first])
        if smaller := self.batch_rows // 8:
            yield f"batch_size: {smaller}", replace(self, batch_rows=smaller)
        workers, found = len(self.machines), None
        while not found and (workers := workers * 2) <= _MOST_WORKERS:
            others = [first.model_copy(update={"host": str(rank)}) for rank in range(workers)]
            found = next(self._sliced(others, f", and {workers} workers with this much each"), None)
        if found:
            yield found

    def _sliced(self, machines: list[Machine], note: str) -> Iterator[tuple[str, "MemoryPlan"]]:
        """With the largest threshold that is enough."""
        for text, threshold in _THRESHOLDS.items():
            sharding = self.config.sharding.model_copy(update={"row_slice_above": threshold})
            plan = replace(self._with(sharding=sharding, offload="none"), machines=machines)
            if plan.fits:
                yield f"sharding.row_slice_above: {text}{note}", plan
                return

    def _with(self, **changes: Any) -> "MemoryPlan":
        return replace(self, config=self.config.model_copy(update=changes))
