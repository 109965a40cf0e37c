"""Mistakes in a user's `Network` that would otherwise train silently, or fail far from their cause.

Each text completes "The architecture NAME".
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ctrflow.deferred import torch
from ctrflow.errors import listed, quoted
from ctrflow.models.network import Features, Network, TrainingStats
from ctrflow.models.settings import RATES, Settings, Tables, TrainingDefaults

_ROWS = 3


def of_class(kind: type[Network]) -> Iterator[str]:
    if not (isinstance(kind.settings_class, type) and issubclass(kind.settings_class, Settings)):
        yield "has a settings_class that does not derive from ctrflow.models.Settings. Derive it."
    for name, due in {"tables": Tables, "defaults": TrainingDefaults}.items():
        if not isinstance(getattr(kind, name), due):
            yield f"must set {name} to a ctrflow.models.{due.__name__}."
    for name in ("layer_rates", "table_rates"):
        rates = getattr(kind.defaults, name) or {}
        if not isinstance(rates, Mapping) or rates.keys() - RATES.keys():
            yield f"has the {name} {quoted(rates)}. Give a dict with keys among {listed(RATES)}."
    if hasattr(kind, "initialize"):
        yield "has a method initialize, which is never called. The hook is spelt initialise."


def of_network(network: Network) -> Iterator[str]:
    """Runs it on a few rows, which may change its weights."""
    signature = network.signature
    inputs = torch.zeros(_ROWS, len(signature.dense)), torch.zeros(_ROWS, sum(signature.widths))
    features = Features(signature, *inputs)
    with torch.no_grad():
        output = network(features)
        network.after_step()
    for task in signature.tasks:
        if isinstance(output, dict) and task.name not in output:
            yield (
                f"returns outputs for {list(output)}, and none for the task {task.name}. A task "
                "has its label's name."
            )
        if found := _misshapen(output[task.name] if isinstance(output, dict) else output):
            yield f"returns {found} for {_ROWS} rows. Have its forward return one logit a row."
    if network.has_penalty:
        penalty = network.penalty(
            features, TrainingStats(torch.ones(_ROWS, len(signature.widths)), _ROWS, 1.0)
        )
        if (found := _misshapen(penalty)) and found != "[]":
            yield f"has a penalty of {found} for {_ROWS} rows. Return one number a row."
    for key in network.rate_factors().keys() - set(network.parameters()):
        yield f"has a rate factor for {quoted(key)}. Key it by a parameter, like self.w."


def _misshapen(values: object) -> str | None:
    found = list(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__
    return None if found in ([_ROWS], [_ROWS, 1]) else str(found)
