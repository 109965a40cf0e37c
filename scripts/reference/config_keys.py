"""The reference of config keys, from the config's models."""

from collections.abc import Iterator
from inspect import cleandoc
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from ctrflow.config import Config
from ctrflow.config.daily import Limits
from ctrflow.config.data import Synthetic
from ctrflow.config.etl import ColumnOptions
from ctrflow.config.files import FileOptions
from ctrflow.config.yaml_text import inline_yaml

from .markdown import table_row

INTRODUCTION = """\
# Config keys

```yaml
name: shop
data: {train: clicks.csv, label: click, categorical: [user, item]}
```

A config is one YAML file. It needs `name`, `data.train`, `data.label` and one feature. Unknown keys
are refused. `no`, `on` and `007` are text, and a list of one item may be written as that item.

Paths are relative to the file. In a recipe or a `--set`, they are relative to the working folder.
`--set KEY=VALUE` takes a dotted key and a YAML value. Sizes are written like `512MB`, in powers of
1,024. URLs must hold no credentials, since the config is stored and logged.
"""


def parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from parts(argument)


def section(model: type[BaseModel], path: str) -> Iterator[str]:
    yield f"\n## {f'`{path}`' if path else 'Top level'}\n"
    if model is ColumnOptions:
        yield "Any key of `etl.dense` for a dense column; those of `etl` from `min_count` to"
        yield "`vocabulary_from` for a categorical column or a shared table."
        return
    if model.__doc__:
        yield cleandoc(model.__doc__) + "\n"
    inherited = FileOptions.model_fields if path.startswith("data.joins") else {}
    if inherited:
        yield "It also takes the keys of `data` from `columns` to `optional_columns`.\n"
    yield "| Key | Default | Meaning |\n|---|---|---|"
    children = []
    for key, field in model.model_fields.items():
        if key in inherited:
            continue
        kinds = list(parts(field.annotation))
        choices = [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]
        models = [k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)]
        meaning = field.description or ""
        if not all(f"`{choice}`" in meaning for choice in choices):
            meaning += " It takes " + ", ".join(f"`{choice}`" for choice in choices) + "."
        default = "required" if field.is_required() else ""
        if models == [Limits]:
            default = f"`{inline_yaml(field.default.model_dump())}`"
        elif models and models[0] is not Synthetic:
            suffix = {dict: ".NAME", list: ".N"}.get(get_origin(field.annotation), "")
            children.append((models[0], f"{path}.{key}{suffix}".lstrip(".")))
            meaning += f" See [its keys](#{children[-1][1].replace('.', '').lower()})."
        elif not default and field.default not in (None, [], {}):
            default = f"`{'2GB' if field.default == 2 << 30 else inline_yaml(field.default)}`"
        yield table_row(f"`{key}`", default, meaning)
    for child in children:
        yield from section(*child)


def page() -> Iterator[str]:
    yield INTRODUCTION.rstrip()
    yield from section(Config, "")
