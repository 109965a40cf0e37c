"""How files are read. Each setting that is left out is detected, file by file."""

import codecs
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ctrflow.errors import quoted
from ctrflow.settings import Columns, Section, Texts, added_field, repeated


class FileOptions(Section):
    columns: Texts | None = Field(
        None, description="The names of all columns, for files without a header."
    )
    separator: str | None = Field(
        None,
        min_length=1,
        description="The text between cells, such as `::`. By default it is detected.",
    )
    encoding: str | None = Field(
        None,
        description="A Python codec name, such as `shift_jis`. By default it is detected. With "
        "`utf-8`, a value that is not UTF-8 makes a bad row.",
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The decimal mark. Once set, the other mark may group thousands."
    )
    quoting: bool | None = Field(
        None,
        description="Whether a double quote encloses a cell. By default it does, unless the "
        "separator has several bytes.",
    )
    escape: Literal["double", "backslash"] = added_field(
        "double", description='A quote inside quotes is `""`, or `\\"` as Spark writes it.'
    )
    skip_lines: Annotated[int, Field(ge=0)] | None = Field(
        None, description="Lines above the header, or above the first row if there is no header."
    )
    missing: Texts = Field(
        [], description="Texts that mean a missing value, besides an empty cell."
    )
    optional_columns: Columns = added_field(
        [],
        description="Columns that some files lack, such as a feature that is newer than some "
        "logs. They are missing in those files' rows, also in `predict`. A run stops if no file "
        "has one.",
    )

    @field_validator("separator", mode="before")
    @classmethod
    def _spell_tab(cls, separator: Any) -> Any:
        if isinstance(separator, str) and set(separator) & set('\r\n"'):
            raise ValueError("a separator cannot hold a quote or a line break.")
        return "\t" if separator in ("tab", "\\t") else separator

    @field_validator("encoding")
    @classmethod
    def _know_encoding(cls, encoding: str | None) -> str | None:
        try:
            if encoding is not None:
                "".encode(encoding)
        except LookupError:
            raise ValueError(
                f"{quoted(encoding)} is not an encoding. Try utf-8, utf-16 or cp1252."
            ) from None
        return encoding and codecs.lookup(encoding).name

    @field_validator("columns")
    @classmethod
    def _distinct_columns(cls, columns: list[str] | None) -> list[str] | None:
        if name := repeated(columns or []):
            raise ValueError(f"{name} is listed twice. Give each column its own name.")
        return columns

    def file_options(self) -> "FileOptions":
        """These settings alone, without those of the section that extends them."""
        return FileOptions(**{key: getattr(self, key) for key in FileOptions.model_fields})
