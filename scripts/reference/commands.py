"""The reference of commands, from their help."""

from argparse import SUPPRESS, Action, _SubParsersAction
from collections.abc import Iterator

from ctrflow.cli.arguments import build_parser
from ctrflow.cli.stage_commands import stage

from .markdown import table_head, table_row

INTRODUCTION = """\
# Commands

```sh
ctrflow run shop.yaml --out run --set etl.min_count=5
ctrflow run --help
```

A mistake in the command, the config or the data exits 2. Any other failure exits 1, and a signal
128 plus its number. Progress goes to standard error, and the summary to standard output. A full
disk exits 1 and names the folder, and the same command resumes once there is room.

A `MODEL` is a run folder, a model repository, `models:/NAME@champion` or `models:/NAME/VERSION`."""


def spelling(action: Action) -> str:
    value = "" if action.nargs == 0 else action.metavar or action.dest.upper()
    return f"{', '.join(action.option_strings)} {value}".strip()


def page() -> Iterator[str]:
    yield INTRODUCTION
    commands = next(own for own in build_parser()._actions if isinstance(own, _SubParsersAction))
    for name, parser in commands.choices.items():
        shown = [own for own in parser._actions[1:] if own.help != SUPPRESS]
        yield f"\n## `{name}`\n\n{parser.description[0].upper()}{parser.description[1:]}.\n"
        if name != "run" and parser.get_default("handle") is stage:
            has_model = any(own.dest == "model" for own in shown)
            yield f"It takes the arguments of `run`{'' if has_model else ', except `--model`'}."
        else:
            yield table_head("Argument", "Meaning")
            yield from (table_row(f"`{spelling(own)}`", own.help) for own in shown)
        if parser.epilog:
            yield f"\n{parser.epilog}"
