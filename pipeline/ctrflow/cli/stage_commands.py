"""The commands that work on a config's pipeline."""

import math
import shlex
import sys
from argparse import Namespace
from contextlib import nullcontext
from textwrap import indent
from typing import TYPE_CHECKING

from ctrflow import api, progress, storage
from ctrflow.config import Config, load_config
from ctrflow.config.loading import with_models
from ctrflow.config.yaml_text import format_yaml
from ctrflow.errors import UserError, listed
from ctrflow.full_disk import naming_full_disk
from ctrflow.notes import add_notes

if TYPE_CHECKING:
    from ctrflow.release.aliases import Releases
    from ctrflow.runs.run import Run


def stage(arguments: Namespace) -> None:
    from ctrflow.training.launchers import Launch

    launch = Launch.find()
    if launch and launch.rank > 0:
        launch.follow()
        return
    with launch.leading() if launch else nullcontext():
        _stage(arguments)


def search(arguments: Namespace) -> None:
    config = _config(arguments)
    tuned = [name for name, model in config.models.items() if model.search]
    models = _named_models(arguments, config) or tuned or list(config.models)
    out = api.run_folder(config, arguments.out)

    from ctrflow.artifacts.plan import FROZEN_CONFIG
    from ctrflow.planning.requirements import check_machine
    from ctrflow.stages.plan import plan
    from ctrflow.training.launchers import Launch

    if launch := Launch.find():
        raise UserError(f"ctrflow search cannot run under {launch.launcher}. Run it by itself.")
    check_machine(config, "search", models)
    with naming_full_disk(out):
        is_frozen = storage.locate(arguments.config) == out / FROZEN_CONFIG
        run = plan(config, out, keeps_inputs=is_frozen)

        from ctrflow.pipeline import search_all

        print(format_yaml({"models": search_all(run, models, arguments.trials)}), end="")


def rollback(arguments: Namespace) -> None:
    releases = _releases(arguments)
    if arguments.release:
        print(releases.release())
        return
    print(releases.roll_back(arguments.to))
    again = ["ctrflow", "rollback", arguments.config, *(f"--set={o}" for o in arguments.set)]
    print(f"Promotion is on hold. To release it: {shlex.join(again)} --release")


def refresh(arguments: Namespace) -> None:
    config = _load(arguments, arguments.date)  # without a date, it reads up to today

    from ctrflow.cli.verdicts import note_refresh
    from ctrflow.readers.zones import zone_table
    from ctrflow.release.refresh import Refresh
    from ctrflow.transform.times import Time

    time = Time("--at", "iso", zone=zone_table(config.data.zone))
    at = float(time.parse([arguments.at])[0]) if arguments.at else None
    if at is not None and math.isnan(at):
        raise UserError(f"--at {arguments.at} is not a time. Write it like 2026-01-31T14:00.")
    job = Refresh(config, arguments.logs, at)
    # The predictor owns a download's folder.
    given = api.open_predictor(arguments.source) if arguments.source else None
    if not arguments.out:
        summary, version = job.publish(given.export if given else None)
        note_refresh(config, summary, version)
    else:
        summary = job.into(given.export if given else None, storage.locate(arguments.out))
    print(summary)


def retire(arguments: Namespace) -> None:
    print(_releases(arguments).retire_challenger())


def status(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.set)

    from ctrflow.release.status import status

    print(status(config))


def tidy(arguments: Namespace) -> None:
    from ctrflow.daily.retention import tidy

    config = _config(arguments, default_date="today")
    add_notes(alert=" ".join(tidy(config, api.run_folder(config, arguments.out))))


def doctor(arguments: Namespace) -> None:
    from ctrflow.planning.doctor import examine, examine_interpreter

    config = _config(arguments, default_date="today")
    if arguments.only is not None:
        print(examine_interpreter(config, arguments.only or None))
        return
    print(f"ok       config: {config.name}, with the model(s) {listed(config.models)}")
    for warning in config.warnings(is_scheduled=True):
        print(f"warning  {warning}")
    problems = 0
    for name, is_fine, text in examine(config, api.run_folder(config, arguments.out)):
        problems += not is_fine
        status = "ok" if is_fine else "PROBLEM"
        print(f"{status:9}{name}: {indent(text, ' ' * 9).strip()}", flush=True)
    if problems:
        raise UserError(f"{problems} problem(s) found.")


def _releases(arguments: Namespace) -> "Releases":
    config = load_config(arguments.config, arguments.set)

    from ctrflow.release.aliases import Releases
    from ctrflow.tracking.registry import Registry

    return Releases(config.name, Registry.of(config), config.promotion)


def _load(arguments: Namespace, date: str | None) -> Config:
    return load_config(
        arguments.config, [*arguments.set, *([f"daily.date={date}"] if date else [])]
    )


def _config(arguments: Namespace, default_date: str | None = None) -> Config:
    config = _load(arguments, arguments.date)
    if config.data.is_dated and not config.daily.date:
        from ctrflow.daily.default_date import on_newest_logs

        config = on_newest_logs(config)
    needs_date = default_date and config.data.is_dated and not config.daily.date
    return _load(arguments, default_date) if needs_date else config


def _named_models(arguments: Namespace, config: Config) -> list[str]:
    models = getattr(arguments, "model", None) or []
    for name in models:
        if name not in config.models:
            raise UserError(f"--model {name}: the config's models are {listed(config.models)}.")
    return models


def _stage(arguments: Namespace) -> None:
    config, command = _config(arguments), arguments.command
    models = _named_models(arguments, config) or list(config.models)
    if command in ("run", "plan"):
        config = with_models(config, models)
    out = api.run_folder(config, arguments.out)

    from ctrflow.artifacts.plan import FROZEN_CONFIG
    from ctrflow.planning.requirements import check_machine
    from ctrflow.stages.plan import plan, reopen
    from ctrflow.training.tensorflow.start import serve_cluster

    if command in ("run", "train"):
        serve_cluster({name: config.models[name] for name in models})
    check_machine(config, command, models)
    is_frozen = storage.locate(arguments.config) == out / FROZEN_CONFIG
    is_planned = is_frozen and command not in ("run", "plan")
    with naming_full_disk(out):
        if is_planned and not (arguments.set or arguments.date):
            run = reopen(config, out)
        else:
            run = plan(config, out, keeps_inputs=is_planned)
        _work(run, command, models)


def _work(run: "Run", command: str, models: list[str]) -> None:
    from ctrflow import pipeline
    from ctrflow.cli import summary, verdicts
    from ctrflow.daily.overview import overview
    from ctrflow.runs import links

    for line in overview(run.config, run.plan) if command in ("run", "plan") else ():
        progress.say(f"plan: {line}")
    links.exchange(run, command, models[0] if command in pipeline.FOR_EACH_MODEL else None)
    if command in ("run", "promote"):
        promotion = pipeline.run_all(run) if command == "run" else pipeline.ONCE[command](run)
        verdicts.note_promotion(run, promotion)
        print(summary.closing(run, promotion, show_reuse=command == "run"))
        return
    manifest = pipeline.ONCE[command](run) if command in pipeline.ONCE else None
    for name in models if command in pipeline.FOR_EACH_MODEL else ():
        manifest = pipeline.FOR_EACH_MODEL[command](run, name)
    verdicts.note_stage(run, command, manifest)
    if command == "export":
        print(summary.serving(run))
    if sys.stdout.isatty():  # under a scheduler, nobody types the next command
        print(summary.next_stage(run, command))
