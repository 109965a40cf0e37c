"""The `export` section: the Triton ensemble."""

from typing import Literal

from pydantic import Field

from ctrflow.settings import Count, Section, Text, added_field

TableType = Literal["fp32", "fp16", "int8"]


class RankConfig(Section):
    context: list[Text] = Field(
        description="The inputs that a ranking request sends once. The others come once an item."
    )


class ExportConfig(Section):
    backend: Literal["onnxruntime", "python"] = Field(
        "onnxruntime",
        description="The Triton backend that runs the ONNX file. `python` needs `onnxruntime` in "
        "the server's environment.",
    )
    max_batch_size: Count = Field(4096, description="The most rows or items in one request.")
    joined_inputs: bool | None = added_field(
        None,
        description="Let Triton and MLflow requests bring joined columns as optional inputs, as "
        "`predict` always may. By default they may only with `data.past`.",
    )
    blend: dict[Text, float] = added_field(
        {},
        description="Factors for `label` and the tasks. The weighted sum is served as "
        "`score_blend`.",
    )
    rank: RankConfig | None = added_field(
        None, description="Also export the ranking ensemble `NAME_rank`."
    )
    cores: Count | None = added_field(
        None,
        description="The cores of the machine that runs Triton, by default those of the one that "
        "exports. The transform and the model each get one instance for every two cores, up to "
        "eight. Past 16 cores, the model gets more threads. Each instance of the model has its "
        "own copy of the tables if they take up to 256 MB, and each instance of the transform "
        "needs up to 32 MB.",
    )
    tables: TableType = added_field(
        "fp32",
        description="How the embedding tables are stored. `int8` has one float32 scale for each "
        "row. `fp16` and `int8` also shrink target statistics from 24 to 9 bytes an entry. Counts "
        "are then exact up to 2,048, and about one in 250 million lookups of an absent key finds "
        "another key's counts.",
    )
    max_auc_drop: float = added_field(
        0.001,
        ge=0,
        description="The export fails if `fp16` or `int8` tables lower any task's AUC by more "
        "than this, or raise its RMSE by more than this share.",
    )
    max_calibration_shift: float = added_field(
        0.01,
        ge=0,
        description="The export fails if `fp16` or `int8` tables move any task's mean score by "
        "more than this share.",
    )
