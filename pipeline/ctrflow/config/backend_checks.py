"""Settings that only one backend, or one of TensorFlow's ways to run, can honour."""

import re
from collections.abc import Iterator

from ctrflow.config.model import ModelConfig
from ctrflow.errors import listed, quoted
from ctrflow.models.architectures import BUILT_IN

TPU_FORMS = (
    "local (on a TPU VM), a Cloud TPU's name, grpc://HOST:PORT, or simulated (two CPU devices)"
)
# The engines that each key suits. Any other key suits all.
_ENGINES = {
    "offload": ["torch"],
    "cuda_graphs": ["torch"],
    "workers": ["torch", "horovod", "parameter_server"],
    "sharding": ["torch", "horovod"],
    "distribution": ["single", "horovod", "tpu", "parameter_server"],
    "python": ["single", "horovod", "tpu", "parameter_server"],
    "xla": ["single", "horovod", "tpu"],
    "servers": ["parameter_server"],
    "tpu": ["tpu"],
    "device": ["torch", "single", "horovod", "parameter_server"],
}


def problems(key: str, model: ModelConfig) -> Iterator[str]:
    for name in sorted(model.changed_keys() & _ENGINES.keys()):
        if model.engine not in _ENGINES[name]:
            suited = [engine for engine in _ENGINES[name] if engine != "torch"]
            remedy = f"distribution: {' or '.join(suited)}" if suited else "backend: torch"
            remedy = "backend: tensorflow" if model.engine == "torch" else remedy
            chosen = _shown(model.engine)
            yield f"{key}.{name} is not a setting of {chosen}. Remove it, or set {remedy}."
    if model.engine == "torch" and "input" in model.sharding.changed_keys():
        yield f"{key}.sharding.input is a setting of distribution: horovod. Remove it."
    ported = [name for name, own in BUILT_IN.items() if own.is_in_tensorflow]
    if model.architecture not in ported and model.backend == "tensorflow":
        yield (
            f"{key}.architecture: {model.architecture} is not in the TensorFlow backend, which has "
            f"{listed(ported)} alone. Set {key}.backend: torch."
        )
    if model.architecture not in ported and model.saved_model:
        yield (
            f"{key}.saved_model is for {listed(ported)} alone, and not {model.architecture}. "
            "Remove it."
        )
    if model.target_statistics and (model.backend == "tensorflow" or model.saved_model):
        other = "saved_model" if model.saved_model else "backend: tensorflow"
        yield f"{key}.target_statistics is not in TensorFlow, so not for {key}.{other}. Remove one."
    if model.tpu and not is_tpu_address(model.tpu):
        yield f"{key}.tpu is {quoted(model.tpu)}. Give {TPU_FORMS}."
    if model.engine == "horovod":
        sharding = model.sharding
        unsuited = sharding.changed_keys() & {"replicate_below", "row_slice_above"}
        kinds = {"replicated", "row_wise"}.intersection(sharding.tables.values())
        for name in sorted(unsuited | {f"tables: {kind}" for kind in kinds}):
            yield (
                f"{key}.sharding.{name} is not for Horovod, whose ranks own whole tables or column "
                "slices. Use column_slice_above, parameter servers or backend: torch."
            )


def is_tpu_address(text: str) -> bool:
    match = re.fullmatch(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?|grpc://[\w.-]+:(\d{1,5})", text)
    return match is not None and int(match[2] or 0) < 1 << 16


def _shown(engine: str) -> str:
    return "backend: torch" if engine == "torch" else f"distribution: {engine}"
