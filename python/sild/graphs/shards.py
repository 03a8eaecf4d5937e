"""Splits one model's work over the ranks of `torch.distributed`. With one rank it does nothing.

Message passing is sharded by snapshot and the filter by node. Every rank draws the same random
numbers and computes the same loss from the joined logits, so the run does not depend on R.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from sild_kernels import all_to_all

from .dynamic import DynamicGraph


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def join(values: Tensor, counts: list[int]) -> Tensor:
    """Every rank's `values` in a row, on every rank. Only its own part has a gradient."""
    rank, world = rank_and_world()
    if world == 1:
        return values
    copies = torch.cat([values.detach()] * world)
    parts = list(all_to_all(copies, [len(values)] * world, counts).split(counts))
    parts[rank] = values
    return torch.cat(parts)


def total(values: Tensor) -> Tensor:
    """Adds up `values` over the ranks, in place."""
    if rank_and_world()[1] > 1:
        dist.all_reduce(values)
    return values


def pick(own: Tensor, index: Tensor, held: Tensor) -> Tensor:
    """A few rows of a sharded table, on every rank. `index` counts only where `held` is true."""
    if len(own) == 0:
        return total(own.new_zeros(len(index), own.shape[1]))
    return total(own[index * held].masked_fill(~held[:, None], 0).contiguous())


def sum_gradients(model: nn.Module) -> None:
    if rank_and_world()[1] > 1:
        grads = [each.grad for each in model.parameters() if each.grad is not None]
        sums = total(torch.cat([grad.flatten() for grad in grads]))
        for grad, part in zip(grads, sums.split([grad.numel() for grad in grads]), strict=True):
            grad.copy_(part.view_as(grad))


class Shards:
    """Which of the first `length` snapshots, and which nodes, each rank holds."""

    def __init__(self, graph: DynamicGraph, length: int) -> None:
        self.rank, self.world = rank_and_world()
        # A snapshot costs its edges, two for a link, and its rows.
        work = (2 * graph.ptr[: length + 1] + torch.arange(length + 1) * graph.num_nodes).double()
        wanted = torch.linspace(0, float(work[-1]), self.world + 1, dtype=torch.float64)
        self.snapshot_bounds = (work - wanted[:, None]).abs().argmin(1).tolist()
        self.node_bounds = [graph.num_nodes * r // self.world for r in range(self.world + 1)]
        self.snapshots = range(*self.snapshot_bounds[self.rank : self.rank + 2])
        self.nodes = range(*self.node_bounds[self.rank : self.rank + 2])
        self._lengths, self._widths = (
            [b - a for a, b in itertools.pairwise(bounds)]
            for bounds in (self.snapshot_bounds, self.node_bounds)
        )
        self._mine_to_them = [len(self.snapshots) * width for width in self._widths]
        self._theirs_to_me = [length * len(self.nodes) for length in self._lengths]

    def split(self, ordered: Tensor, bounds: list[int]) -> tuple[slice, list[int]]:
        """This rank's part of items sorted by snapshot or by node, and every rank's count."""
        cuts = torch.searchsorted(ordered.long(), torch.tensor(bounds))
        return slice(*cuts[self.rank : self.rank + 2].tolist()), cuts.diff().tolist()

    def by_node(self, h: Tensor) -> Tensor:
        """From `[own snapshots, N, D]` to `[T, own nodes, D]`."""
        return h if self.world == 1 else _Exchange.apply(h, self._to_nodes, self._to_snapshots)

    def by_snapshot(self, h: Tensor) -> Tensor:
        """The reverse of `by_node`."""
        return h if self.world == 1 else _Exchange.apply(h, self._to_snapshots, self._to_nodes)

    def _to_nodes(self, h: Tensor) -> Tensor:
        rows = h.new_empty(sum(self._mine_to_them), h.shape[2])
        for to, part in zip(rows.split(self._mine_to_them), h.split(self._widths, 1), strict=True):
            to.view_as(part).copy_(part)
        rows = all_to_all(rows, self._mine_to_them, self._theirs_to_me)
        return rows.view(sum(self._lengths), len(self.nodes), h.shape[2])

    def _to_snapshots(self, h: Tensor) -> Tensor:
        rows = all_to_all(h.flatten(0, 1), self._theirs_to_me, self._mine_to_them)
        parts = zip(rows.split(self._mine_to_them), self._widths, strict=True)
        return torch.cat([part.view(len(self.snapshots), n, h.shape[2]) for part, n in parts], 1)


class _Exchange(torch.autograd.Function):
    """A gradient takes the way back. Left to autograd, each split and join would copy it."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, there: Callable, back: Callable) -> Tensor:
        ctx.ways = back, there
        return there(h)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        return _Exchange.apply(grad, *ctx.ways), None, None
