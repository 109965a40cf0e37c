"""Architectures. The names here are what one is written with, built in or a user's own."""

from ctrflow.models.items import Items
from ctrflow.models.network import Features, Network, Signature, Start, TrainingStats
from ctrflow.models.search_space import Around, Range
from ctrflow.models.settings import (
    BottomMlp,
    InputCounts,
    Settings,
    Tables,
    TopMlp,
    TrainingDefaults,
)

__all__ = [
    "Around",
    "BottomMlp",
    "Features",
    "InputCounts",
    "Items",
    "Network",
    "Range",
    "Settings",
    "Signature",
    "Start",
    "Tables",
    "TopMlp",
    "TrainingDefaults",
    "TrainingStats",
]
