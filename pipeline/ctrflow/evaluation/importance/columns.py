"""The raw columns and past features, each with the encoded features that change with it."""

from collections.abc import Iterator
from dataclasses import dataclass

from ctrflow.transform.kinds.counter import counter_name, measure_names
from ctrflow.transform.spec import TransformSpec


@dataclass(frozen=True)
class Columns:
    features: dict[str, list[str]]  # by column or past feature
    users: dict[str, set[str]]  # the others that cannot be computed, or crossed, without it
    crosses: dict[str, list[str]]

    @classmethod
    def of(cls, spec: TransformSpec) -> "Columns":
        """A joined column and a past feature stand for themselves, and not for their keys."""
        features: dict[str, list[str]] = {}
        for name in (own.name for own in spec.features if own.name not in spec.past_features):
            for column in _sources(spec, name):
                features.setdefault(column, []).append(name)
        if spec.past:
            features |= {counter_name(key): measure_names(key) for key in spec.past.counters}
            features |= {name: [name] for name in spec.past.histories}
        users: dict[str, set[str]] = {}
        for user, needed in _needs(spec):
            for column in _sources(spec, *needed):
                users.setdefault(column, set()).add(user)
        # A column that is only a key reaches the model through all that is looked up by it.
        keys = [name for name in (*spec.inputs, *spec.joined) if name not in features]
        for key in reversed(keys):  # a later join's key may come from an earlier one
            if found := [own for user in sorted(users.get(key, ())) for own in features[user]]:
                features[key] = list(dict.fromkeys(found))
        for parts in spec.crosses.values():
            for column in (columns := _sources(spec, *parts)):
                users.setdefault(column, set()).update(columns)
        return cls(features, users, spec.crosses)


def _sources(spec: TransformSpec, *names: str) -> list[str]:
    found: list[str] = []
    for name in names:
        parts = [spec.bins[name].column] if name in spec.bins else spec.crosses.get(name, [])
        parts = [spec.time.column] if spec.time and name in spec.time.features else parts
        found += _sources(spec, *parts) if parts else [name]
    return list(dict.fromkeys(found))


def _needs(spec: TransformSpec) -> Iterator[tuple[str, list[str]]]:
    yield from ((name, join.keys) for join in spec.joins for name in join.columns)
    yield from ((name, [own.of]) for name, own in spec.sequences.items())
    if spec.past:
        yield from ((counter_name(key), key) for key in spec.past.counters)
        for name, own in spec.past.histories.items():
            yield name, [own.of, *own.by, *filter(None, [own.where])]
