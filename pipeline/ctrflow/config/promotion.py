"""The `promotion` section: the gate's limits, and where a model that passes goes."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ctrflow.settings import Columns, Section, Texts, Url, added_field


class PromotionConfig(Section):
    to: Literal["champion", "challenger", "none"] = Field(
        "champion", description="The alias that a model gets if it passes the gate."
    )
    min_auc: float = Field(
        0.55,
        ge=0,
        le=1,
        description="The lowest validation AUC that passes. If this is 0.5 or more, an AUC within "
        "three standard errors of 0.5 fails too.",
    )
    max_normalized_entropy: float | None = Field(
        0.99,
        gt=0,
        description="The highest normalised entropy that passes. At 1, a model is no better than "
        "the click rate alone.",
    )
    max_rmse: float | None = Field(
        None, gt=0, description="The highest validation RMSE that passes, for a regression."
    )
    calibration: Annotated[list[float], Field(min_length=2, max_length=2)] = Field(
        [0.8, 1.25], description="The range in which predicted over observed clicks must lie."
    )
    slices: Columns = Field(
        [],
        description="Columns for each of whose values the calibration must be in that range too. "
        "`significance` is divided by the column's number of slices.",
    )
    accepted_features: Columns = added_field(
        [],
        description="Features that look like label leaks, but are known when a request comes. "
        "This covers their bins, crosses and time features.",
    )
    tasks: Texts | None = added_field(
        None,
        description="The tasks that the gate guards beside the label, by default all. `min_auc`, "
        "`max_normalized_entropy` and `max_rmse` apply to the label alone.",
    )
    against_champion: bool = Field(
        True, description="Whether to compare with the champion, and check the lineage."
    )
    auc_tolerance: float = Field(
        0.002,
        ge=0,
        description="The AUC, or grouped AUC, that a model may lose against the champion.",
    )
    loss_tolerance: float = Field(
        0.005, ge=0, description="The share by which normalised entropy, or RMSE, may rise."
    )
    significance: float = Field(
        0.05,
        gt=0,
        le=1,
        description="A loss against the champion, or a calibration outside its range, fails the "
        "gate only if its p-value is below this. With 1, each one fails it.",
    )
    repository: Url | None = Field(None, description="A live Triton repository to publish into.")
    triton: Url | None = Field(
        None,
        description="The HTTP address of a server on that repository, which loads and checks each "
        "version.",
    )
    load_timeout_seconds: float = Field(300, gt=0, description="The longest wait for that server.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 0 <= self.calibration[0] <= 1 <= self.calibration[1]:
            raise ValueError("calibration is a range around 1, such as [0.8, 1.25].")
        if self.triton and not self.repository:
            raise ValueError("triton needs repository, the folder that the server reads.")
        if self.triton and not re.match(r"https?://[^/\s]+", self.triton):
            raise ValueError("write triton as the server's HTTP address, like http://triton:8000.")
        return self
