"""Fused CPU and GPU kernels for graphs that change over time, as PyTorch autograd ops.

Axes have the same letters everywhere: T snapshots, K = T // 2 + 1 frequencies, N nodes, E edges,
F or D features, H heads of C channels, P predictions and S sampled variant patterns.
"""

from . import nn, reference
from ._backend import build_info
from .attention import snapshot_attention
from .graph import SnapshotGraph, StampGraph
from .invariance import invariance_loss
from .pairs import edge_dot
from .sharded import ShardedStampGraph, all_to_all, stamp_aggregate_panels
from .snapshot import snapshot_graph, snapshot_spmm
from .spectral import spectral_filter, spectral_mask, spectral_split
from .stamp import stamp_aggregate, stamp_graph, stamp_weights

__all__ = [
    "ShardedStampGraph",
    "SnapshotGraph",
    "StampGraph",
    "all_to_all",
    "build_info",
    "edge_dot",
    "invariance_loss",
    "nn",
    "reference",
    "snapshot_attention",
    "snapshot_graph",
    "snapshot_spmm",
    "spectral_filter",
    "spectral_mask",
    "spectral_split",
    "stamp_aggregate",
    "stamp_aggregate_panels",
    "stamp_graph",
    "stamp_weights",
]
