"""An entry of the `models` section."""

from typing import Annotated, Literal

from pydantic import Field

from ctrflow.config.base import Count, Name, Section

Optimizer = Literal["sgd", "adagrad", "rowwise_adagrad", "adam"]
Interaction = Literal["dot", "concat"]


class ModelConfig(Section):
    architecture: Literal["dlrm"] = "dlrm"
    backend: Literal["torch"] = "torch"
    embedding_dim: Count = Field(16, description="The width of each table.")
    bottom_mlp: list[Count] | None = Field(
        None, description="Widths of the layers over the dense columns. By default 64, then the "
        "embedding width."
    )  # fmt: skip
    interaction: Interaction | None = Field(
        None, description="By default `dot` if there are dense columns and tables, else `concat`."
    )
    top_mlp: list[Count] = Field([256, 128], description="Hidden widths; the output is implied.")
    optimizer: Optimizer = Field("adagrad", description="For the tables and the dense layers.")
    learning_rate: Annotated[float, Field(gt=0)] | None = Field(
        None,
        description="A constant rate. By default 0.5 for SGD, 0.002 for Adam and 0.02 for the "
        "Adagrads, falling to zero over the last three quarters of the steps.",
    )
    batch_size: Count | None = Field(
        None, description="By default about 1/200 of the rows, from 32 to 4,096."
    )
    epochs: Count | None = Field(
        None, description="By default as many as fit in a million rows, from 1 to 4."
    )
    eval_every_steps: Count | None = Field(
        None, description="Steps between validations. By default there are four an epoch."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` prefers a GPU.")
    workers: Literal[1] = Field(1, description="Training processes.")
    checkpoint_every_steps: Count | None = Field(None, description="Not in effect: it warns.")
    pool: Name | None = Field(None, description="Not in effect: it warns.")

    def interaction_for(self, *, has_dense: bool, has_tables: bool) -> Interaction:
        return self.interaction or ("dot" if has_dense and has_tables else "concat")


# These change where and how a model trains, and never its result.
RESOURCE_KEYS = {"device", "workers", "checkpoint_every_steps", "pool"}
