"""Mistakes in a user's `Network` that would otherwise train silently, or fail far from their cause.

Each text completes "The architecture NAME".
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ctrflow.deferred import torch
from ctrflow.errors import listed, quoted
from ctrflow.models.items import Items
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
    ids, rows = torch.ones(_ROWS, dtype=torch.int64), torch.arange(_ROWS)
    sequences = {
        name: Items.of(torch.zeros(_ROWS, own.width), ids, rows, rows[:1], ids)
        for name, own in signature.sequences.items()
    }
    features = Features(signature, *inputs, sequences)
    with torch.no_grad():
        output = network(features)
        network.after_step()
    if len(signature.tasks) > 1 and not isinstance(output, dict):
        names = listed(task.name for task in signature.tasks)
        yield f"returns one output, and the data has the tasks {names}. Return a dict with each."
    for task in signature.tasks:
        if isinstance(output, dict) and task.name not in output:
            yield (
                f"returns outputs for {list(output)}, and none for the task {task.name}. A task "
                "has its label's name, or its own in data.tasks."
            )
        if found := _misshapen(output[task.name] if isinstance(output, dict) else output):
            yield f"returns {found} for {_ROWS} rows. Have its forward return one logit a row."
    if network.has_penalty:
        counts, others = torch.ones(_ROWS, len(signature.widths)), signature.tasks[1:]
        stats = TrainingStats(counts, _ROWS, 1.0, {task.name: 1.0 for task in others})
        penalty = network.penalty(features, stats)
        if (found := _misshapen(penalty)) and found != "[]":
            yield f"has a penalty of {found} for {_ROWS} rows. Return one number a row."
    for key in network.rate_factors().keys() - set(network.parameters()):
        yield f"has a rate factor for {quoted(key)}. Key it by a parameter, like self.w."
    if network.has_penalty and not _equals_its_kernel(network):
        yield (
            "has a fused_objective whose gradients are not those of its members and penalty. "
            "If you changed their maths, have it return None."
        )


def _equals_its_kernel(network: Network) -> bool:
    """An edited copy of the default would otherwise train as the original does."""
    if not (kernel := network.fused_objective(_ROWS, 1)):
        return True
    signature, parameters = network.signature, list(network.parameters())
    with torch.no_grad():
        for own in parameters:
            own.normal_(0, 0.1)
    vectors = (0.1 * torch.randn(_ROWS, sum(signature.widths))).requires_grad_()
    features = Features(signature, torch.randn(_ROWS, len(signature.dense)), vectors)
    stats = TrainingStats(torch.full((_ROWS, len(signature.widths)), 100.0), 1000, 1.0)
    task, targets = signature.tasks[0], torch.ones(_ROWS)
    with torch.enable_grad():
        members = map(network.by_task, network.members(features) or [network(features)])
        losses = (task.loss(own[task.name], targets) for own in members)
        loss = sum(losses, network.penalty(features, stats)).mean()
        slopes = torch.autograd.grad(loss, [*parameters, vectors], materialize_grads=True)
        flat = torch.nn.utils.parameters_to_vector(parameters)
        dense, looked_up = features.dense.numpy(), vectors.detach().numpy()
        _, *found = kernel.run(
            flat.detach().numpy(), dense, looked_up, targets.numpy(), None, stats
        )
    ours = torch.cat([own.flatten() for own in slopes])
    theirs = torch.cat([torch.from_numpy(own).flatten() for own in found])
    return torch.allclose(ours, theirs, rtol=1e-3, atol=1e-4 * float(ours.abs().max()))


def _misshapen(values: object) -> str | None:
    found = list(values.shape) if isinstance(values, torch.Tensor) else type(values).__name__
    return None if found in ([_ROWS], [_ROWS, 1]) else str(found)
