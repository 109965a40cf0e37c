"""Criteo text to encoded, shuffled Parquet in NVTabular on the CPU. Arguments: LOGS OUT.

As in NVTabular's own Criteo example, a Dask cluster has a process for each core, and the text
becomes Parquet first, since a workflow reads its input several times.
"""

import os
import sys
import warnings

warnings.simplefilter("ignore")

import nvtabular  # noqa: E402
from distributed import Client  # noqa: E402
from merlin.io import Shuffle  # noqa: E402
from nvtabular import ops  # noqa: E402

DENSE = [f"I{number}" for number in range(1, 14)]
CATEGORICAL = [f"C{number}" for number in range(1, 27)]
TYPES = {"label": "int8"} | dict.fromkeys(DENSE, "float32") | dict.fromkeys(CATEGORICAL, "str")


def main(logs: str, out: str) -> None:
    text = nvtabular.Dataset(
        logs, engine="csv", sep="\t", names=list(TYPES), dtype=TYPES, part_size="128MB"
    )
    text.to_parquet(f"{out}/raw")
    rows = nvtabular.Dataset(f"{out}/raw", engine="parquet", part_size="256MB")
    ids = CATEGORICAL >> ops.Categorify(freq_threshold=15, out_path=out, dtype="int32")
    dense = DENSE >> ops.FillMissing() >> ops.Clip(min_value=0) >> ops.LogOp()
    workflow = nvtabular.Workflow(ids + (dense >> ops.Normalize(out_dtype="float32")) + ["label"])
    workflow.fit(rows)
    workflow.transform(rows).to_parquet(f"{out}/train", shuffle=Shuffle.PER_PARTITION)
    workflow.save(f"{out}/workflow")


if __name__ == "__main__":
    cores = len(os.sched_getaffinity(0))
    with Client(n_workers=cores, threads_per_worker=1, host="127.0.0.1", dashboard_address=None):
        main(*sys.argv[1:])
