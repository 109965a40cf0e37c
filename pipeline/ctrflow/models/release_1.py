"""Release 1's layer keys.

Fingerprints are taken from dumps of the config and of `model.json`, in which order counts. So that
stored stages and checkpoints stay current, both always hold these keys, in this order, whether the
architecture uses them or not. A later key is left out of the config's dump while at its default.
"""

from typing import Any

from ctrflow.models.settings import BottomMlp, InputCounts

# With the value that `model.json` has for an architecture without the key.
KEYS: dict[str, Any] = {
    "bottom_mlp": [],
    "interaction": "concat",
    "top_mlp": [256, 128],
    "batch_norm": False,
    "batch_norm_inputs": False,
    "dropout": 0.0,
    "init": "glorot_normal",
    "cross_layers": 3,
    "cross_rank": None,
    "second_mlp": [128],
    "heads": 4,
}


def with_unused_keys(settings: dict[str, Any], counts: InputCounts) -> dict[str, Any]:
    without_layers = {"bottom_mlp": BottomMlp().resolved(counts).bottom_mlp}
    return KEYS | ({} if "top_mlp" in settings else without_layers) | settings
