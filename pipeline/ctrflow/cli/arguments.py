"""The command line's grammar."""

import os
from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from inspect import cleandoc

import ctrflow
from ctrflow.cli import commands, stage_commands
from ctrflow.cli.details import DETAILS
from ctrflow.errors import listed

Handler = Callable[[Namespace], None]

_MODEL = "a run folder, a model repository or models:/NAME@champion"
_ONLY_MODEL = "only this model; repeat for more"
_STAGES = {
    "plan": "check the config against its files, and pin both",
    "etl": "fit the transform, encode the rows and check them",
    "train": "train the models",
    "evaluate": "score the held-out rows, and write the report",
    "select": "pick the best model",
    "export": "write and check the Triton ensemble",
    "promote": "register the export, and make it the champion if it passes the gate",
}


def parse_arguments(argv: Sequence[str] | None) -> Namespace:
    parser = build_parser()
    arguments, extra = parser.parse_known_args(argv)
    if extra:
        shown = " ".join(extra)
        if vars(arguments).keys() & {"data", "on", "logs"} and all(map(os.path.exists, extra)):
            shown = f'{listed(extra, 3)}. For several files, put a glob in quotes: "logs/*.csv".'
        parser.error(f"unrecognized arguments: {shown}")
    return arguments


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="ctrflow", description=ctrflow.__doc__, epilog="Try: ctrflow run demo"
    )
    parser.add_argument("--version", action="version", version=f"ctrflow {ctrflow.__version__}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str, handle: Handler) -> ArgumentParser:
        added = choices.add_parser(
            name,
            help=purpose,
            description=purpose,
            epilog=cleandoc(DETAILS.get(name, "")),
            formatter_class=RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        added.set_defaults(handle=handle)
        return added

    def on_config(name: str, purpose: str, handle: Handler) -> ArgumentParser:
        added = command(name, purpose, handle)
        added.add_argument("config", metavar="CONFIG", help="a YAML file or a recipe's name")
        return added

    def on_run(name: str, purpose: str, handle: Handler) -> ArgumentParser:
        added = on_config(name, purpose, handle)
        added.add_argument(
            "--out", metavar="DIR", help="the run folder (default: runs/NAME, or runs/NAME/DATE)"
        )
        added.add_argument("--date", help="the run's date, for dated input: 2026-01-31 or today")
        _add_set(added, "override a key, such as etl.min_count=5")
        return added

    for name, purpose in {"run": "run every stage that is not current", **_STAGES}.items():
        stage = on_run(name, purpose, stage_commands.stage)
        if name in ("run", "plan", "train", "evaluate"):
            stage.add_argument("--model", action="append", metavar="NAME", help=_ONLY_MODEL)
    search = on_run("search", "tune the models, and print the winners", stage_commands.search)
    search.add_argument("--model", action="append", metavar="NAME", help=_ONLY_MODEL)
    search.add_argument(
        "--trials", metavar="N", type=_at_least(1), help="how many (default: the model's, or 20)"
    )
    on_run("tidy", "check the champion's age, and remove old runs", stage_commands.tidy)
    doctor = on_run("doctor", "check a config against this environment", stage_commands.doctor)
    doctor.add_argument("--only", help=SUPPRESS)  # how it asks another interpreter

    up = command("up", "start Airflow and MLflow on this machine", commands.up)
    up.add_argument(
        "configs",
        metavar="CONFIGS",
        nargs="?",
        default=".",
        help="a YAML file, or a folder of them (default: the working folder)",
    )
    for flag, port in {"--airflow-port": 8080, "--mlflow-port": 5000}.items():
        up.add_argument(flag, metavar="N", type=_at_least(1), default=port, help=f"default: {port}")

    rollback = on_config(
        "rollback", "restore the previous champion, and hold promotion", stage_commands.rollback
    )
    either = rollback.add_mutually_exclusive_group()
    either.add_argument(
        "--to", metavar="VERSION", type=_at_least(1), help="restore this former champion"
    )
    either.add_argument("--release", action="store_true", help="only lift the hold on promotion")
    _add_set(rollback, "override a key, such as promotion.triton=http://triton:8000")

    purpose = "fold newer logs and side tables into the champion, and publish it"
    refresh = on_config("refresh", purpose, stage_commands.refresh)
    refresh.add_argument(
        "--from",
        dest="source",
        metavar="MODEL",
        help="the model to refresh (default: the champion)",
    )
    refresh.add_argument("--logs", metavar="DATA", help="the logs to read (default: the config's)")
    refresh.add_argument("--out", metavar="DIR", help="write the model here, and publish nothing")
    refresh.add_argument("--at", metavar="TIME", help="take the snapshot of this time's period")
    refresh.add_argument("--date", help="read only the days that a run of this date would")
    _add_set(refresh, "override a key, such as promotion.triton=http://triton:8000")

    retire = on_config("retire", "end the challenger, and stop serving it", stage_commands.retire)
    _add_set(retire, "override a key, such as promotion.triton=http://triton:8000")

    status = on_config(
        "status", "show what is live, and the newest versions", stage_commands.status
    )
    _add_set(status, "override a key, such as promotion.triton=http://triton:8000")

    predict = command("predict", "score raw rows", commands.predict)
    predict.add_argument("model", metavar="MODEL", help=_MODEL)
    predict.add_argument("data", metavar="DATA", help="a file, folder, glob or URL")
    predict.add_argument("-o", "--output", metavar="FILE", required=True, help=".csv or .parquet")
    predict.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column to the output; repeat for more",
    )
    predict.add_argument(
        "--explain", action="store_true", help="add effect_COLUMN for each raw column"
    )
    _add_set(predict, "say how to read DATA, such as data.decimal=,")

    measure = command("measure", "compare models on labelled rows", commands.measure)
    measure.add_argument("models", metavar="MODEL", nargs="+", help=_MODEL)
    measure.add_argument(
        "--on",
        action="append",
        metavar="DATA",
        required=True,
        help="a file, folder, glob or URL; repeat for more",
    )
    measure.add_argument(
        "-o",
        "--out",
        "--output",
        metavar="DIR",
        required=True,
        help="the folder for metrics.json and report.html",
    )
    _add_set(measure, "say how to read DATA, such as data.label=clicked")

    embeddings = command("embeddings", "write a column's vectors", commands.embeddings)
    embeddings.add_argument("model", metavar="MODEL", help=_MODEL)
    embeddings.add_argument("column", metavar="COLUMN", help="a categorical column")
    embeddings.add_argument("-o", "--output", metavar="FILE", required=True, help=".parquet")

    init = command("init", "propose a config from logs", commands.init)
    init.add_argument("data", metavar="DATA", help="the logs: a file, folder, glob or URL")
    init.add_argument("side_tables", metavar="SIDE_TABLE", nargs="*", help="tables to join")
    init.add_argument("--label", metavar="COLUMN", help="the column to predict")
    init.add_argument(
        "-o", "--output", metavar="CONFIG", help="the file to write (default: print it)"
    )

    fetch = command("fetch", "download a public data set, or list them", commands.fetch)
    fetch.add_argument("name", metavar="NAME", nargs="?", help="the data set")
    fetch.add_argument("--out", metavar="DIR", default="data", help="the folder (default: data)")
    fetch.add_argument("--mirror", metavar="URL", help="a folder on the web with the same files")

    recipes = command("recipes", "list the recipes, or print one", commands.recipes)
    recipes.add_argument("name", metavar="NAME", nargs="?", help="the recipe to print")

    synth = command("synth", "write Criteo-shaped logs with a planted signal", commands.synth)
    synth.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="synthetic.tsv",
        help="plain text or .gz (default: synthetic.tsv)",
    )
    synth.add_argument("--rows", type=_at_least(1), default=1_000_000, help="default: 1000000")
    synth.add_argument("--seed", type=_at_least(0), default=0, help="another seed draws other rows")
    return parser


def _add_set(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=purpose)


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.replace("_", "").isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"{text} is not a whole number of {least} or more")
        return int(text)

    return whole_number
