"""Running the champion's own day again, once late labels have corrected its files."""

from upath import UPath

from ctrflow import progress, storage
from ctrflow.artifacts.run_folder import RunFolder, StepResult
from ctrflow.tracking.registry import Registry, Version

REPLACED = "replaced"
_OF_THE_ETL = ("transform", "carried", "past/carried")


def set_aside(folder: RunFolder, registry: Registry, champion: Version) -> None:
    """Keep what a warm start needs of the champion, since the rerun's model may be rejected."""

    def copy(work: UPath) -> StepResult:
        for name in _OF_THE_ETL:
            storage.copy_tree(folder / "etl" / name, work / "etl" / name)
        for name in storage.files_under(folder / "train"):
            if name.split("/")[1] in ("model", "summary.json"):
                storage.copy_file(folder / "train" / name, work / "train" / name)
        return StepResult()

    trained = int(champion.tags.get("refresh_of", champion.number))
    folder.ensure(step := f"{REPLACED}/{trained}", champion.tags.get("weights", ""), copy)
    for number in {trained, champion.number}:
        registry.tag(number, out=folder / step)
    progress.say(
        f"plan: files have changed, so version {trained} is kept in {storage.shown(folder / step)}"
    )
