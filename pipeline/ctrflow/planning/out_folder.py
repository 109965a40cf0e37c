"""Refusing an `--out` folder in which a run would destroy something."""

from collections.abc import Collection

from upath import UPath

from ctrflow import storage
from ctrflow.artifacts.plan import Plan, read_plan
from ctrflow.artifacts.run_folder import RunFolder
from ctrflow.errors import UserError


def inspect_out_folder(folder: RunFolder, models: Collection[str]) -> Plan | None:
    """Refuse files that ctrflow did not write. Returns the folder's earlier plan, if any."""
    if folder.root.is_file():
        raise UserError(f"--out {folder.root} is a file. Give a folder.")
    earlier = read_plan(folder)
    per_model = [f"{stage}/{name}" for stage in ("train", "evaluate") for name in models]
    for step in ("etl", *per_model, "select", "export", "promote"):
        folder.refuse_foreign(step)
    return earlier


def holds_the_champion(out: UPath, version: int) -> UserError:
    return UserError(
        f"{storage.shown(out)} holds the champion, version {version}, which the next run "
        "warm-starts from. With other settings, this run would replace its weights. Use another "
        "--out, or in Airflow a new run."
    )
