"""An entry of `data.joins`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, Tag

from ctrflow.config.daily import DATE_FIELD
from ctrflow.config.files import FileOptions
from ctrflow.settings import Column, Columns, Urls, as_list


def _single(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


JoinKey = Annotated[
    Annotated[Column, Tag("<column>")] | Annotated[Columns, Field(min_length=2), Tag("<columns>")],
    Discriminator(lambda raw: "<columns>" if isinstance(raw, list) else "<column>"),
    BeforeValidator(_single),
]


class JoinConfig(FileOptions):
    """A side table has one row for each key.

    A row without a match gets missing values, and `profile.json` counts such rows as
    `unmatched_rows`. A later join may use an earlier one's column as its key.
    """

    path: Urls = Field(
        description="The side table's files. With `{date}`, a row joins the table of its own day, "
        "or else the newest before it. A row's day comes from its file's path in a dated run, and "
        "otherwise from `data.time`. All the days' tables must fit in memory together."
    )
    key: JoinKey = Field(description="The column, or columns, that it shares with the logs.")
    take: Columns = Field(min_length=1, description="The side table's columns to add.")

    @property
    def keys(self) -> list[str]:
        keys: list[str] = as_list(self.key)
        return keys

    @property
    def is_dated(self) -> bool:
        return any(map(DATE_FIELD.search, self.path))
