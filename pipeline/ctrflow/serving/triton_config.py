"""The `config.pbtxt` of each model in the repository."""

import re
from collections.abc import Collection
from dataclasses import astuple, dataclass, replace
from textwrap import indent
from typing import TYPE_CHECKING

from ctrflow import storage
from ctrflow.config.export import ExportConfig
from ctrflow.serving.signature import SCORE, TensorSpec, model_inputs, model_outputs, raw_inputs
from ctrflow.transform.features import ANY_LENGTH

if TYPE_CHECKING:
    from ctrflow.serving.repository import ExportInfo

CONFIG = "config.pbtxt"
# A polling Triton makes up a config for a folder without one, and loads what it finds there. It
# cannot parse this one, so it leaves the folder alone.
PLACEHOLDER_CONFIG = "still_being_copied: true\n"
RANK_SUFFIX = "_rank"
_PYTHON = 'backend: "python"'
_MOST_INSTANCES, _MOST_THREADS = 8, 4  # each instance is a process, or a copy of the small tables
_TOP = TensorSpec("top", "INT32", 1, is_optional=True)
_RANKED = [TensorSpec("places", "INT32", ANY_LENGTH), TensorSpec("scores", "FP32", ANY_LENGTH)]


def served_version(config: str) -> int | None:
    """The version that all of an ensemble's steps are pinned to."""
    versions = set(re.findall(r"^ *model_version: (\d+)$", config, re.MULTILINE))
    return int(versions.pop()) if len(versions) == 1 else None


