"""From a YAML file and overrides to a checked `Config`, and back."""

import copy
import os
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from upath import UPath

from ctrflow import storage
from ctrflow.config.data import SPLITS, Frame
from ctrflow.config.pipeline import Config
from ctrflow.config.recipes import recipes
from ctrflow.config.values import is_frame, location, plain
from ctrflow.config.yaml_text import LimitError, format_yaml, parse_yaml
from ctrflow.errors import UserError, listed, nearest, quoted
from ctrflow.progress import warn
from ctrflow.settings import as_list

CONFIG_IN_ENVIRONMENT = "CTRFLOW_CONFIG_TEXT"  # for a process that cannot reach the file
ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]
Overrides = Mapping[str, Any] | Iterable[str]
_Model = TypeVar("_Model", bound=BaseModel)


def load_config(source: ConfigSource, overrides: Overrides = ()) -> Config:
    """Load a YAML file, a recipe or a dict, with overrides as `KEY=VALUE` strings or a mapping.

    Paths in a file are relative to it, and all others to the working folder. In a dict or an
    override, paths may be `Path`s, numbers NumPy's, and lists tuples, arrays or a pandas index. A
    pandas or Polars frame, an Arrow table or a list of them may stand for the files of a split or a
    join. It is read as Parquet is, and a named pandas index counts as a column.
    """
    if isinstance(source, Config):
        return with_overrides(source, overrides)
    if isinstance(source, Mapping):
        return _finish(plain(source, "config"), overrides, "config")
    if not isinstance(source, str | UPath | os.PathLike):
        raise UserError(
            f"The config is a {type(source).__name__}. Give a YAML file, a recipe's name or a "
            "dict. A data frame goes under data.train."
        )
    path = storage.locate(name := location(source, "The config"))
    base: Path | None
    if name == f"env:{CONFIG_IN_ENVIRONMENT}":
        text, base = os.environ.get(CONFIG_IN_ENVIRONMENT, "").encode(), None
    elif path.is_file():
        text, base = path.read_bytes(), Path(path.path).parent if storage.is_local(path) else None
    elif name in recipes():
        text, base = recipes()[name].read_bytes(), None
    elif (path / "config.yaml").is_file():
        raise UserError(f"{name} is a folder. Give its config: {name.rstrip('/')}/config.yaml")
    else:
        hint = nearest(name, recipes()) or f" The recipes are {listed(recipes())}."
        raise UserError(f"{name} is neither a config file nor a recipe.{hint}")
    raw = _parse(text, name)
    if not isinstance(raw, dict):
        raise UserError(f"{name} must hold keys such as name: and data:. See: ctrflow recipes demo")
    return _finish(_anchored(plain(raw, name), base), overrides, name)


def config_files(location: str | os.PathLike[str]) -> list[Path]:
    """A folder's YAML files, or a single one."""
    if not (path := Path(location)).exists():
        raise UserError(f"{location} does not exist. Give the folder that holds the configs.")
    return [path] if path.is_file() else sorted([*path.glob("*.yaml"), *path.glob("*.yml")])


def with_overrides(config: Config, overrides: Overrides) -> Config:
    frames = {path: frame.rows for path, frame in config.data.frames.items()}
    return with_frames_as(config, frames, overrides)


def with_frames_as(config: Config, inputs: Mapping[str, Any], overrides: Overrides = ()) -> Config:
    """With the file or the data frame that `inputs` has for each `frame://` path."""
    raw = config.model_dump(exclude_unset=True)
    _replace_inputs(raw, lambda path, _place: inputs.get(path, path))
    return _finish(raw, overrides, config.name)


def with_models(config: Config, names: list[str]) -> Config:
    if set(names) == set(config.models):
        return config
    return config.model_copy(
        update={"models": {n: m for n, m in config.models.items() if n in names}}
    )


def frozen_text(config: Config) -> str:
    """The config as a run keeps it: loadable, with absolute paths."""
    return format_yaml(config.model_dump(exclude_unset=True))


def apply_overrides(raw: dict[str, Any], overrides: Overrides) -> None:
    for key, value in _pairs(overrides):
        *parents, last = key.split(".")
        section: Any = raw
        for depth, part in enumerate(parents):
            if isinstance(section, list) and part.isdigit() and int(part) < len(section):
                section = section[int(part)]
                continue
            if isinstance(section, dict):
                child = section.get(part)
                if part in ("label", "time") and isinstance(child, str):
                    child = {"column": child}
                # A copy, since YAML anchors let two keys share one mapping.
                section[part] = section = {} if child is None else copy.copy(child)
            if not isinstance(section, dict | list):
                raise UserError(f"--set {key}: {'.'.join(parents[: depth + 1])} has no keys.")
        if not isinstance(section, dict):
            raise UserError(f"--set {key}: {'.'.join(parents)} is a list. Set it as a whole.")
        section[last] = plain(value, "--set", (*parents, last))


def validate(model: type[_Model], raw: object, origin: str) -> _Model:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        problems = [_explain(problem) for problem in error.errors()[:8]]
        raise UserError("\n".join(f"{origin}: {problem}" for problem in problems)) from None


