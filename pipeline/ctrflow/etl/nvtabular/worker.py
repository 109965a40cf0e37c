"""Runs in NVTabular's interpreter, which has no ctrflow: fits a workflow, and encodes the rows.

It uses the GPU where cuDF is installed. Its argument is the job file that `engine.py` writes.
"""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

warnings.simplefilter("ignore")

import nvtabular  # noqa: E402
from nvtabular import ops  # noqa: E402


def build(job: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The workflow, and the operator that standardises each dense column."""
    branches, normalizers = [], {}
    for table in job["tables"]:
        columns = table["columns"]
        branches.append(
            (columns if len(columns) == 1 else [columns])
            >> ops.Categorify(
                freq_threshold=table["min_count"] if table["min_count"] > 1 else 0,
                max_size=table["max_size"] or 0,
                out_path=job["folder"],
            )
        )
    for dense in job["dense"]:
        branch = [dense["column"]] >> ops.FillMissing(dense["fill"])
        if dense["min"] is not None or dense["max"] is not None:
            branch >>= ops.Clip(dense["min"], dense["max"])
        if dense["log"]:
            branch >>= ops.LogOp()
        if dense["standardize"]:
            normalizers[dense["column"]] = ops.Normalize()
            branch >>= normalizers[dense["column"]]
        branches.append(branch)
    return nvtabular.Workflow(sum(branches[1:], branches[0])), normalizers


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    workflow, normalizers = build(job)
    workflow.fit(nvtabular.Dataset(job["fit"], engine="parquet", part_size=job["part_size"]))
    for source, target in job["encode"]:
        rows = workflow.transform(nvtabular.Dataset(source, engine="parquet")).to_ddf()
        rows.compute(scheduler="synchronous").to_parquet(target, index=False)
    statistics = {
        column: [float(normalizer.means[column]), float(normalizer.stds[column])]
        for column, normalizer in normalizers.items()
    }
    Path(job["folder"], "statistics.json").write_text(json.dumps(statistics))


if __name__ == "__main__":
    main()
