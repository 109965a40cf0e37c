"""The whole config, and the checks that span its sections."""

from typing import Self

from pydantic import Field, model_validator

from ctrflow.config import model_checks, search_checks
from ctrflow.config.daily import DATE_FIELD, ChecksConfig, DailyConfig
from ctrflow.config.data import DataConfig
from ctrflow.config.etl import PADDING_AND_MISSING_IDS, CategoricalOptions, DenseOptions, EtlConfig
from ctrflow.config.evaluation import EvaluationConfig
from ctrflow.config.exchange import check_exchange
from ctrflow.config.export import ExportConfig
from ctrflow.config.model import ModelConfig
from ctrflow.config.outcomes import BLEND, MAIN
from ctrflow.config.promotion import PromotionConfig
from ctrflow.config.scheduling import DEFAULT_POOL, USUAL_POOLS, AirflowConfig, Pool, Schedule
from ctrflow.config.times import with_local_today
from ctrflow.config.tracking import TrackingConfig
from ctrflow.errors import listed, nearest
from ctrflow.models.settings import InputCounts
from ctrflow.settings import Name, Section, repeated


class Config(Section):
    name: Name = Field(
        description="The name of the DAG, the MLflow experiment, the registered model and the "
        "ensemble."
    )
    seed: int = Field(
        0,
        ge=0,
        lt=1 << 63,
        description="The seed of splits, shuffles, initial weights and searches.",
    )
    data: DataConfig
    etl: EtlConfig = EtlConfig()
    models: dict[Name, ModelConfig] = Field(
        {"default": ModelConfig()},
        min_length=1,
        description="The candidates, by name. All train on one ETL's output, and the best is "
        "exported.",
    )
    evaluation: EvaluationConfig = EvaluationConfig()
    export: ExportConfig = ExportConfig()
    promotion: PromotionConfig = PromotionConfig()
    tracking: TrackingConfig = TrackingConfig()
    daily: DailyConfig = DailyConfig()
    checks: ChecksConfig = Field(ChecksConfig(), description="The limits of the daily data check.")
    schedule: Schedule | None = Field(
        None,
        description="When Airflow runs the DAG: a cron line in `data.time.zone`, or `{asset: "
        "NAME}`.",
    )
    pools: dict[Name, Pool] = Field({}, description="How the tasks of each Airflow pool run.")
    airflow: AirflowConfig = AirflowConfig()

    @model_validator(mode="before")
    @classmethod
    def _date_today(cls, raw: object) -> object:
        return with_local_today(raw)

    def pool(self, name: str | None) -> Pool:
        """One that does not say how its tasks run is like the default one in that."""
        usual, own = (self.pools.get(key, Pool()) for key in (DEFAULT_POOL, name or DEFAULT_POOL))
        if own.python or own.is_remote:
            return own
        keys = {"python"} if own.gpus is not None else {"python", "queue", "kubernetes"}
        return own.model_copy(
            update={key: getattr(usual, key) for key in keys & usual.model_fields_set}
        )

    @property
    def registered_model(self) -> str:
        return self.tracking.registered_model or self.name

    @property
    def is_incremental(self) -> bool:
        return self.daily.incremental and self.data.is_dated

    @property
    def binned(self) -> dict[str, str]:
        """The dense column behind each column of quantile bins."""
        return {
            f"{name}_bin": name for name in self.data.dense if self.etl.dense_options(name).bins
        }

    def table_of(self, column: str) -> str:
        sequence = self.data.sequences.get(column)
        return self.etl.table_of(sequence.of if sequence else column)

    def columns_in(self, table: str) -> list[str]:
        sequences = [name for name in self.data.sequences if self.table_of(name) == table]
        return [*self.etl.shared.get(table, [table]), *sequences]

    @property
    def vocabulary_tables(self) -> list[str]:
        columns = [*self.data.single_valued, *self.data.multi_valued]
        return list(dict.fromkeys(self.etl.table_of(column) for column in columns))

    @property
    def tables(self) -> list[str]:
        return [*self.vocabulary_tables, *self.binned]

    def input_counts(self, model: str) -> InputCounts:
        data = self.data
        looked_up = len(data.single_valued) + len(data.separators) + len(self.binned)
        has_counters = bool(data.past and data.past.counters)  # how many may be open
        dense = len(data.dense) + len(data.vectors) + has_counters
        return self.models[model].input_counts(dense, looked_up + len(data.histories))

    @property
    def guarded_tasks(self) -> list[str]:
        chosen = self.promotion.tasks
        return [name for name in self.data.tasks if chosen is None or name in chosen]

    @property
    def slices(self) -> list[str]:
        return list(dict.fromkeys([*self.evaluation.slices, *self.promotion.slices]))

    @property
    def kept_columns(self) -> list[str]:
        """Those that evaluation needs beside the held-out rows, and that a request lacks."""
        data, group = self.data, self.evaluation.group_by
        raw = {data.label.column, data.weight, *data.inputs, data.time and data.time.column}
        return sorted({*self.slices, *filter(None, [group])} - raw)

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        columns = [*self.data.single_valued, *self.data.multi_valued]
        members = [member for members in self.etl.shared.values() for member in members]
        if name := repeated(members):
            raise ValueError(f"etl.shared lists {name} twice. A column has one table.")
        for name in members:
            if name not in columns:
                raise ValueError(
                    f"etl.shared lists {name}, which is not categorical.{nearest(name, columns)}"
                )
        for name, own in self.etl.shared.items():
            if name in (*columns, *self.data.dense, *self.data.sequences) and name not in own:
                raise ValueError(f"etl.shared.{name} has another column's name. Rename it.")
        known = [*self.vocabulary_tables, *self.data.dense]
        for name, options in self.etl.columns.items():
            if name not in known:
                hint = f" Use etl.columns.{self.etl.table_of(name)}." if name in members else ""
                raise ValueError(
                    f"etl.columns.{name} is not a dense column or a table."
                    f"{hint or nearest(name, known)}"
                )
            kind = DenseOptions if name in self.data.dense else CategoricalOptions
            if foreign := options.model_fields_set - set(kind.model_fields):
                raise ValueError(
                    f"etl.columns.{name}.{min(foreign)} is for another kind of column."
                )
        taken = {*known, *columns, *self.data.inputs, self.data.label.column}
        if clash := set(self.binned) & taken:
            raise ValueError(f"bins would add the column {min(clash)}, which exists. Rename it.")
        return self

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        for table in self.vocabulary_tables:
            options = self.etl.categorical_options(table)
            reserved = PADDING_AND_MISSING_IDS + options.buckets
            if options.max_size and options.max_size < reserved + (not options.hash_only):
                raise ValueError(
                    f"etl.max_size {options.max_size} leaves {table} no room for a value: padding, "
                    f"missing and etl.buckets take {reserved} ids. Raise it."
                )
            if options.hash_only and options.buckets == 1:
                raise ValueError(f"etl.hash_only gives {table} a single id. Set etl.buckets too.")
        for column in self.data.dense:
            dense = self.etl.dense_options(column)
            if dense.min is not None and dense.max is not None and dense.min >= dense.max:
                raise ValueError(f"etl.dense.min must be below etl.dense.max, for {column}.")
        return self

    @model_validator(mode="after")
    def _check_test_days(self) -> Self:
        test = self.data.test
        is_dated = isinstance(test, list) and DATE_FIELD.search(test[0])
        if self.daily.test_days and self.data.is_dated and not is_dated:
            raise ValueError("daily.test_days needs {date} in data.test. Give it train's path.")
        return self

    @model_validator(mode="after")
    def _check_exchange(self) -> Self:
        check_exchange(self.data, self.etl, self.vocabulary_tables)
        return self

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        for name, model in self.models.items():
            counts = self.input_counts(name)
            for problem in model_checks.problems(f"models.{name}", model, self.tables, counts):
                raise ValueError(problem)
            for problem in model_checks.data_problems(f"models.{name}", model, self.data):
                raise ValueError(problem)
            for problem in search_checks.problems(f"models.{name}.search", model):
                raise ValueError(problem)
        return self

    @model_validator(mode="after")
    def _check_tasks(self) -> Self:
        known = [MAIN, self.data.label.column, *self.data.tasks]
        named = {"export.blend": [*self.export.blend], "promotion.tasks": self.promotion.tasks}
        for key, names in named.items():
            for name in (name for name in names or () if name not in known):
                hint = nearest(name, known) or " Name label, or one of data.tasks."
                raise ValueError(f"{key} names {name}, which is not a task.{hint}")
        for name in set(self.data.vectors) & {*self.slices, self.evaluation.group_by or ""}:
            raise ValueError(f"metrics cannot be broken down by the vector {name}. Remove it.")
        if self.export.blend and self.data.label.column == BLEND:
            raise ValueError("export.blend cannot be used with a label called blend. Rename it.")
        return self

    @model_validator(mode="after")
    def _check_context(self) -> Self:
        if not (rank := self.export.rank):
            return self
        inputs = self.data.inputs
        for name in (name for name in rank.context if name not in inputs):
            hint = nearest(name, inputs) or f" They are {listed(inputs, 20)}."
            if name in self.data.joined:
                hint = " It comes from a side table, so list that join's key."
            raise ValueError(f"export.rank.context names {name}, which is not an input.{hint}")
        if set(inputs) <= set(rank.context):
            raise ValueError("export.rank.context lists every input. Leave out those of the items.")
        return self

    @model_validator(mode="after")
    def _check_operation(self) -> Self:
        known = [*USUAL_POOLS, *self.pools]
        for name, model in self.models.items():
            if model.pool and model.pool not in known:
                raise ValueError(
                    f"models.{name}.pool is {model.pool}, which is not a pool."
                    f"{nearest(model.pool, known)} Use cpu, gpu or tpu, or add it under pools."
                )
        features = [*self.data.dense, *self.data.single_valued, *self.data.separators]
        features += [self.data.time.column] if self.data.time else []
        for name in self.promotion.accepted_features:
            if name not in features and name not in self.binned:
                raise ValueError(
                    f"promotion.accepted_features lists {name}, which is not a feature."
                    f"{nearest(name, features)}"
                )
        if self.is_incremental and self.etl.engine != "ctrflow":
            raise ValueError("daily.incremental cannot be used with etl.engine: nvtabular.")
        if self.daily.marker and not DATE_FIELD.search(self.daily.marker):
            raise ValueError("daily.marker needs {date} in it, like logs/{date}/_SUCCESS.")
        return self

    def warnings(self, *, is_scheduled: bool = False) -> list[str]:
        """Settings that are valid but cannot take effect."""
        found: list[str] = []
        has_bags = bool(self.data.separators or self.data.histories)
        for name, model in self.models.items():
            features = {"has_dense": bool(self.input_counts(name).dense), "has_bags": has_bags}
            found += model_checks.warnings(f"models.{name}", model, **features)
        if self.etl.dense != DenseOptions() and not self.data.dense:
            found.append("etl.dense has no effect: there is no dense column.")
        is_binary = self.data.label.spec.is_binary
        for_clicks = {"min_auc", "max_normalized_entropy", "calibration", "slices", "auc_tolerance"}
        for_rmse = set() if "rmse" in self.data.label.spec.metric_titles else {"max_rmse"}
        unused = self.promotion.changed_keys() & (for_rmse if is_binary else for_rmse | for_clicks)
        unused = {f"promotion.{key}" for key in unused}
        unused |= {"evaluation.group_by"} if self.evaluation.group_by and not is_binary else set()
        found += [
            f"{key} has no effect on a {self.data.label.task} label." for key in sorted(unused)
        ]
        daily = self.daily.changed_keys() - {"max_champion_age_days", "keep_runs"}
        rebuilding = {"rebuild_every_days", "max_growth", "max_carried"}
        if not self.data.is_dated:
            found += [
                f"daily.{key} has no effect: data.train has no {{date}}." for key in sorted(daily)
            ]
        elif not self.daily.incremental:
            found += [
                f"daily.{key} has no effect without daily.incremental."
                for key in sorted(daily & rebuilding)
            ]
        for name, model in self.models.items() if not is_scheduled else ():
            found += [f"models.{name}.pool has no effect outside Airflow."] if model.pool else []
        if "max_bad_share" in self.data.model_fields_set and self.data.bad_rows != "skip":
            found.append("data.max_bad_share has no effect without data.bad_rows: skip.")
        return found
