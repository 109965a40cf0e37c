"""A model's tables as one `.npz` file, written block by block."""

import zipfile

import numpy as np
from upath import UPath

from ctrflow.artifacts.model_files import StoredModel


def write_tables(model: StoredModel, path: UPath) -> None:
    """`arr_0`, `arr_1`, ... in the tables' order, as `numpy.savez(path, *tables)` names them."""
    with path.open("wb") as stream, zipfile.ZipFile(stream, "w") as archive:
        for at, (table, shape) in enumerate(model.spec.tables.items()):
            header = {"descr": "<f4", "fortran_order": False, "shape": (shape.rows, shape.width)}
            with archive.open(f"arr_{at}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for block in model.rows_of([table]):
                    member.write(block.data.cast("B"))
