"""The `evaluation` section: how metrics are broken down."""

from pydantic import Field

from ctrflow.settings import Column, Columns, Section


class EvaluationConfig(Section):
    group_by: Column | None = Field(
        None, description="A column such as the user, for AUC within its groups."
    )
    slices: Columns = Field([], description="Columns whose values each get their own metrics.")
