"""An entry of `data.sequences`."""

from pydantic import Field

from ctrflow.settings import Column, Section, Text


class SequenceConfig(Section):
    of: Column = Field(description="The categorical column whose values it lists, oldest first.")
    separator: Text = Field("|", min_length=1, description="Between the items of a text.")
    length: int = Field(50, ge=1, le=1000, description="The newest entries that it keeps.")
