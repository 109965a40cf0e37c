"""Configs that would take all memory, or the whole stack, are refused at once."""

from pathlib import Path

import pytest

import ctrflow
from support import SHOP, write_config

START = "name: a\ndata: {train: x, label: y, dense: d}\nmodels:\n  m:\n    architecture: a.py:A\n"


def chain(first, following, length):
    """A mapping in which each anchor is made of the one before."""
    links = [f"k{at}: &a{at} " + following.replace("@", f"*a{at - 1}") for at in range(1, length)]
    return "{" + ", ".join([f"k0: &a0 {first}", *links]) + "}"


REFUSED = {
    "aliases": (chain("[x]", "[@, @, @, @]", 11), "more than 250,000 values"),
    "merges": (chain("{x: 1}", "{<<: [@, @, @, @]}", 11), "more than 250,000 values"),
    "text": (chain("x" * 100_000, "[@, @, @, @]", 6), "more than 250,000 values"),
    "lists": ("{k: " + "[" * 5000 + "]" * 5000 + "}", "more than 50 levels"),
    "mappings": ("{k: " * 5000 + "1" + "}" * 5000, "more than 50 levels"),
    "chained aliases": (chain("[x]", "[[[[[[@]]]]]]", 100), "more than 50 levels"),
    "its own alias": ("&a {k: *a}", r"\*a is inside its own anchor"),
    "its own merge": ("&a {<<: *a}", r"\*a is inside its own anchor"),
    "digits": ("{k: " + "9" * 5000 + "}", "cannot be read"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_yaml_in_a_file_and_in_an_override(case):
    options, message = REFUSED[case]
    Path("c.yaml").write_text(f"{START}    options: {options}\n")
    with pytest.raises(ctrflow.UserError, match=f"^c.yaml.*{message}"):
        ctrflow.load_config("c.yaml")
    Path("c.yaml").write_text(START)
    with pytest.raises(ctrflow.UserError, match=f"^--set.*models.m.options.*{message}"):
        ctrflow.load_config("c.yaml", [f"models.m.options={options}"])


def grown(step, times):
    value = ["x"]
    for _ in range(times):
        value = step(value)
    return value


def circular():
    (value := []).append(value)
    return value


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: grown(lambda value: [value] * 4, 11), "more than 250,000 values"),
        (lambda: grown(lambda value: (value,), 5000), "more than 50 levels"),
        (circular, "contains itself"),
    ],
)
def test_python_values(make, message):
    models = {"m": {"architecture": "a.py:A", "options": {"k": make()}}}
    with pytest.raises(ctrflow.UserError, match=f"models.m.options.k.*{message}"):
        ctrflow.load_config(write_config(data=SHOP), {"models": models})
    with pytest.raises(ctrflow.UserError, match=f"models.m.options.k.*{message}"):
        ctrflow.load_config({"name": "a", "data": SHOP, "models": models})


def test_a_key_of_many_parts():
    with pytest.raises(ctrflow.UserError, match="more than 50 levels"):
        ctrflow.load_config(write_config(data=SHOP), ["models.m.options" + ".k" * 5000 + "=1"])


def test_ordinary_aliases_merges_and_nesting_load():
    names = ", ".join(f"n{number}" for number in range(2000))
    deep = "[" * 40 + "]" * 40
    options = f"{{a: &a {{names: [{names}]}}, b: {{<<: *a, k: 1}}, c: [*a, *a], d: {deep}}}"
    Path("c.yaml").write_text(f"{START}    options: {options}\n")
    loaded = ctrflow.load_config("c.yaml").models["m"].options
    assert loaded["b"] == {"names": names.split(", "), "k": 1}
    assert loaded["c"] == [loaded["a"]] * 2
