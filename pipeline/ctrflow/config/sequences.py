"""An entry of `data.sequences`."""

from pydantic import Field

from ctrflow.settings import Column, Section, Text


class SequenceConfig(Section):
    """A sequence shares the table of `of`, and its ids count towards that vocabulary.

    An empty one is looked up as one missing id. Remove padding first, since a `0` that fills a list
    is read as an item.
    """

    of: Column = Field(description="The categorical column whose values it lists, oldest first.")
    separator: Text = Field(
        "|",
        min_length=1,
        description="The text between the items of a cell, and of a Triton request.",
    )
    length: int = Field(50, ge=1, le=1000, description="How many of the newest entries are kept.")
