"""SILD on the fused ops: models, data, training and the command line.

Names load on first use, so that commands which need no torch start at once.
"""

# ruff: noqa: F401

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .datasets.catalogue import load
    from .files.load import from_files
    from .graphs.dynamic import DynamicGraph, LinkData, NodeData
    from .models.registry import register_backbone, register_objective
    from .predict import Predictor
    from .settings import Settings
    from .training.loop import Epoch
    from .training.train import train

_HOMES = {
    "datasets.catalogue": ["load"],
    "files.load": ["from_files"],
    "graphs.dynamic": ["DynamicGraph", "LinkData", "NodeData"],
    "models.registry": ["register_backbone", "register_objective"],
    "predict": ["Predictor"],
    "settings": ["Settings"],
    "training.loop": ["Epoch"],
    "training.train": ["train"],
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{module}", __name__), name)
    raise AttributeError(f"module 'sild' has no attribute {name!r}")
