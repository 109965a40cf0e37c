"""Runs in NVTabular's environment: its usual Criteo workflow, with nothing of ctrflow in it."""

import json
import sys

import nvtabular as nvt
import pandas as pd
from nvtabular import ops

path, categorical, dense, reading, categorify = map(json.loads, sys.argv[1:])
frame = pd.read_csv(path, **reading)
features = categorical >> ops.Categorify(**categorify)
features += dense >> ops.FillMissing() >> ops.Clip(min_value=0) >> ops.LogOp() >> ops.Normalize()
workflow = nvt.Workflow(features)
workflow.fit_transform(nvt.Dataset(frame)).to_ddf().compute().to_parquet("theirs.parquet")
workflow.save("workflow")
