"""Slices for a config that names none: by the categorical features that have few values.

They are taken from the encoded ids, which joined and time columns have too. So the ETL keeps no
further column for them, and they are no part of the metrics that the gate reads.
"""

from dataclasses import replace
from itertools import repeat

import numpy as np
from upath import UPath

from ctrflow import storage
from ctrflow.arrays import from_texts, to_numpy
from ctrflow.evaluation.breakdown import MOST_SLICES, Slices, group_hashes, text_of
from ctrflow.evaluation.held_out import HeldOut
from ctrflow.schema.tasks.spec import Metrics, TaskSpec
from ctrflow.transform.ids import MISSING_ID, UNKNOWN_ID
from ctrflow.transform.saved import TABLES
from ctrflow.transform.spec import TransformSpec
from ctrflow.transform.texts import Texts

_MOST_COLUMNS = 8


def default_slices(
    task: TaskSpec, etl: UPath, held_out: HeldOut, group_by: str | None
) -> dict[str, list[Metrics]]:
    """Of the validation rows. Values without an id are the slice of all others."""
    spec, found = TransformSpec.load(etl / "transform"), {}
    encoded = replace(held_out, raw_files=[etl / "valid" / own.name for own in held_out.raw_files])
    for name, at in list(_few_valued(spec).items())[:_MOST_COLUMNS]:
        with storage.local_copy(etl / "transform" / TABLES / str(at)) as folder:
            values = [*from_texts(Texts.load(folder)).to_pylist(), ""]
        places = np.full(spec.tables[at].rows, len(values))
        places[UNKNOWN_ID + spec.tables[at].buckets :] = np.arange(len(values) - 1)
        places[MISSING_ID] = len(values) - 1
        groups = (
            (group_hashes(text_of(raw[group_by])) for _, raw in held_out.scored([group_by]))
            if group_by and task.is_binary
            else repeat(None)
        )
        sliced = Slices(task, values)
        for (scored, rows), hashes in zip(encoded.scored([name]), groups, strict=False):
            sliced.add_numbered(scored, places[to_numpy(rows[name])], hashes)
        if len(slices := sliced.finish()) > 1:
            found[name] = sorted(slices, key=lambda own: (own["value"] is None, -own["rows"]))
    return found


def _few_valued(spec: TransformSpec) -> dict[str, int]:
    """Each one's table, by its place."""
    tables = {
        table.name: at
        for at, table in enumerate(spec.tables)
        if table.kind == "vocabulary" and 0 < table.rows - UNKNOWN_ID - table.buckets < MOST_SLICES
    }
    return {
        own.name: tables[own.table]
        for own in spec.sparse
        if own.table in tables and not own.separator and own.name not in spec.crosses
    }
