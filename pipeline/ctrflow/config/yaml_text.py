"""YAML with few surprises: `no` and `007` are text, `1e-3` is a number, and keys are unique."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(\.[0-9]*)?[eE][-+]?[0-9]+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        flat = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=flat or None)

    def represent_text(self, data: str) -> yaml.ScalarNode:
        style = None if data.isprintable() else '"'  # escapes keep it on one line
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_text)
_Loader.yaml_implicit_resolvers = {}
for _name, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):  # the dumper quotes the text that the loader would convert
        _side.add_implicit_resolver(
            f"tag:yaml.org,2002:{_name}", re.compile(f"({_pattern})$"), None
        )


def parse_yaml(text: str | bytes) -> Any:
    return yaml.load(text, _Loader)


def format_yaml(content: object) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def inline_yaml(value: object) -> str:
    """A value on one line, quoted where it needs to be."""
    text = yaml.dump(
        [value],
        Dumper=_Dumper,
        default_flow_style=True,
        sort_keys=False,
        allow_unicode=True,
        width=1e9,
    )
    return text.strip()[1:-1]
