"""Looking rows up in a saved model's files, which are mapped and never loaded whole."""

import numpy as np
from torch import Tensor

from ctrflow.artifacts.chunks import allow_open_chunks, open_chunk
from ctrflow.artifacts.model_files import StoredModel
from ctrflow.embeddings.device import Device
from ctrflow.embeddings.groups import TableGroup, groups_of
from ctrflow.embeddings.joint import JointLookup
from ctrflow.transform.texts import Array


def stored_tables(saved: StoredModel, device: Device) -> JointLookup:
    allow_open_chunks(len(saved.chunks))
    gathers = [_MappedRows(saved, group, device) for group in groups_of(saved.spec)]
    return JointLookup(saved.spec, device, gathers)


class _MappedRows:
    def __init__(self, saved: StoredModel, group: TableGroup, device: Device) -> None:
        chunks = [chunk for chunk in saved.chunks if chunk.table in group.tables]
        self._blocks = [(open_chunk(saved.folder, c), slice(*c.columns)) for c in chunks]
        self._spans = np.array([np.add(c.rows, group.tables[c.table].start) for c in chunks])
        self._width, self._device = group.width, device

    def __call__(self, ids: Array) -> Tensor:
        distinct, places = np.unique(ids, return_inverse=True)
        rows = np.empty((len(distinct), self._width), np.float32)
        ends = np.searchsorted(distinct, self._spans)
        for at in np.flatnonzero(ends[:, 0] < ends[:, 1]):
            (block, columns), own = self._blocks[at], slice(*ends[at])
            rows[own, columns] = block[distinct[own] - self._spans[at, 0]]
        return self._device.put(rows).index_select(0, self._device.put(places))
