"""Splits one model's work over the ranks of `torch.distributed`. With one rank it does nothing.

Each rank scores a share of the examples. Every rank draws the same random numbers and computes the
same loss from the joined logits, so the run does not depend on the number of ranks.
"""

import itertools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from sild_kernels import all_to_all

from .activity import distinct
from .dynamic import DynamicGraph
from .rows import RowLookup


def rank_and_world() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def share(count: int) -> tuple[slice, list[int]]:
    """This rank's part of so many items, and every rank's count."""
    rank, world = rank_and_world()
    bounds = [count * each // world for each in range(world + 1)]
    return slice(*bounds[rank : rank + 2]), [b - a for a, b in itertools.pairwise(bounds)]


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


def largest(value: int, device: torch.device) -> int:
    """The largest of the ranks' values."""
    if rank_and_world()[1] == 1:
        return value
    dist.all_reduce(values := torch.tensor(value, device=device), dist.ReduceOp.MAX)
    return int(values)


def pick(table: Tensor, index: Tensor, own: slice, place: Tensor) -> Tensor:
    """`table[index[place]]` on every rank, where each has a table and its `own` part of `index`."""
    if rank_and_world()[1] == 1:
        return table[index[place]]
    if len(index) == 0:
        return total(table.new_zeros(len(place), *index.shape[1:], *table.shape[1:]))
    held = (place >= own.start) & (place < own.stop)
    rows = table[index[(place - own.start) * held]]
    return total(rows.masked_fill(~held.view(-1, *[1] * (rows.dim() - 1)), 0).contiguous())


def sum_gradients(model: nn.Module) -> None:
    if rank_and_world()[1] > 1:
        grads = [each.grad for each in model.parameters() if each.grad is not None]
        sums = total(torch.cat([grad.flatten() for grad in grads]))
        for grad, part in zip(grads, sums.split([grad.numel() for grad in grads]), strict=True):
            grad.copy_(part.view_as(grad))


class Shards:
    """For a model that computes every cell of the first `length` snapshots.

    Message passing is sharded by snapshot, and what follows it by node.
    """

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

    def by_node(self, h: Tensor) -> Tensor:
        """From `[own snapshots, N, D]` to `[T, own nodes, D]`."""
        return h if self.world == 1 else _Exchange.apply(h, self._to_nodes, self._to_snapshots)

    def fetch(
        self, snapshot: Tensor, node: Tensor, device: torch.device
    ) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """A map from `[T, own nodes, D]` to a table with any rank's cells, and their rows in it.

        All ranks call this, and then that map, together. A negative snapshot has the row -1.
        """
        length, bounds = self.snapshot_bounds[-1], torch.tensor(self.node_bounds)
        if self.world == 1:
            return lambda h: h.flatten(0, 1), (snapshot * bounds[-1] + node).clamp(min=-1)
        key = node * length + snapshot.clamp(min=0)
        key, row = distinct(key, length * self.node_bounds[-1])
        ones, counts = [1] * self.world, torch.searchsorted(key, bounds * length).diff()
        receive, send = counts.tolist(), all_to_all(counts.to(device), ones, ones).tolist()
        key = all_to_all(key.to(device), receive, send)
        width = len(self.nodes)
        wanted = RowLookup(key % length * width + key // length - self.nodes.start, length * width)
        row = row.masked_fill(snapshot < 0, -1)
        return lambda h: all_to_all(wanted(h.flatten(0, 1)), send, receive), row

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
