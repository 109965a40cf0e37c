"""The `evaluation` section: how metrics are broken down, and whether columns are rated."""

from pydantic import Field

from ctrflow.settings import Column, Columns, Section, added_field


class EvaluationConfig(Section):
    group_by: Column | None = Field(
        None, description="A column such as the user, for AUC, NDCG and MRR within its groups."
    )
    slices: Columns = Field([], description="Columns whose values each get their own metrics.")
    importance: bool = added_field(
        True, description="Measure how much the validation loss rises without each column."
    )
