"""The `config.pbtxt` of each model in the repository."""

import re
from collections.abc import Collection
from dataclasses import astuple, dataclass, replace
from textwrap import indent
from typing import TYPE_CHECKING

from ctrflow import storage
from ctrflow.config.export import ExportConfig
from ctrflow.serving.signature import SCORE, TensorSpec, model_inputs, model_outputs, raw_inputs

if TYPE_CHECKING:
    from ctrflow.serving.repository import ExportInfo

CONFIG = "config.pbtxt"
# A polling Triton makes up a config for a folder without one, and loads what it finds there. It
# cannot parse this one, so it leaves the folder alone.
PLACEHOLDER_CONFIG = "still_being_copied: true\n"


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
    variant: str = ""  # ends the members' names

    @classmethod
    def of(cls, name: str, version: int, info: "ExportInfo", variant: str = "") -> "Ensemble":
        schema = info.model.features
        raw = raw_inputs(info.inputs, info.optional_inputs, schema.vectors)
        scores = model_outputs(schema, has_blend=bool(info.options.blend))
        return cls(name, version, info.options, raw, model_inputs(schema), scores, variant)

    @staticmethod
    def members(name: str, variant: str) -> list[str]:
        return [f"{name}_transform{variant}", f"{name}_model{variant}"]

    @property
    def signature(self) -> str:
        """Versions that share it can share their members' configs."""
        tensors = [
            [astuple(t)[: 3 + t.is_optional] for t in own] for own in (self.raw, self.encoded)
        ]
        tensors += [[astuple(t) for t in self.scores]] if self.scores != [SCORE] else []
        return storage.fingerprint(self.options.backend, self.options.max_batch_size, tensors)

    def configs(self, also_loaded: Collection[int] = ()) -> dict[str, str]:
        """The text of each config, by its model's name."""
        transform, model = self.members(self.name, self.variant)
        # Raw columns may have any name but a reserved one, so the tensors between steps take those.
        between = [replace(tensor, name=f"__{tensor.name}__") for tensor in self.encoded]
        taken = {tensor.name for tensor in self.raw}
        scores = [replace(t, name=f"__{t.name}__") if t.name in taken else t for t in self.scores]
        steps = [
            self._step(transform, _pairs(self.raw, self.raw), _pairs(between, between)),
            self._step(model, _pairs(self.encoded, between), _pairs(self.scores, scores)),
        ]
        member = ["dynamic_batching {}", _version_policy({self.version, *also_loaded})]
        # Without one, Triton copies the tables to every GPU, whose scores nothing has checked.
        member.append("instance_group { kind: KIND_CPU }")
        engine = f'backend: "{self.options.backend}"'
        return {
            transform: self._model(transform, 'backend: "python"', self.raw, between, member),
            model: self._model(model, engine, self.encoded, self.scores, member),
            self.name: self._model(
                self.name,
                'platform: "ensemble"',
                self.raw,
                scores,
                [_version_policy({self.version}), _block("ensemble_scheduling", steps)],
            ),
        }

    def _model(
        self,
        name: str,
        engine: str,
        inputs: list[TensorSpec],
        outputs: list[TensorSpec],
        more: list[str],
    ) -> str:
        lines = [f"name: {_string(name)}", engine, f"max_batch_size: {self.options.max_batch_size}"]
        lines += [
            f"{role} {{ name: {_string(t.name)} data_type: TYPE_{t.type} dims: [{t.width}] "
            f"{'optional: true ' * t.is_optional}}}"
            for role, tensors in (("input", inputs), ("output", outputs))
            for t in tensors
        ]
        return "\n".join(lines + more) + "\n"

    def _step(self, model: str, inputs: dict[str, str], outputs: dict[str, str]) -> str:
        # Pinned, since "the latest" could pair a new vocabulary with old weights.
        lines = [f"model_name: {_string(model)}", f"model_version: {self.version}"]
        lines += [
            f"{role}_map {{ key: {_string(own)} value: {_string(shared)} }}"
            for role, names in (("input", inputs), ("output", outputs))
            for own, shared in names.items()
        ]
        return _block("step", lines)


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
