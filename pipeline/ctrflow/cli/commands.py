"""What each command does."""

import shlex
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

from ctrflow import api, storage
from ctrflow.config import load_config
from ctrflow.config import recipes as shipped
from ctrflow.config.files import FileOptions
from ctrflow.config.loading import apply_overrides, validate
from ctrflow.errors import UserError, listed, nearest
from ctrflow.progress import say


def stage(arguments: Namespace) -> None:
    from ctrflow.training.launchers import Launch

    launch = Launch.find()
    if launch and launch.rank > 0:
        launch.follow()
        return
    with launch.leading() if launch else nullcontext():
        _stage(arguments)


def _stage(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.set)
    command, out = arguments.command, api.run_folder(config, arguments.out)
    models = getattr(arguments, "model", None) or list(config.models)
    for name in models:
        if name not in config.models:
            raise UserError(f"--model {name}: the config's models are {listed(config.models)}.")

    from ctrflow.runs.plan import FROZEN_CONFIG
    from ctrflow.stages.model_setup import check_machine
    from ctrflow.stages.plan import plan, reopen
    from ctrflow.training.tensorflow.start import serve_cluster

    if command in ("run", "train"):
        serve_cluster({name: config.models[name] for name in models})
    check_machine(config, command, models)
    is_frozen = storage.locate(arguments.config) == out / FROZEN_CONFIG and not arguments.set
    run = (reopen if is_frozen and command not in ("run", "plan") else plan)(config, out)

    from ctrflow.cli import summary
    from ctrflow.stages import pipeline

    if command in ("run", "promote"):
        promotion = pipeline.run_all(run) if command == "run" else pipeline.ONCE[command](run)
        print(summary.closing(run, promotion, show_reuse=command == "run"))
        return
    if command in pipeline.ONCE:
        pipeline.ONCE[command](run)
    for name in models if command in pipeline.FOR_EACH_MODEL else ():
        pipeline.FOR_EACH_MODEL[command](run, name)
    if command == "export":
        print(summary.serving(run))
    if sys.stdout.isatty():  # under a scheduler, nobody types the next command
        print(summary.next_stage(run, command))


def rollback(arguments: Namespace) -> None:
    config = load_config(arguments.config, arguments.set)

    from ctrflow.stages.releases import Releases
    from ctrflow.tracking.store import Store

    releases = Releases(config, Store(config.tracking.uri))
    if arguments.release:
        print(releases.release())
        return
    print(releases.roll_back(arguments.to))
    again = ["ctrflow", "rollback", arguments.config, *(f"--set={o}" for o in arguments.set)]
    print(f"Promotion is on hold. To release it: {shlex.join(again)} --release")


def predict(arguments: Namespace) -> None:
    from ctrflow.serving.file_scoring import score_files

    predictor = api.open_predictor(arguments.model)
    settings = {"data": predictor.info.file_options.model_dump()}
    apply_overrides(settings, arguments.set)
    if len(settings) > 1:
        keys = listed(f"data.{key}" for key in FileOptions.model_fields)
        raise UserError(f"--set for predict takes only {keys}.")
    options = validate(FileOptions, settings["data"], "--set data")
    output, keep = storage.locate(arguments.output), list(dict.fromkeys(arguments.keep))
    rows = score_files(predictor, arguments.data, output, options, keep)
    print(f"Wrote {rows:,} scores to {arguments.output}")


def init(arguments: Namespace) -> None:
    from ctrflow.onboarding.proposal import propose

    if arguments.output is None:
        print(propose(arguments.data, arguments.label, None), end="")
        say("To keep it, add -o CONFIG.")
        return
    output = storage.locate(arguments.output)
    if output.exists():
        raise UserError(f"-o {arguments.output} exists. Choose another name, or delete it.")
    folder = Path(output.path).parent if storage.is_local(output) else None
    text = propose(arguments.data, arguments.label, folder)
    storage.write_text(output, text)
    print(f"{text}\nWrote {arguments.output}. Next: ctrflow run {shlex.quote(arguments.output)}")


def fetch(arguments: Namespace) -> None:
    from ctrflow.onboarding import fetching
    from ctrflow.onboarding.public_data import PUBLIC_SETS

    if arguments.name is None:
        for name, entry in PUBLIC_SETS.items():
            print(
                f"{name:15}  {entry.description}" + (f", from {entry.page}" if entry.page else "")
            )
        return
    if (public := PUBLIC_SETS.get(arguments.name)) is None:
        hint = nearest(arguments.name, PUBLIC_SETS) or f" They are {listed(PUBLIC_SETS)}."
        raise UserError(f"There is no data set {arguments.name}.{hint}")
    if "://" in arguments.out or not (arguments.mirror or "http:").startswith(("http:", "https:")):
        raise UserError("fetch takes a local folder as --out, and an http(s) address as --mirror.")
    folder = Path(arguments.out, public.folder)
    if not public.downloads:
        raise UserError(
            f"ctrflow cannot download {arguments.name}. Get it from {public.page} (terms: "
            f"{public.terms}), put it in {folder}, then run: ctrflow run {public.recipe}"
        )
    say(f"{public.description}. Terms: {public.terms}.")
    for download in public.downloads:
        fetching.fetch(download, folder, arguments.mirror)
    print(f"The files are in {Path(arguments.out, arguments.name)}.")
    moved = (
        "" if Path(arguments.out) == Path("data") else " (it looks in data/, so --set its paths)"
    )
    print(f"Next: ctrflow run {public.recipe}{moved}")


def recipes(arguments: Namespace) -> None:
    files = shipped.recipes()
    if arguments.name is None:
        for name, path in files.items():
            print(f"{name:{max(map(len, files))}}  {shipped.describe(path)[0]}")
        print("\nRun one:   ctrflow run demo\nCopy one:  ctrflow recipes demo > mine.yaml")
    elif arguments.name in files:
        print(files[arguments.name].read_text(encoding="utf-8"), end="")
    else:
        hint = nearest(arguments.name, files) or f" The recipes are {listed(files)}."
        raise UserError(f"There is no recipe {arguments.name}.{hint}")


def synth(arguments: Namespace) -> None:
    import pyarrow as pa

    from ctrflow.stages import synthesize

    output = storage.locate(arguments.output)
    if output.suffix.lower() in (".parquet", ".csv", ".jsonl", ".zip", ".zst"):
        raise UserError(f"-o {output}: synth writes tab-separated text. End it in .tsv or .tsv.gz.")
    with storage.replacing(output) as file:
        codec = "gzip" if output.suffix == ".gz" else None
        with pa.output_stream(file, compression=codec) as stream:
            best = synthesize.write(stream, arguments.rows, arguments.seed)
    print(f"Wrote {arguments.rows:,} rows to {arguments.output}")
    print(f"Best reachable AUC: {'undefined (one class)' if best is None else f'{best:.4f}'}")
    print(f"Next: ctrflow run criteo-kaggle --set {shlex.quote(f'data.train={arguments.output}')}")