@dataclass(frozen=True)
class Ensemble:
    name: str
    version: int
    options: ExportConfig
    raw: list[TensorSpec]
    encoded: list[TensorSpec]
    scores: list[TensorSpec]
    context: list[str]
    cores: int | None
    variant: str = ""  # ends the members' names

    @classmethod
    def of(cls, name: str, version: int, info: "ExportInfo", variant: str = "") -> "Ensemble":
        schema, options = info.model.features, info.options
        raw = raw_inputs(info.inputs, info.optional_inputs, schema.vectors)
        encoded = model_inputs(schema, can_rank=bool(options.rank))
        scores = model_outputs(schema, has_blend=bool(options.blend))
        return cls(name, version, options, raw, encoded, scores, info.context, info.cores, variant)

    @staticmethod
    def members(name: str, variant: str, *, can_rank: bool) -> list[str]:
        return [f"{name}_{role}{variant}" for role in ("transform", "model", "top")[: 2 + can_rank]]

    @property
    def signature(self) -> str:
        """Versions that share it can share their members' configs."""
        tensors = [
            [astuple(t)[: 3 + t.is_optional] for t in own] for own in (self.raw, self.encoded)
        ]
        tensors += [[astuple(t)[:4] for t in self.scores]] if self.scores != [SCORE] else []
        tensors += [[tuple(self.context)]] if self.options.rank else []
        return storage.fingerprint(self.options.backend, self.options.max_batch_size, tensors)

    def configs(self, also_loaded: Collection[int] = ()) -> dict[str, str]:
        """The text of each config, by its model's name."""
        transform, model, top = self.members(self.name, self.variant, can_rank=True)
        # Raw columns may have any name but a reserved one, so the tensors between steps take those.
        between = [replace(tensor, name=f"__{tensor.name}__") for tensor in self.encoded]
        scores, rows = self._apart(self.scores), self.options.max_batch_size
        steps = [
            self._step(transform, _pairs(self.raw, self.raw), _pairs(between, between)),
            self._step(model, _pairs(self.encoded, between), _pairs(self.scores, scores)),
        ]
        member = [_version_policy({self.version, *also_loaded}), self._instance_group]
        batching, engine = ["dynamic_batching {}", *member], f'backend: "{self.options.backend}"'
        # A ranking request reaches the transform as one row, with its items side by side.
        taken = [self._listing(own) for own in self.raw] if self.options.rank else self.raw
        configs = {
            transform: _model(transform, _PYTHON, rows, taken, between, batching),
            model: _model(model, engine, rows, self.encoded, self.scores, batching + self._threads),
            self.name: self._ensemble(self.name, rows, self.raw, scores, steps),
        }
        return configs | (
            self._ranking(top, member, steps[0], between) if self.options.rank else {}
        )

    def _ranking(
        self, top: str, member: list[str], first_step: str, between: list[TensorSpec]
    ) -> dict[str, str]:
        raw = [self._listing(own) for own in self.raw]
        items = next(own for own in raw if own.name not in self.context and not own.is_optional)
        by = self.scores[-1] if self.options.blend else SCORE
        unranked = TensorSpec("__unranked__", "FP32", 1, is_by_row=True)
        of_top = [replace(unranked, name="unranked"), replace(items, name="items"), _TOP]
        limit, *ranked = self._apart([_TOP, *_RANKED])
        _, model = self.members(self.name, self.variant, can_rank=False)
        steps = [
            first_step,
            self._step(model, _pairs(self.encoded, between), _pairs([by], [unranked])),
            self._step(top, _pairs(of_top, [unranked, items, limit]), _pairs(_RANKED, ranked)),
        ]
        name = self.name + RANK_SUFFIX
        return {
            top: _model(top, _PYTHON, 0, of_top, _RANKED, member),
            name: self._ensemble(name, 0, [*raw, limit], ranked, steps),
        }

    def _listing(self, tensor: TensorSpec) -> TensorSpec:
        return tensor if tensor.name in self.context else replace(tensor, width=ANY_LENGTH)

    def _apart(self, tensors: list[TensorSpec]) -> list[TensorSpec]:
        """Renamed where a raw column has the name."""
        taken = {tensor.name for tensor in self.raw}
        return [replace(t, name=f"__{t.name}__") if t.name in taken else t for t in tensors]

    @property
    def _instances(self) -> int:
        """Of each member. The transform and the model then have a core each."""
        return min(max((self.cores or 1) // 2, 1), _MOST_INSTANCES)

    @property
    def _instance_group(self) -> str:
        """Without a kind, Triton copies the tables to every GPU, whose scores are unchecked."""
        count = f" count: {self._instances}" if self.cores else ""
        return f"instance_group {{ kind: KIND_CPU{count} }}"

    @property
    def _threads(self) -> list[str]:
        count = min(max((self.cores or 0) // self._instances // 2, 1), _MOST_THREADS)
        entry = f'key: "intra_op_thread_count" value {{ string_value: "{count}" }}'
        return [f"parameters {{ {entry} }}"] if self.cores else []

    def _ensemble(
        self,
        name: str,
        rows: int,
        inputs: list[TensorSpec],
        outputs: list[TensorSpec],
        steps: list[str],
    ) -> str:
        more = [_version_policy({self.version}), _block("ensemble_scheduling", steps)]
        return _model(name, 'platform: "ensemble"', rows, inputs, outputs, more)

    def _step(self, model: str, inputs: dict[str, str], outputs: dict[str, str]) -> str:
        # Pinned, since "the latest" could pair a new vocabulary with old weights.
        lines = [f"model_name: {_string(model)}", f"model_version: {self.version}"]
        lines += [
            f"{role}_map {{ key: {_string(own)} value: {_string(shared)} }}"
            for role, names in (("input", inputs), ("output", outputs))
            for own, shared in names.items()
        ]
        return _block("step", lines)


def _model(
    name: str,
    engine: str,
    most_rows: int,
    inputs: list[TensorSpec],
    outputs: list[TensorSpec],
    more: list[str],
) -> str:
    """With `most_rows` of 0, Triton adds no dimension for the rows."""
    lines = [f"name: {_string(name)}", engine, f"max_batch_size: {most_rows}"]
    lines += [
        f"{role} {{ name: {_string(t.name)} data_type: TYPE_{t.type} "
        f"dims: [{'-1, ' * t.is_by_row}{t.width}] {'optional: true ' * t.is_optional}}}"
        for role, tensors in (("input", inputs), ("output", outputs))
        for t in tensors
    ]
    return "\n".join(lines + more) + "\n"


def _version_policy(versions: set[int]) -> str:
    return f"version_policy {{ specific {{ versions: {sorted(versions)} }} }}"


def _pairs(own: list[TensorSpec], shared: list[TensorSpec]) -> dict[str, str]:
    return {ours.name: theirs.name for ours, theirs in zip(own, shared, strict=True)}


def _block(name: str, lines: list[str]) -> str:
    return name + " {\n" + indent("\n".join(lines), "  ") + "\n}"


def _string(text: str) -> str:
    """A literal in protobuf's text format, whatever the user's column is called."""
    escaped = (
        chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:03o}"
        for byte in text.encode()
    )
    return f'"{"".join(escaped)}"'
