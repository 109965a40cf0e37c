"""The part of `data` that says how labelled rows are read, whichever model is to score them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ctrflow.config.data import DataConfig
from ctrflow.config.files import FileOptions
from ctrflow.config.outcomes import Label, Task, column_alone
from ctrflow.config.times import TimeConfig
from ctrflow.settings import Column, Text, Urls
from ctrflow.storage import Json


class LabelledRows(FileOptions):
    label: Annotated[Label, BeforeValidator(column_alone)]
    tasks: dict[Text, Task] = Field({})
    weight: Column | None = None
    time: Annotated[TimeConfig, BeforeValidator(column_alone)] | None = None
    bad_rows: Literal["stop", "skip"] = "stop"
    train: Urls | None = None  # earlier logs, for counters and histories

    def as_data(self) -> DataConfig:
        """Without features, which each model's transform names."""
        return DataConfig.model_construct(**dict(self))


def labelling_of(data: DataConfig) -> Json:
    """What an export records of them, beside its file options."""
    return data.model_dump(mode="json", include={"label", "tasks", "weight", "time", "bad_rows"})
