"""Whether a model's settings go together, and with the features."""

from collections.abc import Iterator

from pydantic import ValidationError

from ctrflow.config import backend_checks
from ctrflow.config.data import DataConfig
from ctrflow.config.model import ARCHITECTURE_KEYS, PLUGIN_KEYS, ModelConfig
from ctrflow.errors import listed, nearest
from ctrflow.models.architectures import BUILT_IN, DEFAULT, IMPLIED
from ctrflow.models.settings import InputCounts, Settings, Tables

# TorchRec's kernels work on this many columns at a time.
COLUMN_BLOCK = 4


def problems(key: str, model: ModelConfig, tables: list[str], counts: InputCounts) -> Iterator[str]:
    """`key` is the model's place in the config."""
    yield from backend_checks.problems(key, model)
    shaping = PLUGIN_KEYS.union(*ARCHITECTURE_KEYS.values())
    yield from _foreign_keys(key, model, shaping - model.architecture_keys)
    named = {"embedding_dims": [*model.embedding_dims], "sharding.tables": [*model.sharding.tables]}
    for setting, entries in named.items():
        for name in (name for name in entries if name not in tables):
            hint = nearest(name, tables) or f" The tables are {listed(tables)}."
            yield f"{key}.{setting} names {name}, which is not a table.{hint}"
    if not model.is_plugin:
        yield from _shape_problems(key, key, model, counts)
    if model.decay_start is not None and model.decay_start < (model.warmup_steps or 0):
        yield f"{key}.decay_start is before the end of {key}.warmup_steps. Change one."
    if model.decay_start is not None and model.decay_steps == 0:
        yield f"{key}.decay_start has no effect beside {key}.decay_steps: 0. Remove one."
    if model.offload_folder and "://" in model.offload_folder:
        yield f"{key}.offload_folder must be on a local disk, since its file is memory-mapped."
    if model.cuda_graphs and model.device == "cpu":
        yield f"{key}.cuda_graphs needs a GPU, and {key}.device is cpu. Remove one."
    if model.cuda_graphs and model.offload != "none":
        yield f"{key}.cuda_graphs cannot capture the host's work for {key}.offload. Remove one."
    if model.workers > 1 and model.backend == "torch":
        yield from sharding_problems(key, model, tables)


def data_problems(key: str, model: ModelConfig, data: DataConfig) -> Iterator[str]:
    """What the data declares, and the model cannot carry."""
    for name in (name for name in ("tasks", "position") if getattr(data, name)):
        if model.backend == "tensorflow" or model.saved_model:
            other = "saved_model" if model.saved_model else "backend: tensorflow"
            yield f"data.{name} is not in TensorFlow, so not for {key}.{other}. Remove one."
    if data.position and model.target_statistics:
        yield (
            f"{key}.target_statistics would count clicks without regard to data.position. "
            "Remove one."
        )
    if model.cuda_graphs and (lists := [*data.separators, *data.histories]):
        yield (
            f"{key}.cuda_graphs needs batches of one shape, which the lists in {listed(lists)} do "
            "not give. Remove it."
        )
    if not (own := BUILT_IN.get(model.architecture)):
        return
    if data.tasks and not own.is_multi_task:
        able = [name for name, other in BUILT_IN.items() if other.is_multi_task]
        why = implied_architecture(key, model) or ""
        yield (
            f"{own.name} predicts one outcome, and data.tasks has more. Set {key}.architecture to "
            f"one of {listed(able)}. {why}"
        ).strip()
    if own.needs_sequences and not (data.sequences or data.histories):
        yield (
            f"{key}.architecture: {own.name} reads sequences, and the data has none. Add "
            "data.sequences or data.past.histories."
        )


def plugin_problems(key: str, model: ModelConfig, counts: InputCounts) -> Iterator[str]:
    """What `problems` leaves out, since it takes importing the user's class."""
    yield from _foreign_keys(key, model, Tables().keys - model.network_class.tables.keys)
    if model.options and model.network_class.settings_class is Settings:
        yield f"{key}.options has no effect: the class has no settings_class. Give it one."
    try:
        yield from _shape_problems(key, f"{key}.options", model, counts)
    except ValidationError as invalid:
        for error in invalid.errors():
            place = ".".join([key, "options", *map(str, error["loc"])])
            text = error["msg"].removeprefix("Value error, ")
            yield f"{place}: {text}{'' if text.endswith(('.', '?')) else '.'}"


def sharding_problems(key: str, model: ModelConfig, tables: list[str]) -> Iterator[str]:
    if model.offload != "none":
        yield (
            f"{key}.offload is for one worker. Remove it to shard the tables over the workers, or "
            "train with one."
        )
    if model.cuda_graphs:
        yield f"{key}.cuda_graphs is for one worker. Remove it, or train with one."
    if tables and model.optimizer_of_tables == "adam":
        yield (
            f"{key}: sharded tables cannot use Adam, which TorchRec's CPU kernels lack. Set "
            f"{key}.table_optimizer: adagrad (the layers keep theirs), or train with one worker."
        )


def warnings(key: str, model: ModelConfig, *, has_dense: bool, has_bags: bool) -> Iterator[str]:
    changed, without_dense = model.changed_keys(), not has_dense and "there is no dense column"
    reasons = {
        "bottom_mlp": getattr(model, "bottom_mlp", None) and without_dense,
        "batch_norm_inputs": without_dense,
        "pooling": not has_bags and "there is no multi-valued column",
        "max_embedding_dim": model.embedding_dim != "auto" and "embedding_dim is not auto",
        "offload_folder": model.offload != "disk" and "offload is not disk",
    }
    for name, reason in reasons.items():
        if reason and name in changed:
            yield f"{key}.{name} has no effect: {reason}."


def implied_architecture(key: str, model: ModelConfig) -> str | None:
    """A sentence for an entry that gets another architecture than the default, unasked."""
    if not (keys := model.keys_implying_architecture):
        return None
    text = f"{key} is a {IMPLIED.name} and not the default model, since it sets {listed(keys)}."
    suits_default = ARCHITECTURE_KEYS[DEFAULT.name].issuperset(keys)
    return f"{text} For the default, add architecture: {DEFAULT.name}." if suits_default else text


def _foreign_keys(key: str, model: ModelConfig, foreign: set[str]) -> Iterator[str]:
    for name in sorted(model.changed_keys() & foreign):
        owners = [own for own, keys in ARCHITECTURE_KEYS.items() if name in keys]
        remedy = (
            f"Remove it, or set architecture: {owners[0]}." if len(owners) == 1 else "Remove it."
        )
        if model.is_plugin and name not in Tables().keys:
            remedy = f"If the class takes it, move it to {key}.options."
        yield f"{key}.{name} is not a setting of the architecture {model.architecture}. {remedy}"


def _shape_problems(key: str, own: str, model: ModelConfig, counts: InputCounts) -> Iterator[str]:
    """`own` is the place of the architecture's settings."""
    found = model.settings.problems(own, counts)
    yield from [found] if isinstance(found, str) else found or ()  # a plug-in's may return either
    if model.network_class.tables.one_width and not counts.has_one_width:
        yield f"{key}.embedding_dim must be a number for {model.architecture}. Change it."
