"""The reference of built-in architectures, from their classes."""

import sys
from collections.abc import Iterator
from inspect import cleandoc

from ctrflow.config.model import ARCHITECTURE_KEYS
from ctrflow.config.yaml_text import inline_yaml
from ctrflow.models import Around, Network, Range
from ctrflow.models.architectures import BUILT_IN
from ctrflow.models.search_space import USUAL_SPACE, Values
from ctrflow.models.settings import RATES

from .markdown import table_head, table_row

INTRODUCTION = """\
# Architectures

```yaml
models:
  crossed: {architecture: dcnv2, cross_rank: 64, optimizer: adam}
```

Each categorical column looks up a vector, and in most architectures a bottom MLP turns the dense
columns into one more. [A key](config.md#modelsname) that the architecture does not use is refused.
An architecture that reads sequences gets their entries in order, and any other their mean or sum.
All but `autofm` get the components of `data.vectors` as dense features.

Tables start uniform in ±1/√rows, those of `autofm` and `deepfm` within ±0.02, and those of
`logistic` at zero. An architecture that learns several tasks has an L2 penalty on its tables, and
gives each further task a wide weight in every table row, so that a rare task learns the ids early.

The rates, batch sizes and epochs below are defaults. A batch is a power of two near the given share
of the rows, up to 4,096. On more than 100,000 rows, `autofm` lowers its tables' rate with the
square root of the rows, down to a quarter, and its batch is the larger of 1,024 and 1/2,000 of the
rows. [A search](../how-to/search.md) tries these ranges:
"""


def tried(values: Values | Around) -> str:
    if isinstance(values, Around):
        return f"within a factor of {values.factor} of the automatic value"
    if isinstance(values, Range):
        return f"{values.low} to {values.high}"
    return f"`{inline_yaml(values)}`"


def facts(name: str, network: type[Network]) -> Iterator[tuple[str, str]]:
    usual = network.defaults
    yield "Keys", ", ".join(f"`{key}`" for key in sorted(ARCHITECTURE_KEYS[name]))
    abilities = {
        "learns several tasks": network.is_multi_task,
        "reads sequences": network.reads_items,
        "also trains in TensorFlow": network.is_in_tensorflow,
    }
    yield "Abilities", ", ".join(ability for ability, has in abilities.items() if has)
    yield "Layers' rate", ", ".join(f"`{key}` {usual.layer_rate(key)}" for key in RATES)
    yield "Tables' rate", ", ".join(f"`{k}` {v}" for k, v in (usual.table_rates or {}).items())
    yield "Batch", f"1/{usual.steps_per_epoch} of the rows, and at least {usual.least_batch}"
    yield "Epochs", f"as many as fit in {usual.rows_to_see:,} rows, from 1 to {usual.most_epochs}"
    yield "Decay", f"over the last {usual.decay_share:.0%} of the steps"
    own = {k: v for k, v in network.search_space.items() if USUAL_SPACE.get(k) != v}
    yield "Own search ranges", "; ".join(f"`{key}` {tried(values)}" for key, values in own.items())


def page() -> Iterator[str]:
    yield INTRODUCTION
    yield table_head("Key", "Default range")
    yield from (table_row(f"`{key}`", tried(values)) for key, values in USUAL_SPACE.items())
    for name, network in BUILT_IN.items():
        yield f"\n## `{name}`\n\n{sys.modules[network.__module__].__doc__}\n"
        if network.__doc__:
            yield cleandoc(network.__doc__) + "\n"
        yield from (f"- **{title}:** {text}" for title, text in facts(name, network) if text)
