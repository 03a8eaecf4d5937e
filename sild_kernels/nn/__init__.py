"""Layers on the fused ops. Those with a PyG namesake have its parameters, and load its weights."""

from .snapshot import SnapshotGATConv, SnapshotGCNConv
from .spectral import SpectralFilter
from .stamp import StampConv

__all__ = ["SnapshotGATConv", "SnapshotGCNConv", "SpectralFilter", "StampConv"]
