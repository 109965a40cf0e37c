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
        "exports. Each step gets an instance for every two cores, up to eight, and beyond that "
        "the model gets more threads. Each instance of the model copies tables of up to 256 MB, "
        "and each of the transform takes up to 32 MB.",
    )
    tables: TableType = added_field(
        "fp32",
        description="How the embedding tables are stored. `int8` has one float32 scale for each "
        "row. Both narrow types also shrink target statistics from 24 to 9 bytes an entry: counts "
        "are then exact up to 2,048, and one in 250 million lookups of an absent key finds "
        "another's.",
    )
    max_auc_drop: float = added_field(
        0.001,
        ge=0,
        description="The export fails if narrow tables cost any task more AUC, or this share of "
        "its RMSE.",
    )
    max_calibration_shift: float = added_field(
        0.01,
        ge=0,
        description="The export fails if narrow tables move any task's mean score by more than "
        "this share.",
    )
