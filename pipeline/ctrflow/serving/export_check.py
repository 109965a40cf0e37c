"""Proving that an export scores raw rows as evaluation did.

A wrong id in one of hundreds of columns may move a score less than rounding does. So the transform
is held to the ETL's rows by itself, and only the model is allowed its rounding.
"""

import importlib
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ctrflow.arrays import to_values
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.features import features_of
from ctrflow.embeddings.interface import LookedUp
from ctrflow.embeddings.stored import stored_tables
from ctrflow.errors import StageError
from ctrflow.models.building import saved_network
from ctrflow.resources import usable_cores
from ctrflow.schema.batch import Batch
from ctrflow.schema.features import ROW_ID
from ctrflow.serving import sample
from ctrflow.serving.repository import RUNTIME_PACKAGE, Export, ExportInfo
from ctrflow.serving.request_columns import request_cells
from ctrflow.serving.session import Session
from ctrflow.serving.signature import SCORE, output_names
from ctrflow.serving.verification import TOLERANCE, tolerance_for
from ctrflow.transform.bags import Bags
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Array

_ROWS_PER_REQUEST = 1024
# By the ETL's engine. Machines differ in a logarithm's last digit, and NVTabular has only float32.
_DENSE_TOLERANCES = {"ctrflow": 1e-6, "nvtabular": 1e-2}
_REMEDY = "so it was discarded. If the run's files were changed by hand, run again in a new folder."


class Checked(NamedTuple):
    largest_difference: float
    tolerance: float  # of the label's scores
    sample: dict[str, Array]  # a request of a few rows


def check_export(
    export: Export,
    info: ExportInfo,
    saved: StoredModel,
    raw: pa.RecordBatch,
    encoded: Batch,
    expected: Mapping[str, Array],
    engine: str,
) -> Checked:
    """Score raw rows with the export's own code and files. `expected` is by task."""
    session, parts = Session(export.onnx, usable_cores()), []
    spans = [slice(at, at + _ROWS_PER_REQUEST) for at in range(0, len(raw), _ROWS_PER_REQUEST)]
    with _exported_code(export) as module:
        transform = module.RequestTransform(export.transform)
        for span in spans:
            request = _as_request(raw[span], transform.spec)
            known = _as_of_then(raw[span], transform.spec)
            inputs, due = transform.encode(request, known), encoded.take(span)
            _compare_inputs(inputs, due, _DENSE_TOLERANCES[engine])
            parts.append(session.run(transform(request, known)))
        first = _as_request(raw[spans[0]], transform.spec)
        first = {name: own[: info.options.max_batch_size] for name, own in first.items()}
        rankings = _rankings(export, session, transform, first) if info.options.rank else []
    served, largest = dict(zip(session.outputs, np.concatenate(parts).T, strict=True)), 0.0
    scales = {task: max(float(np.abs(due).max()), 1) for task, due in expected.items()}
    tolerances = _tolerances(saved, [encoded.take(span) for span in spans], scales)
    for task, output in output_names(saved.spec.features, has_blend=False).items():
        differences = np.abs(served[output] - expected[task]) / scales[task]
        if not (differences <= tolerances[task]).all():
            worst, which = int(differences.argmax()), f" for task {task}" * (output != SCORE.name)
            raise StageError(
                f"The export scores validation row {raw[ROW_ID][worst]}{which} as "
                f"{served[output][worst]:.7f}, but evaluation scored it "
                f"{expected[task][worst]:.7f}. Rounding explains "
                f"{tolerances[task] * scales[task]:.0e}, {_REMEDY}"
            )
        largest = max(largest, float(differences.max()))
    tolerance = tolerances[saved.spec.features.label]
    if rankings and not np.allclose(rankings[0], rankings[1], 2 * tolerance, 2 * tolerance):
        raise StageError(
            f"The export scores a ranking's items differently from whole rows, {_REMEDY}"
        )
    return Checked(largest, tolerance, sample.as_sample(first))


def _rankings(
    export: Export, session: Session, transform: Any, rows: dict[str, Array]
) -> list[Array]:
    """The label's scores for the first row's context: sent once, and sent in every row."""
    batches = importlib.import_module(f"{RUNTIME_PACKAGE}.batches")
    context = batches.Ranking.load(export.folder("_transform")).context
    whole = {n: own[:1].repeat(len(own), 0) if n in context else own for n, own in rows.items()}
    once = {name: own[None] for name, own in sample.as_ranking(rows, context).items()}
    (tensors,) = batches.BatchTransform(export.folder("_transform"))([once])
    return [session.run(own)[:, 0] for own in (tensors, transform(whole))]


