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
        "onnxruntime", description="The Triton backend that runs the ONNX file."
    )
    max_batch_size: Count = Field(4096, description="The most rows or items in one request.")
    joined_inputs: bool | None = added_field(
        None,
        description="Give Triton and MLflow the joined columns as optional inputs. By default, "
        "only with `data.past`.",
    )
    blend: dict[Text, float] = added_field(
        {}, description="Factors for `label` and the tasks. Their sum is served as `score_blend`."
    )
    rank: RankConfig | None = added_field(None, description="Also export `NAME_rank`.")
    cores: Count | None = added_field(
        None,
        description="Of the machine that runs Triton, which set the instances and their threads. "
        "By default, those of the machine that exports.",
    )
    tables: TableType = added_field(
        "fp32", description="How the embedding tables are stored. `int8` has a scale for each row."
    )
    max_auc_drop: float = added_field(
        0.001, ge=0, description="What `tables` may cost any task's AUC, or its RMSE as a share."
    )
    max_calibration_shift: float = added_field(
        0.01, ge=0, description="How far `tables` may move any task's mean score, as a share."
    )
