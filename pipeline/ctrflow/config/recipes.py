"""The configs that ship with ctrflow."""

from itertools import takewhile
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def recipes() -> dict[str, Path]:
    """Each recipe's file, by name: in the installed package, or in a checkout's `configs/`."""
    installed = _PACKAGE / "recipes"
    folder = installed if installed.is_dir() else _PACKAGE.parent.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


def describe(recipe: Path) -> list[str]:
    """The comment at the top of a recipe, line by line. The first line is its title."""
    lines = recipe.read_text(encoding="utf-8").splitlines()
    return [line.lstrip("# ") for line in takewhile(lambda line: line.startswith("#"), lines)]