def _finish(raw: dict[str, Any], overrides: Overrides, origin: str) -> Config:
    earlier = set(_mapping(raw.get("models")))
    apply_overrides(raw, overrides)
    frames: dict[str, Frame] = {}

    def set_aside(given: Any, place: str) -> Any:
        if not is_frame(given):
            return given
        frames[path := f"frame://{place}"] = Frame(given)
        return path

    _replace_inputs(raw, set_aside)
    config = validate(Config, _anchored(raw, None), origin)
    config.data.frames.update(frames)
    if earlier and earlier < set(config.models):  # it may be a mistyped name
        added = listed(name for name in config.models if name not in earlier)
        warn(f"--set adds the model {added}, beside {listed(sorted(earlier))}.")
    return config


def _replace_inputs(raw: dict[str, Any], replace: Callable[[Any, str], Any]) -> None:
    """Calls `replace` with each path of a split or a join, and a place such as `train/0`."""
    data = _mapping(raw.get("data"))
    holders = [(data, split, split) for split in SPLITS]
    holders += [
        (_mapping(join), "path", f"joins.{at}")
        for at, join in enumerate(as_list(data.get("joins")))
    ]
    for section, key, name in holders:
        if isinstance(given := section.get(key), list):
            section[key] = [replace(own, f"{name}/{at}") for at, own in enumerate(given)]
        elif given is not None:
            section[key] = replace(given, f"{name}/0")


def _pairs(overrides: Any) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        if all(isinstance(key, str) for key in overrides):
            return list(overrides.items())
    elif isinstance(overrides, Iterable) and not (
        isinstance(overrides, str) or is_frame(overrides)
    ):
        texts = list(overrides)
        if all(isinstance(text, str) for text in texts):
            return list(map(_split, texts))
    if overrides is None or (isinstance(overrides, str) and not overrides):
        return []
    raise UserError(
        f"overrides is {quoted(reprlib.repr(overrides))}. Give a dict such as "
        '{"etl.min_count": 5}, or a list such as ["etl.min_count=5"].'
    )


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return parse_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        if isinstance(error, LimitError):
            raise UserError(f"{origin}{line}: {error.problem}") from None
        raise UserError(
            f"{origin}{line}: {error.problem}. Fix the YAML: indent with spaces, and put text "
            "with special characters in quotes."
        ) from None
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not YAML text. Save it as UTF-8. ({error})") from None
    except ValueError as error:  # such as a number of thousands of digits
        raise UserError(f"{origin}: a value cannot be read ({error}). Put it in quotes.") from None


def _split(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not key or not equals:
        raise UserError(f"--set {override}: write KEY=VALUE, such as etl.min_count=5.")
    # Separators, globs and time formats, which YAML would mangle.
    if re.fullmatch(r"[\t ,;|:?#-]+|[*%].*", text):
        return key, text
    return key, _parse(text, f"--set {key}")


def _anchored(raw: dict[str, Any], base: Path | None) -> dict[str, Any]:
    """Make each path absolute. What is malformed is left for the validation to name."""

    def anchor(section: Any, key: str) -> None:
        def whole(path: Any) -> Any:
            return storage.absolute(path, base) if path and isinstance(path, str) else path

        if isinstance(section, dict) and key in section:
            value = section[key]
            section[key] = list(map(whole, value)) if isinstance(value, list) else whole(value)

    data, etl, tracking = (_mapping(raw.get(key)) for key in ("data", "etl", "tracking"))
    for key in (*SPLITS, "model_size"):
        anchor(data, key)
    for join in as_list(data.get("joins")):
        anchor(join, "path")
    for options in (etl, *_mapping(etl.get("columns")).values()):
        anchor(options, "vocabulary_from")
    anchor(etl, "nvtabular_python")
    anchor(raw.get("promotion"), "repository")
    anchor(raw.get("daily"), "marker")
    anchor(raw.get("airflow"), "runs")
    for pool in map(_mapping, _mapping(raw.get("pools")).values()):
        anchor(pool, "python")
        anchor(pool.get("kubernetes"), "template")
    for model in map(_mapping, _mapping(raw.get("models")).values()):
        for key in ("offload_folder", "python", "saved_model"):
            anchor(model, key)
        if re.fullmatch(r".+\.py:\w+", str(model.get("architecture"))):
            anchor(model, "architecture")
    for key in ("uri", "registry_uri"):
        if str(tracking.get(key)).startswith("sqlite:///"):
            database = tracking[key].removeprefix("sqlite:///")
            tracking[key] = "sqlite:///" + storage.absolute(database, base)
    return raw


def _mapping(section: Any) -> dict[str, Any]:
    return section if isinstance(section, dict) else {}


def _explain(problem: ErrorDetails) -> str:
    path = ".".join(str(part) for part in problem["loc"] if not str(part).startswith(("<", "[")))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return f"{path} is required."
    if message.startswith("unknown key ") and path:
        return message.replace("unknown key ", f"unknown key {path}.", 1)
    if problem["type"] == "value_error":
        return f"{path}: {message}" if path else message
    wanted = re.sub(r"dictionary( or instance of \w+)?", "mapping of keys", message)
    value, wanted = problem["input"], wanted.replace("Input", "It")
    wanted = wanted.replace("a valid boolean", "true or false")
    if isinstance(value, str) and problem["type"] in ("int_type", "float_type", "bool_type"):
        wanted += ", without quotes"
    return f"{path} is {'empty' if value is None else quoted(value)}. {wanted}."
