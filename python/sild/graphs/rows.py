"""Two gathers that repeat to the bit, where `index_select` and `index_add` would use atomics.

Both are means over a node's edges, which is what STAMP is on a graph with no times.
"""

import torch
from torch import Tensor

import sild_kernels as sk


class SegmentMean:
    """Maps `[P, ...]` values to the `[count, ...]` means of their segments."""

    def __init__(self, segment: Tensor, count: int) -> None:
        edges = torch.stack([torch.arange(len(segment), device=segment.device), segment])
        self._graph = sk.stamp_graph(edges, num_targets=count)

    def __call__(self, values: Tensor) -> Tensor:
        return sk.stamp_aggregate(values, self._graph)


class RowLookup:
    """Maps a `[rows, ...]` table to `table[index]`, with zeros where the index is negative."""

    def __init__(self, index: Tensor, rows: int) -> None:
        edges = torch.stack([index, torch.arange(len(index), device=index.device)])[:, index >= 0]
        self._graph = sk.stamp_graph(edges, num_sources=rows, num_targets=len(index))

    def __call__(self, table: Tensor) -> Tensor:
        return sk.stamp_aggregate(table, self._graph)
