"""The commands that need no pipeline."""

import os
import shlex
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from upath import UPath

from ctrflow import api, storage
from ctrflow.config import recipes as builtin
from ctrflow.config.files import FileOptions
from ctrflow.config.loading import apply_overrides, validate
from ctrflow.errors import UserError, listed, nearest
from ctrflow.progress import say


def predict(arguments: Namespace) -> None:
    from ctrflow.serving.effects import Explainer
    from ctrflow.serving.file_scoring import score_files

    _refuse_dates("DATA", [arguments.data])
    predictor = api.open_predictor(arguments.model, threads=1)  # each core takes a block
    settings = {"data": predictor.info.file_options.model_dump()}
    apply_overrides(settings, arguments.set)
    if len(settings) > 1:
        keys = listed(f"data.{key}" for key in FileOptions.model_fields)
        raise UserError(f"--set for predict takes only {keys}.")
    options = validate(FileOptions, settings["data"], "--set data")
    output, keep = _output_file(arguments), list(dict.fromkeys(arguments.keep))
    explainer = Explainer(predictor) if arguments.explain else None
    rows = score_files(predictor, arguments.data, output, options, keep, explainer)
    print(f"Wrote {rows:,} scores to {arguments.output}")


def measure(arguments: Namespace) -> None:
    from ctrflow.measure.comparing import measure_models
    from ctrflow.measure.model import Model

    _refuse_dates("--on", arguments.on)
    models = [Model.of(name, api.open_predictor(name)) for name in dict.fromkeys(arguments.models)]
    print(measure_models(models, arguments.on, storage.locate(arguments.out), arguments.set))


def embeddings(arguments: Namespace) -> None:
    from ctrflow.serving.embedding_file import write_embeddings

    predictor, output = api.open_predictor(arguments.model), _output_file(arguments)
    count = write_embeddings(predictor, arguments.column, output)
    print(f"Wrote {count:,} vectors to {arguments.output}")


def init(arguments: Namespace) -> None:
    from ctrflow.onboarding.proposal import propose

    data = [arguments.data, *arguments.side_tables]
    if arguments.output is None:
        print(propose(data, arguments.label, None), end="")
        say("To keep it, add -o CONFIG.")
        return
    output = storage.locate(arguments.output)
    if output.exists():
        raise UserError(f"-o {arguments.output} exists. Choose another name, or delete it.")
    folder = Path(output.path).parent if storage.is_local(output) else None
    text = propose(data, arguments.label, folder)
    storage.write_text(output, text)
    print(f"{text}\nWrote {arguments.output}. Next: ctrflow run {shlex.quote(arguments.output)}")


def fetch(arguments: Namespace) -> None:
    from ctrflow.onboarding import fetching
    from ctrflow.onboarding.public_data import PUBLIC_SETS

    if arguments.name is None:
        for name, entry in PUBLIC_SETS.items():
            origin = f", from {entry.page}" if entry.page else ""
            print(f"{name:15}  {entry.description}{origin}")
        return
    if (public := PUBLIC_SETS.get(arguments.name)) is None:
        hint = nearest(arguments.name, PUBLIC_SETS) or f" They are {listed(PUBLIC_SETS)}."
        raise UserError(f"There is no data set {arguments.name}.{hint}")
    if "://" in arguments.out or not (arguments.mirror or "http:").startswith(("http:", "https:")):
        raise UserError("fetch takes a local folder as --out, and an http(s) address as --mirror.")
    folder = Path(arguments.out, public.folder)
    if not public.downloads:
        preparation = public.preparation or f"put it in {folder}"
        raise UserError(
            f"ctrflow cannot download {arguments.name}. Get it from {public.page} (terms: "
            f"{public.terms}), {preparation}, then run: ctrflow run {public.recipe}"
        )
    say(f"{public.description}. Terms: {public.terms}.")
    for download in public.downloads:
        fetching.fetch(download, folder, arguments.mirror)
    print(f"The files are in {Path(arguments.out, arguments.name)}.")
    hint = "" if Path(arguments.out) == Path("data") else " (it looks in data/, so --set its paths)"
    print(f"Next: ctrflow run {public.recipe}{hint}")


def recipes(arguments: Namespace) -> None:
    files = builtin.recipes()
    if arguments.name is None:
        for name, path in files.items():
            print(f"{name:{max(map(len, files))}}  {builtin.describe(path)[0]}")
        print("\nRun one:   ctrflow run demo\nCopy one:  ctrflow recipes demo > mine.yaml")
    elif arguments.name in files:
        print(files[arguments.name].read_text(encoding="utf-8"), end="")
    else:
        hint = nearest(arguments.name, files) or f" The recipes are {listed(files)}."
        raise UserError(f"There is no recipe {arguments.name}.{hint}")


def synth(arguments: Namespace) -> None:
    import pyarrow as pa

    from ctrflow.onboarding import synthesize

    output = _output_file(arguments)
    if output.suffix.lower() in (".parquet", ".csv", ".jsonl", ".zip", ".zst"):
        raise UserError(f"-o {output}: synth writes tab-separated text. End it in .tsv or .tsv.gz.")
    with storage.replacing(output) as file:
        codec = "gzip" if output.suffix == ".gz" else None
        with pa.output_stream(file, compression=codec) as stream:
            best = synthesize.write(stream, arguments.rows, arguments.seed)
    print(f"Wrote {arguments.rows:,} rows to {arguments.output}")
    print(f"Best reachable AUC: {'undefined (one class)' if best is None else f'{best:.4f}'}")
    print(f"Next: ctrflow run criteo-kaggle --set {shlex.quote(f'data.train={arguments.output}')}")


def up(arguments: Namespace) -> None:
    if not find_spec("airflow"):
        raise UserError('ctrflow up needs Airflow. In a clone, run: pip install ".[airflow]"')
    configs = storage.absolute(arguments.configs)
    ports = [str(arguments.airflow_port), str(arguments.mlflow_port)]
    command = [sys.executable, "-P", "-m", "ctrflow_airflow.up"]
    os.execv(sys.executable, [*command, configs, *ports])  # this package never imports Airflow


def _refuse_dates(argument: str, paths: list[str]) -> None:
    for path in (own for own in paths if "{date" in own and not os.path.exists(own)):
        raise UserError(
            f"{argument} {path}: only a config fills in a date. Write the day there, or a glob."
        )


def _output_file(arguments: Namespace) -> UPath:
    output, given = storage.locate(arguments.output), f"-o {arguments.output}"
    if storage.is_local(output):
        if output.is_dir():
            raise UserError(f"{given} is a folder. Give the name of a file.")
        for blocker in (path for path in output.parents if path.is_file()):
            raise UserError(f"{given}: {blocker} is a file, and not a folder. Choose another path.")
    return output
