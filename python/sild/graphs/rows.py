"""Gathers that repeat to the bit, where `index_select` and `index_add` would use atomics."""

from typing import NamedTuple

import torch
from torch import Tensor

import sild_kernels as sk


class Edges(NamedTuple):
    ends: Tensor  # [2, E], sources then targets
    weight: Tensor | None = None  # [E]

    def to(self, device: torch.device) -> "Edges":
        return Edges(self.ends.to(device), None if self.weight is None else self.weight.to(device))

    def into(self, rows: Tensor) -> "Edges":
        """Those whose targets the mask `rows` holds."""
        if rows.all():
            return self
        kept = rows.index_select(0, self.ends[1]).nonzero()[:, 0]
        ends = torch.stack([end.index_select(0, kept) for end in self.ends])
        return Edges(ends, None if self.weight is None else self.weight.index_select(0, kept))


class Gather:
    """Maps `[sources, F]` to `[targets, F]`, each target's sum over its edges."""

    def __init__(self, edges: Edges, sources: int, targets: int) -> None:
        self._graph = sk.weighted_graph(edges.ends, sources, targets, edges.weight)

    def __call__(self, x: Tensor) -> Tensor:
        return sk.stamp_aggregate(x, self._graph)


class SegmentMean:
    """Maps `[P, ...]` values to the `[count, ...]` means of their segments."""

    def __init__(self, segment: Tensor, count: int) -> None:
        edges = torch.stack([torch.arange(len(segment), device=segment.device), segment])
        self._graph = sk.stamp_graph(edges, num_targets=count)  # With no times, STAMP is a mean.

    def __call__(self, values: Tensor) -> Tensor:
        return sk.stamp_aggregate(values, self._graph)


class RowLookup:
    """Maps a `[rows, F]` table to `table[index]`, with zeros where the index is negative."""

    def __init__(self, index: Tensor, rows: int) -> None:
        (place,) = (index.flatten() >= 0).nonzero().t()
        self.index = index
        self._gather = Gather(Edges(torch.stack([index.take(place), place])), rows, index.numel())

    def __call__(self, table: Tensor) -> Tensor:
        return self._gather(table).view(*self.index.shape, table.shape[1])
