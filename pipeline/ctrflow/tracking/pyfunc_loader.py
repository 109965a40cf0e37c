"""A registered model's MLflow loader.

The model carries a copy, with the modules that it imports by relative name, so it needs no ctrflow
where it is served.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from mlflow import MlflowException, pyfunc
from mlflow.pyfunc import scoring_server
from mlflow.types.schema import AnyType, ColSpec, Schema

from ..serving.frame_scoring import FrameScorer, frame_of_csv

_wrapped: set[str] = set()
_loaded_inputs: list[set[str]] = []


def _load_pyfunc(folder: str) -> FrameScorer:
    # Held to the signature's types, MLflow refuses whole-numbered prices and integer ids, and its
    # server reads the id 7.0 as "7.0", and NA as missing. It has no setting against that, so the
    # functions that cast are wrapped, for this loader's models. The scorer checks each value.
    _wrap(pyfunc, "_validate_prediction_input", _validate)
    _wrap(scoring_server, "_parse_json_data", _parse_json)
    _wrap(scoring_server, "parse_csv_input", _parse_csv)
    scorer = FrameScorer(Path(folder) / "model_repository")
    _loaded_inputs.extend([{*scorer.inputs}, {*scorer.inputs, *scorer.optional_inputs}])
    return scorer


def _wrap(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> None:
    if name not in _wrapped and (original := getattr(module, name, None)):
        setattr(module, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
        _wrapped.add(name)


def _validate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    match args:
        case (data, params, Schema() as inputs, params_schema, loader) if loader == __name__:
            args = data, params, _untyped(inputs), params_schema, loader
    return original(*args, **kwargs)


def _parse_json(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    match args:
        case (body, model, Schema() as inputs) if _loader_of(model) == __name__:
            args = body, model, _untyped(inputs)
    return original(*args, **kwargs)


def _parse_csv(original: Callable[..., Any], csv_input: Any, schema: Schema | None = None) -> Any:
    """MLflow does not pass the model here, so it is known by its columns."""
    if not (schema and set(schema.input_names()) in _loaded_inputs):
        return original(csv_input, schema)
    try:
        return frame_of_csv(csv_input)
    except (csv.Error, ValueError) as error:
        raise MlflowException.invalid_parameter_value(f"The CSV cannot be read: {error}") from None


def _loader_of(model: object) -> str | None:
    flavor: dict[str, str] = getattr(model, "flavors", {}).get(pyfunc.FLAVOR_NAME, {})
    return flavor.get(pyfunc.MAIN)


def _untyped(inputs: Schema) -> Schema:
    return Schema([ColSpec(AnyType(), own.name, own.required) for own in inputs.inputs])
