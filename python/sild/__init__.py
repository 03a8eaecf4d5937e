"""SILD on the fused ops: models, data, training and the command line.

Names load on first use, so that commands which need no torch start at once.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .datasets.catalogue import load
    from .files.load import from_files
    from .graphs.dynamic import DynamicGraph, LinkData, NodeData
    from .predict import Predictor
    from .settings import Settings
    from .training.loop import train

__all__ = [
    "DynamicGraph",
    "LinkData",
    "NodeData",
    "Predictor",
    "Settings",
    "from_files",
    "load",
    "train",
]
_HOMES = {
    "datasets.catalogue": ["load"],
    "graphs.dynamic": ["DynamicGraph", "LinkData", "NodeData"],
    "files.load": ["from_files"],
    "predict": ["Predictor"],
    "settings": ["Settings"],
    "training.loop": ["train"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module 'sild' has no attribute {name!r}")
