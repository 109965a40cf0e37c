"""The descriptions and docs of a config's DAGs and tasks.

Each page ends with a line break, since Airflow takes a text that ends in `.md` for a file's name.
"""

from collections.abc import Iterable, Mapping

from ctrflow.config import Config
from ctrflow.errors import listed
from ctrflow_airflow import config_facts as facts
from ctrflow_airflow.markdown import bold, bold_list, bullets, one_line, plain

_STATUS = "A rollback happens outside Airflow. **ctrflow status CONFIG** always says what is live."


def description(config: Config) -> str:
    data = config.data
    outcomes = listed([data.label.column, *data.tasks], 4)
    logs = "daily logs" if data.is_dated else "logs"
    return one_line(
        f"Predicts {outcomes} from {logs}: trains {listed(config.models, 4)}, gates the "
        f"{'best' if len(config.models) > 1 else 'result'} and registers it as "
        f"{config.registered_model}."
    )


def refresh_description(config: Config) -> str:
    return (
        f"Folds newer logs and side tables into the champion of {config.name}, and publishes it. "
        "It trains nothing."
    )


def of_pipeline(config: Config, source: str) -> str:
    return _page(
        f"{plain(description(config))} Each run's note holds its verdict. The config is "
        f"{bold(source)}.",
        {
            "Data": facts.inputs(config.data),
            "Days": facts.days(config),
            "Label and tasks": facts.outcomes(config.data),
            "Features": facts.features(config.data),
            "Models": (facts.model(config, name) for name in config.models),
            "Gate": facts.gate(config),
            "Publishing": facts.publishing(config),
            "Results": _results(config),
        },
    )


def of_refresh(config: Config) -> str:
    past = config.data.past
    periods = f", and as each period of {past.every} begins" if past else ""
    return _page(
        f"Folds newer logs and side tables into the champion of {bold(config.name)}, and makes the "
        "result the champion, as a new version. The weights stay, so there is no gate. It runs "
        f"after each promotion{periods}.",
        {
            "Results": [
                "A run's note says what changed and which version was live. The task **refresh** "
                "lists that for all runs, in the column Map Index.",
                _STATUS,
            ],
            "Data": _refreshed_from(config),
            "Features": facts.features(config.data),
            "Publishing": facts.live_repository(config),
        },
    )


def of_broken(error: Exception) -> str:
    return _page(
        "This config has a mistake, so it has no tasks.",
        {"Error": [f"Loading it failed: {plain(error)}"]},
    )


def of_tasks(config: Config) -> dict[str, str]:
    """By task id."""
    data, daily = config.data, config.daily
    reading = {"Data": list(facts.inputs(data)), "Days": list(facts.days(config))}
    awaited = f"the marker {bold(daily.marker)}" if daily.marker else "the files"
    best = "highest AUC" if data.label.spec.is_binary else "lowest RMSE"
    ranking = f" and {bold(f'{config.name}_rank')}" if config.export.rank else ""
    pages = {
        "wait": _page(
            f"Waits up to {daily.wait_hours:g} hours for {awaited} of the newest day, without "
            "holding a worker. By default the DAG has one active run, so a triggered run stays "
            "queued meanwhile. To let it start, mark the waiting run as failed.",
            reading,
        ),
        "plan": _page(
            "Checks the config against the files, and freezes both in the run's folder. Its log "
            "states the run's date, the days for training and validation, whether training starts "
            "warm, and each value that the form changed.",
            reading,
        ),
        "etl": _page(
            "Fits the transform on the training rows, and encodes all rows. It fails, without a "
            "retry, if the data check finds them too unlike the champion's.",
            reading | {"Label and tasks": facts.outcomes(data), "Features": facts.features(data)},
        ),
        "candidates": _page(
            "Waits until each candidate has been evaluated, has failed or was skipped, so that "
            "**select** can go on with those that are left."
        ),
        "select": _page(
            f"Picks the model with the {best} on the validation rows, from "
            f"{bold_list(config.models)}."
        ),
        "export": _page(
            f"Writes the selected model for Triton, as {bold(config.name)}{ranking}, with "
            f"{config.export.tables} tables. It checks that raw rows score as in evaluation."
        ),
        "promote": _page(
            "Registers the export in MLflow, and puts it through the gate. A model that is "
            "rejected or held leaves this task green, and raises an alert.",
            {
                "Results": _results(config),
                "Gate": facts.gate(config),
                "Publishing": facts.publishing(config),
            },
        ),
        "tidy": _page("Runs last, even after a failure.", {"Limits": facts.tidying(config)}),
        "refresh": of_refresh(config),
    }
    for name in config.models:
        pages[f"train_{name}"] = _page(
            f"Trains the model {bold(name)}. A retry resumes from its last checkpoint. The link "
            "MLflow run, under Details, leads to its curves.",
            {"Model": [facts.model(config, name)], "Label and tasks": facts.outcomes(data)},
        )
        pages[f"evaluate_{name}"] = _page(
            f"Scores the held-out rows with the model {bold(name)}, and writes its report. The "
            "link Report, under Details, opens it.",
            {"Breakdowns": _breakdowns(config), "Label and tasks": facts.outcomes(data)},
        )
    return pages


def _results(config: Config) -> list[str]:
    metric = "AUC" if config.data.label.spec.is_binary else "RMSE"
    refresh = bold(f"{config.name}.refresh")
    refreshes = f" The DAG {refresh} makes versions between them." if config.data.past else ""
    return [
        f"A run's note holds its verdict, its validation {metric} and the version that was live "
        "when it ended. A rejected model leaves its run green.",
        f"The task **promote** lists these for all runs, in the column Map Index.{refreshes}",
        "With an MLflow server, the note and the Details of **promote** link to the report, and to "
        f"the run in the experiment {bold(config.tracking.experiment or config.name)}.",
        _STATUS,
    ]


def _refreshed_from(config: Config) -> list[str]:
    data = config.data
    paths = [p for own in (data.train, data.valid, data.test) if isinstance(own, list) for p in own]
    logs = (
        [f"Newer rows come from {bold_list(dict.fromkeys(paths))}."] if data.past and paths else []
    )
    return logs + [f"The side table {bold_list(join.path)} is read again." for join in data.joins]


def _breakdowns(config: Config) -> list[str]:
    group, slices = config.evaluation.group_by, config.slices
    return ([f"Ranking is also measured within each {bold(group)}."] if group else []) + (
        [f"Each value of {bold_list(slices)} gets its own metrics."] if slices else []
    )


def _page(opening: str, sections: Mapping[str, Iterable[str]] | None = None) -> str:
    lists = {title: bullets(lines) for title, lines in (sections or {}).items()}
    parts = [f"#### {title}\n\n{text}" for title, text in lists.items() if text]
    return "\n\n".join([opening, *parts]) + "\n"
