"""Layers on the fused ops. Those with a PyG namesake have its parameters, and load its weights."""

from typing import TYPE_CHECKING, Any

from .snapshot import SnapshotChebConv, SnapshotGATConv, SnapshotGCNConv
from .spectral import SpectralFilter

if TYPE_CHECKING:
    from .stamp import StampConv

__all__ = ["SnapshotChebConv", "SnapshotGATConv", "SnapshotGCNConv", "SpectralFilter", "StampConv"]


def __getattr__(name: str) -> Any:
    """`StampConv` imports PyG where that is installed, which takes seconds, so it waits for use."""
    if name != "StampConv":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .stamp import StampConv

    return StampConv
