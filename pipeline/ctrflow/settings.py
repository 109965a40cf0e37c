"""What the config's sections, the architectures' settings and stored records are built from."""

import re
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ctrflow.errors import listed, nearest, quoted

_BYTES_PER_UNIT = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


class Section(BaseModel):
    """Refuses unknown keys and values of the wrong type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, raw: Any) -> Any:
        if raw is None:  # a heading with nothing under it
            return {}
        is_closed = cls.model_config["extra"] == "forbid"
        for key in raw if isinstance(raw, dict) and is_closed else ():
            if key not in cls.model_fields:
                hint = nearest(str(key), cls.model_fields)
                hint = hint or f" The known keys are {listed(cls.model_fields, 40)}."
                raise ValueError(f"unknown key {key}.{hint}")
        return raw

    def changed_keys(self) -> set[str]:
        """The keys that do not have their default."""
        fields = type(self).model_fields
        return {key for key in self.model_fields_set if getattr(self, key) != fields[key].default}


class Record(BaseModel):
    """Part of a stored format."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def added_field(default: Any, **options: Any) -> Any:
    """A field that release 1 lacks. Dumps leave it out while it has its default.

    Fingerprints are taken from dumps, so stored stages, checkpoints and lineages stay current.
    """
    return Field(default, exclude_if=lambda value: value == default, **options)


def repeated(names: Iterable[str]) -> str | None:
    """The first name that occurs twice."""
    seen: set[str] = set()
    for name in names:
        if name in seen:
            return name
        seen.add(name)
    return None


def as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _check_column(name: str) -> str:
    if not name.strip() or re.fullmatch(r"__\w+__", name):
        raise ValueError(f"{quoted(name)} is empty or reserved. Rename the column.")
    return name


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name) or ".." in name:
        raise ValueError(
            f"{quoted(name)} becomes a folder, a DAG and a Triton model, so use up to 100 "
            "letters, digits, _, . and -, and start with a letter or digit."
        )
    return name


def check_url(url: str) -> str:
    if re.search(r"://[^/@]*:[^/@]*@|://.*[?&][^=&]*(token|sig|password|secret)[^=&]*=", url, re.I):
        raise ValueError(
            "the URL holds a credential, and the config is stored and logged. Pass it through the "
            "environment instead, such as MLFLOW_TRACKING_URI or AWS_SECRET_ACCESS_KEY."
        )
    return url


def _as_bytes(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]?)i?b?", value.strip().lower())
    if not match:
        raise ValueError(f"{quoted(value)} is not a size. Write it like 512MB or 4GB.")
    return int(float(match[1]) * _BYTES_PER_UNIT[match[2]])


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(as_list)]
Column = Annotated[Text, AfterValidator(_check_column)]
Columns = Annotated[list[Column], BeforeValidator(as_list)]
Name = Annotated[Text, AfterValidator(_check_name)]
Url = Annotated[Text, Field(min_length=1), AfterValidator(check_url)]
Urls = Annotated[list[Url], BeforeValidator(as_list), Field(min_length=1)]
Size = Annotated[int, BeforeValidator(_as_bytes), Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
