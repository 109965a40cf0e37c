"""The reference of public Python names, from their source. Reading it needs no Airflow."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from textwrap import dedent, indent

import ctrflow
import ctrflow.models

SOURCE = Path(ctrflow.__file__).parent
AIRFLOW = Path(__file__).parents[2] / "operators/ctrflow_airflow"
OPERATORS = ("Stage", "Plan", "Etl", "Train", "Evaluate", "Select", "Export", "Promote")
INTERNAL = {"of", "stored"}  # methods that only ctrflow calls
Definition = ast.ClassDef | ast.FunctionDef

INTRODUCTION = """\
# Python

```python
import ctrflow

result = ctrflow.run("clicks.yaml", out="run", overrides={"etl.min_count": 5})
print(result.metrics["valid"]["auc"], result.outcome, result.reasons)
scores = ctrflow.load_model(result.out).predict(frame)
```

The names on this page are the public interface, and other modules may change. Mistakes raise
`ctrflow.UserError`, and a full disk `OSError`. Read id columns as text if they may have leading
zeros."""

# For each heading: the files to look in, and the names to show.
SECTIONS = {
    "`ctrflow`": (
        [SOURCE / "api.py", SOURCE / "config/loading.py"],
        ["run", "RunResult", "load_config", "load_model", "Model"],
    ),
    "`ctrflow.models`": (
        sorted((SOURCE / "models").glob("*.py")),
        sorted(ctrflow.models.__all__, key=lambda name: name != "Network"),
    ),
    "`ctrflow_airflow.factory`": (
        [AIRFLOW / "factory.py"],
        ["build_dag", "build_dags", "build_refresh_dag", "build_task_group"],
    ),
    "`ctrflow_airflow.operators` and `.sensors`": (
        [AIRFLOW / "base.py", AIRFLOW / "operators.py", AIRFLOW / "sensors.py"],
        [*(f"{stage}Operator" for stage in (*OPERATORS, "Tidy", "Refresh")), "DaySensor"],
    ),
}


def signature(name: str, function: ast.FunctionDef) -> str:
    given = function.args
    given.args = [own for own in given.args if own.arg not in ("self", "cls")]
    for own in ast.walk(given):
        if isinstance(own, ast.arg):
            own.annotation = None
    is_property = "property" in map(ast.unparse, function.decorator_list)
    return name if is_property else f"{name}({ast.unparse(given)})"


def entry(node: Definition, lines: list[str], *, with_members: bool) -> Iterator[str]:
    methods = {own.name: own for own in node.body if isinstance(own, ast.FunctionDef)}
    called = node if isinstance(node, ast.FunctionDef) else methods.get("__init__")
    is_built_by_users = called and node.name != "Model"
    yield f"\n### `{signature(node.name, called) if is_built_by_users else node.name}`"
    if text := ast.get_docstring(node):
        yield "\n" + re.sub(r"^:param (\w+):", r"- `\1`:", text, flags=re.MULTILINE)
    if isinstance(node, ast.FunctionDef) or not with_members:
        return
    if fields := [own for own in node.body if isinstance(own, ast.AnnAssign)]:
        source = "\n".join(lines[fields[0].lineno - 1 : fields[-1].end_lineno])
        yield (
            f"\n```python\n{dedent(source)}\n```"
            if "Field(" not in source
            else (
                "\nIts keys are "
                + ", ".join(f"`{ast.unparse(own.target)}`" for own in fields)
                + "."
            )
        )
    for name, method in methods.items():
        if (
            not name.startswith("_")
            and name not in INTERNAL
            and (text := ast.get_docstring(method))
        ):
            yield f"\n- `{signature(name, method)}`: {indent(text, '  ').lstrip()}"


def page() -> Iterator[str]:
    yield INTRODUCTION
    for heading, (files, names) in SECTIONS.items():
        yield f"\n## {heading}"
        found = {}
        for file in files:
            text = file.read_text(encoding="utf-8")
            definitions = (own for own in ast.parse(text).body if isinstance(own, Definition))
            found |= {own.name: (own, text.splitlines()) for own in definitions}
        for name in names:
            yield from entry(*found[name], with_members="airflow" not in heading)
