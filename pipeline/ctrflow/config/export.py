"""The `export` section: the Triton ensemble."""

from typing import Literal

from pydantic import Field

from ctrflow.settings import Count, Section, Text, added_field


class ExportConfig(Section):
    backend: Literal["onnxruntime", "python"] = Field(
        "onnxruntime", description="The Triton backend that runs the ONNX file."
    )
    max_batch_size: Count = Field(4096, description="The most rows in one request.")
    joined_inputs: bool | None = added_field(
        None,
        description="Give Triton and MLflow the joined columns as optional inputs. By default, "
        "only with `data.past`.",
    )
    blend: dict[Text, float] = added_field(
        {}, description="Factors for `label` and the tasks. Their sum is served as `score_blend`."
    )
