"""Writes the generated pages into docs/reference, or into the folder that is given."""

import sys
from pathlib import Path

from . import architectures, commands, config_keys, python_api, recipes

NOTICE = "<!-- Generated from the source by `python -m scripts.reference`. -->"
PAGES = {
    "architectures": architectures.page,
    "commands": commands.page,
    "config": config_keys.page,
    "python": python_api.page,
    "recipes": recipes.page,
}

folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "docs/reference"
for name, page in PAGES.items():
    text = "\n".join([NOTICE, *page()]).rstrip() + "\n"
    (folder / f"{name}.md").write_text(text, encoding="utf-8")