def _compare_inputs(served: dict[str, Any], due: Batch, dense_tolerance: float) -> None:
    """`served` is of the export's own classes."""

    def refuse(name: str, ours: Array, theirs: Array, rows: Array, tolerance: float = 0) -> None:
        for at in np.flatnonzero(~np.isclose(ours, theirs, tolerance, tolerance))[:1]:
            raise StageError(
                f"The export encodes column {name} of validation row {rows[at]} as {ours[at]}, but "
                f"the ETL encoded it as {theirs[at]}, {_REMEDY}"
            )

    assert due.row_ids is not None
    for name, (tensor, column) in due.places.items():
        ours = served[tensor] if column is None else served[tensor][:, column]
        if isinstance(theirs := due[name], Bags):
            refuse(f"{name}'s length", ours.lengths, theirs.lengths, due.row_ids)
            refuse(name, ours.ids, theirs.ids, due.row_ids.repeat(theirs.lengths))
        else:
            theirs, rows = np.asarray(theirs).ravel(), due.row_ids.repeat(ours.size // len(ours))
            refuse(name, ours.ravel(), theirs, rows, dense_tolerance * (theirs.dtype.kind == "f"))


@torch.no_grad()
def _tolerances(
    saved: StoredModel, batches: list[Batch], scales: Mapping[str, float]
) -> dict[str, float]:
    """From how far float32 takes this model from float64, on these rows. The export has no say."""
    spec, tables = saved.spec, stored_tables(saved, Device(torch.device("cpu")))
    columns, weights = len(spec.features.specs), saved.dense_weights()
    single, double = saved_network(spec, weights), saved_network(spec, weights).double()

    def in_double(values: Array) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float64 if values.dtype.kind == "f" else None)

    pairs, tolerances = [], dict[str, float]()
    try:
        for batch in batches:
            vectors, items = found = tables.lookup(batch)
            doubled = LookedUp(
                vectors.double(), {name: own.double() for name, own in items.items()}
            )
            rough = single.outputs(features_of(single.signature, batch, found, torch.tensor))
            fine = double.outputs(features_of(double.signature, batch, doubled, in_double))
            pairs.append((rough, fine))
    except RuntimeError:  # a plug-in that insists on float32
        return dict.fromkeys(scales, tolerance_for(columns))
    for task in spec.tasks:
        rounded, exact = (
            task.offset + task.scale * torch.cat([own[task.name].double() for own in outputs])
            for outputs in zip(*pairs, strict=True)
        )
        largest = (task.link(rounded, torch) - task.link(exact, torch)).abs().max()
        # The few scores where a sigmoid is steep may have rounded well by chance.
        usual = (rounded - exact).abs().median()
        rounding = max(largest, task.link(usual, torch) - task.link(0 * usual, torch))
        # torch adds pairwise and ONNX Runtime in a row, whose error grows with the terms' root.
        own = max(TOLERANCE, (8 + math.sqrt(columns)) * float(rounding) / scales[task.name])
        tolerances[task.name] = own + (tolerances[task.given] if task.given else 0)
    return tolerances


def _as_request(rows: pa.RecordBatch, spec: TransformSpec) -> dict[str, Array]:
    cells = {name: request_cells(rows[name], kind) for name, kind in spec.inputs.items()}
    return {name: own.reshape(len(rows), -1) for name, own in cells.items()}


def _as_of_then(rows: pa.RecordBatch, spec: TransformSpec) -> dict[str, Any]:
    """What the rows had at their own time. An export has only the newest snapshot and tables."""
    joined = {
        n: request_cells(rows[n], kind) for n, kind in spec.joined.items() if n in rows.schema.names
    }
    known = {name: own.tolist() if own.dtype == object else own for name, own in joined.items()}
    return known | {name: to_values(rows[name]) for name in spec.past_features}


@contextmanager
def _exported_code(export: Export) -> Iterator[ModuleType]:
    folder, wrote_bytecode = str(export.folder("_transform")), sys.dont_write_bytecode
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    try:
        importlib.invalidate_caches()
        yield importlib.import_module(f"{RUNTIME_PACKAGE}.request")
    finally:
        sys.path.remove(folder)
        sys.dont_write_bytecode = wrote_bytecode
        for name in [name for name in sys.modules if name.split(".")[0] == RUNTIME_PACKAGE]:
            del sys.modules[name]
