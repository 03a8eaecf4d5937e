"""Fused CPU and GPU kernels for graphs that change over time, as PyTorch autograd ops.

Axes have the same letters everywhere: T snapshots, K = T // 2 + 1 frequencies, N nodes, E edges,
F or D features, H heads of C channels, P predictions, S sampled variant patterns and R rows of
an active graph.
"""

from . import nn, reference
from ._backend import build_info
from .active import active_graph
from .attention import snapshot_attention
from .cells import ActiveGraph
from .dense import linear
from .graph import SnapshotGraph, StampGraph
from .invariance import invariance_loss
from .pairs import edge_dot
from .sharded import ShardedStampGraph, all_to_all, stamp_aggregate_panels
from .snapshot import snapshot_graph, snapshot_spmm
from .spectral import spectral_filter, spectral_mask, spectral_split
from .stamp import stamp_aggregate, stamp_graph, stamp_weights
from .weighted import weighted_graph

__all__ = [
    "ActiveGraph",
    "ShardedStampGraph",
    "SnapshotGraph",
    "StampGraph",
    "active_graph",
    "all_to_all",
    "build_info",
    "edge_dot",
    "invariance_loss",
    "linear",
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
    "weighted_graph",
]
