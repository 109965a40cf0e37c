"""The `data` section: where the logs are, and what their columns mean."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    field_validator,
    model_validator,
)

from ctrflow.config.daily import DATE_FIELD
from ctrflow.config.files import FileOptions
from ctrflow.config.joins import JoinConfig
from ctrflow.config.outcomes import MOST_TASKS, Task, column_alone, in_order, task_problems
from ctrflow.config.outcomes import Label as Label
from ctrflow.config.past import PastConfig
from ctrflow.config.sequences import SequenceConfig
from ctrflow.config.times import TimeConfig as TimeConfig
from ctrflow.errors import nearest
from ctrflow.settings import (
    Column,
    Columns,
    Count,
    Section,
    Text,
    Url,
    Urls,
    added_field,
    as_list,
    repeated,
)

SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, eq=False)
class Frame:
    """Compared by identity, since `==` on two data frames is no truth value."""

    rows: Any = field(repr=False)


class Synthetic(Section):
    synthetic: Count = Field(description="Rows of Criteo-shaped logs to generate.")
    table_rows: Annotated[list[Annotated[Count, Field(lt=1 << 31)]], BeforeValidator(as_list)] = (
        Field([], description="Of all tables or of each. With it, encoded batches are drawn.")
    )


Input = Annotated[
    Annotated[Urls, Tag("<paths>")] | Annotated[Synthetic, Tag("<synthetic>")],
    Discriminator(lambda raw: "<synthetic>" if isinstance(raw, dict | Synthetic) else "<paths>"),
]


def _dated(paths: object) -> bool:
    return isinstance(paths, list) and any(DATE_FIELD.search(str(path)) for path in paths)


class SplitConfig(Section):
    """A split without files of its own is held out of the training files.

    At random, a row's split follows from the seed and its place in the sorted files, so new files
    at the end move no earlier row. By time, the cut lies between two distinct times. Training rows
    are then shuffled over all files, and held-out rows keep their order.
    """

    by: Literal["random", "time"] = Field("random", description="`time` holds out the newest rows.")
    valid: float = Field(
        0.1, gt=0, lt=1, description="The share of rows for validation, if `data.valid` is not set."
    )
    test: float = Field(
        0.0, ge=0, lt=1, description="The share of rows for testing, if `data.test` is not set."
    )


class Downsample(Section):
    """Scoring adds log(`keep_negatives`) to the logit, so scores are those of real traffic.

    Further tasks weight each kept non-click by the rows that it stands for.
    """

    keep_negatives: float = Field(
        gt=0, le=1, description="The share of the training rows without a click that is kept."
    )
    already_done: list[Literal["train", "valid", "test"]] = Field(
        [],
        description="The inputs that were sampled upstream. ctrflow then drops no rows, and gives "
        "their held-out non-clicks the weight 1/`keep_negatives`.",
    )


class DataConfig(FileOptions):
    train: Input = Field(
        description="A path, folder, glob, URL or list of those, which may contain "
        "[`{date}`](../how-to/daily.md). `{synthetic: ROWS}` generates Criteo-shaped logs, and "
        "with `table_rows` [encoded batches](../how-to/scale.md#size-the-tables)."
    )
    valid: Input | None = Field(
        None,
        description="The rows that choose weights and models. By default, a part of `train` is "
        "held out.",
    )
    test: Input | None = Field(
        None, description="Rows whose metrics are reported, and never used to choose."
    )
    label: Label = Field(description="The outcome to predict: a column's name, or a mapping.")
    tasks: dict[Text, Task] = added_field(
        {},
        max_length=MOST_TASKS,
        description="[Further outcomes](../how-to/tasks.md) by name, each a column or a mapping.",
    )
    weight: Column | None = Field(
        None, description="A column that weights each row in the loss and in all metrics."
    )
    dense: Columns = Field([], description="Columns of numbers.")
    categorical: Columns = Field([], description="Columns whose text is a category.")
    multi_valued: dict[Column, Annotated[Text, Field(min_length=1)]] = Field(
        {},
        description="Columns that hold several categories, each with its separator. Empty items "
        "are dropped, and a cell without items is one missing value.",
    )
    sequences: dict[Column, SequenceConfig] = added_field(
        {}, description="Columns that hold ordered lists of another column's values."
    )
    vectors: Columns = added_field(
        [],
        description="Columns that hold lists of floats, each of [one "
        "length](input.md#lists-and-vectors). They are centred and divided by one deviation for "
        "all components, and a missing one is the training mean. They cannot be evaluation "
        "slices.",
    )
    position: Column | None = added_field(
        None,
        description="The column with the slot in which the item was shown, as a whole number from "
        "0. The first 32 slots and a missing one each get a learnt effect. Later slots share "
        "effects, in four groups for each doubling. It needs PyTorch, and turns off the default "
        "model's target statistics, which would bring the bias back.",
    )
    integer: Columns = Field(
        [], description="Categorical columns in which `0260` and `+260` mean `260`."
    )
    time: TimeConfig | None = Field(None, description="The column with each row's time.")
    crosses: dict[Column, Annotated[Columns, Field(min_length=2)]] = Field(
        {},
        description="New categorical columns, each from the columns that it combines. Its parts "
        "are read as text and need not be features. A cross is missing if any part is.",
    )
    joins: list[JoinConfig] = Field([], description="Side tables, left-joined to the logs.")
    past: PastConfig | None = added_field(
        None,
        description="[Counters and histories](../how-to/past.md). They need `time` in every row, "
        "imply a split by time, and cannot be combined with `model_size` or NVTabular's engine.",
    )
    model_size: Url | None = Field(
        None,
        description="A `model_size.json`, for files that already hold ids and final dense values.",
    )
    split: SplitConfig = Field(SplitConfig(), description="How rows are held out of `train`.")
    downsample: Downsample | None = Field(None, description="Train on a share of the non-clicks.")
    bad_rows: Literal["stop", "skip"] = Field(
        "stop",
        description="With `skip`, bad rows go to `etl/bad_rows.csv` and the run continues. A bad "
        "row in a side table always stops it.",
    )
    max_bad_share: float = Field(
        0.01, ge=0, le=1, description="The largest share of all rows that `skip` may set aside."
    )
    # Data frames that stand in for files until a run stores them, by their `frame://` paths.
    _frames: dict[str, Frame] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _validate_on_the_newest_day(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        if not raw.get("valid") and _dated(as_list(raw.get("train"))):
            return raw | {"valid": raw["train"]}
        return raw

    @model_validator(mode="after")
    def _split_the_past_by_time(self) -> Self:
        if self.past and not self.time:
            raise ValueError("past needs the rows' times. Name their column in data.time.")
        if self.past and self.held_out_shares and self.split.by != "time":
            if "by" in self.split.model_fields_set:
                raise ValueError("past needs a split by time. Remove split.by.")
            values: dict[str, Any] = self.split.model_dump() | {"by": "time"}
            # Not given, so an override such as data.valid decides again.
            self.__dict__["split"] = SplitConfig.model_construct(
                self.split.model_fields_set, **values
            )
        return self

    @model_validator(mode="after")
    def _check_dates(self) -> Self:
        paths = {split: getattr(self, split) for split in SPLITS}
        for at, join in enumerate(self.joins):
            if join.is_dated and not (self.is_dated or self.time):
                raise ValueError(
                    f"joins.{at}.path has {{date}} in it, so train needs it too, or else data.time "
                    "to tell each row's day."
                )
            if join.is_dated and not all(map(DATE_FIELD.search, join.path)):
                raise ValueError(f"joins.{at}.path needs {{date}} in all its paths, or in none.")
        for key, given in paths.items():
            if _dated(given) and not self.is_dated:
                raise ValueError(f"{key} has {{date}} in it, so train needs it too.")
            if _dated(given) and not all(map(DATE_FIELD.search, given)):
                raise ValueError(f"{key} needs {{date}} in all its paths, or in none.")
        if self.is_dated and self.held_out_shares:
            raise ValueError("split.test would leave rows of each day unused. Give data.test.")
        return self

    @field_validator("label", "time", mode="before")
    @classmethod
    def _name_alone(cls, raw: Any) -> Any:
        return column_alone(raw)

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        features = [*self.dense, *self.vectors, *self.single_valued, *self.separators]
        if not features:
            raise ValueError("name at least one feature, under dense, categorical or multi_valued.")
        others = [self.label.column, *filter(None, [self.weight, self.position])]
        if name := repeated([*others, *features]) or repeated(
            [*self.multi_valued, *self.sequences]
        ):
            raise ValueError(f"column {name} has two roles, or is listed twice. Keep one.")
        for name in [*self.text_columns, *([self.time.column] if self.time else [])]:
            if name in (*others, *self.dense, *self.vectors, *self.derived):
                raise ValueError(
                    f"column {name} is read as text, for a cross, a key of a join or of past, or "
                    "the time, so it cannot also be the label, the weight, the position, dense, "
                    "a vector or derived. Keep one role."
                )
        for name in self.integer:
            if name not in self.text_columns or name in self.separators:
                raise ValueError(
                    f"integer names {name}, which is not a categorical column or a join's key."
                    f"{nearest(name, self.text_columns)}"
                )
        for name, parts in self.crosses.items():
            if several := set(parts) & set(self.separators):
                raise ValueError(f"cross {name} cannot use the multi-valued {several.pop()}.")
        return self

    @model_validator(mode="after")
    def _check_tasks_and_sequences(self) -> Self:
        for problem in task_problems(self.label, self.tasks):
            raise ValueError(problem)
        for name, task in self.tasks.items():
            if task.column in (*self.inputs, *self.joined, *self.derived, self.position):
                raise ValueError(
                    f"column {task.column} is the outcome of task {name}, which no request knows, "
                    "so it cannot also be a feature or the position. Keep one role."
                )
        for name, own in self.sequences.items():
            if own.of not in self.single_valued:
                raise ValueError(
                    f"sequences.{name}.of is {own.of}, which is not categorical."
                    f"{nearest(own.of, self.single_valued)}"
                )
        return self

    @model_validator(mode="after")
    def _check_joins(self) -> Self:
        if name := repeated(self.joined):
            raise ValueError(f"joins take {name} twice. Take it from one side table.")
        available = set(self.inputs)
        for join in self.joins:
            for key in (key for key in join.keys if key not in available):
                raise ValueError(f"the join key {key} must be in the logs or an earlier join.")
            available.update(join.take)
        for name in self.joined:
            if name not in (*self.dense, *self.vectors, *self.text_columns):
                raise ValueError(
                    f"joins take {name}, which nothing uses. List it under dense, categorical, "
                    "multi_valued, sequences or vectors."
                )
        if self.time and self.time.column in self.joined:
            raise ValueError("time.column must be in the logs, not in a side table.")
        return self

    @model_validator(mode="after")
    def _check_past(self) -> Self:
        if not self.past:
            return self
        taken = {self.label.column, self.weight, *self.dense, *self.text_columns, *self.derived}
        taken |= set(self.vectors)
        for name in taken:
            if name and (name in self.past.histories or name.startswith("past.")):
                raise ValueError(f"past would add a column named like {name}. Rename one.")
        for name in set(self.past.key_columns) & set(self.separators):
            raise ValueError(f"past cannot have the multi-valued {name} as a key.")
        if self.past.counters == "auto" and not (self.categorical or self.crosses):
            raise ValueError("past.counters: auto needs a categorical column. Name the keys.")
        for name, own in self.past.histories.items():
            if own.of not in self.single_valued:
                raise ValueError(
                    f"past.histories.{name}.of is {own.of}, which is not categorical."
                    f"{nearest(own.of, self.single_valued)}"
                )
            if own.where in (self.weight or "", *self.separators, *self.vectors):
                raise ValueError(f"past.histories.{name}.where cannot be {own.where}.")
        return self

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        for name in ("valid", "test"):
            if getattr(self, name) and getattr(self.split, name) != getattr(SplitConfig(), name):
                raise ValueError(f"split.{name} has no effect beside data.{name}. Remove one.")
        if sum(self.held_out_shares.values()) >= 1:
            raise ValueError("split.valid and split.test leave no rows to train on.")
        if self.split.by == "time" and not self.time:
            raise ValueError("split.by: time needs data.time.")
        if self.split.by == "time" and not self.held_out_shares:
            raise ValueError("split.by has no effect beside data.valid. Remove one.")
        if self.downsample and not self.label.spec.is_binary:
            raise ValueError("downsample needs a binary label.")
        done = self.downsample.already_done if self.downsample else []
        if done and ("train" not in done or not all(getattr(self, split) for split in done)):
            raise ValueError("downsample.already_done lists train, and only inputs that exist.")
        return self

    @model_validator(mode="after")
    def _check_synthetic(self) -> Self:
        for name in ("valid", "test"):
            given = getattr(self, name)
            if isinstance(given, Synthetic) and given.table_rows:
                raise ValueError(f"{name}.table_rows follows from train. Give it there alone.")
            if self.synthetic_table_rows and isinstance(given, list):
                raise ValueError(f"beside synthetic batches, give {name} as {{synthetic: ROWS}}.")
        if len(self.synthetic_table_rows) not in (0, 1, len(self.categorical)):
            raise ValueError(
                "train.table_rows takes one number, or one for each categorical column."
            )
        return self

    @property
    def frames(self) -> dict[str, Frame]:
        return self._frames

    @property
    def zone(self) -> str:
        return self.time.zone if self.time else "UTC"

    @property
    def is_dated(self) -> bool:
        return _dated(self.train)

    @property
    def synthetic_table_rows(self) -> list[int]:
        """Empty unless the input is synthetic batches."""
        return self.train.table_rows if isinstance(self.train, Synthetic) else []

    @property
    def held_out_shares(self) -> dict[str, float]:
        """The splits that are cut from the training files."""
        shares = {"valid": self.split.valid, "test": self.split.test}
        return {name: share for name, share in shares.items() if share and not getattr(self, name)}

    @property
    def logit_offset(self) -> float:
        """What undoes negative downsampling, when it is added to a model's logit."""
        return math.log(self.downsample.keep_negatives) if self.downsample else 0.0

    @property
    def derived(self) -> list[str]:
        return [*(self.time.derived if self.time else []), *self.crosses]

    @property
    def single_valued(self) -> list[str]:
        return [*self.categorical, *self.derived]

    @property
    def ordered_tasks(self) -> dict[str, Task]:
        return in_order(self.label, self.tasks)

    @property
    def separators(self) -> dict[str, str]:
        """Of the columns that hold lists of categories."""
        return self.multi_valued | {name: own.separator for name, own in self.sequences.items()}

    @property
    def joined(self) -> list[str]:
        return [name for join in self.joins for name in join.take]

    @property
    def joined_by_day(self) -> list[str]:
        """The joined columns that may differ from day to day."""
        names: list[str] = []
        for join in self.joins:
            names += join.take if join.is_dated or set(join.keys) & set(names) else []
        return names

    @property
    def histories(self) -> list[str]:
        return list(self.past.histories) if self.past else []

    @property
    def text_columns(self) -> list[str]:
        """All columns that are read as text, from the logs or from side tables."""
        from_time = self.time.derived if self.time else {}
        parts = [part for parts in self.crosses.values() for part in parts if part not in from_time]
        keys = [key for join in self.joins for key in join.keys]
        keys += (
            [key for key in self.past.key_columns if key not in self.derived] if self.past else []
        )
        times = [self.time.column] if self.time and self.time.features else []
        return list(dict.fromkeys([*self.categorical, *self.separators, *parts, *keys, *times]))

    @property
    def inputs(self) -> list[str]:
        """The columns that a request brings."""
        names = (*self.dense, *self.text_columns, *self.vectors)
        return [name for name in names if name not in self.joined]
