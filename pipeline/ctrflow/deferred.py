"""The ML packages, each imported when it is first used.

An architecture's file, or a task's, holds both its settings and its maths. But configs load without
any of these packages, and each backend runs without the other's.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = ["Deferred", "functional", "nn", "np", "tf", "torch"]


class Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # tools that inspect a module's globals must import nothing
            raise AttributeError(name)
        value = getattr(importlib.import_module(self._module), name)
        setattr(self, name, value)
        return value


if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf
    import torch
    from torch import nn
    from torch.nn import functional
else:
    np, tf, torch = Deferred("numpy"), Deferred("tensorflow"), Deferred("torch")
    nn, functional = Deferred("torch.nn"), Deferred("torch.nn.functional")
