"""The reference of recipes, from their first lines."""

from collections.abc import Iterator

from ctrflow.config.recipes import describe, recipes
from ctrflow.onboarding.public_data import PUBLIC_SETS

from .markdown import table_head, table_row

INTRODUCTION = """\
# Recipes

```sh
ctrflow fetch adult && ctrflow run adult
ctrflow run criteo-dlrm --set data.train=day_0.gz   # on another file
ctrflow recipes criteo-dcnv2 > mine.yaml            # a copy to edit
```

A recipe is a config that ships with ctrflow. It reads `data/` in the working folder, where `fetch`
puts the files. Under `make up`, a folder `configs/data` comes first. A copy's paths are relative to
the copy. Most recipes have [not run on the full data](tested.md#data-and-recipes).
The recipes of published models carry the published settings, and mark those that ctrflow chose.
"""


def page() -> Iterator[str]:
    yield INTRODUCTION
    yield table_head("Recipe", "What it trains")
    yield from (table_row(f"`{name}`", describe(path)[0]) for name, path in recipes().items())
    yield "\n## Data sets\n"
    yield table_head("Name", "Data", "`ctrflow fetch`")
    for name, public in PUBLIC_SETS.items():
        source = f"Points to <{public.page}>" if public.page else "Downloads it"
        yield table_row(f"`{name}`", public.description, source)
