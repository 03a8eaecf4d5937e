"""Message passing inside each snapshot (Eq. 1): the plain layers, and the graphs that they read."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.rows import RowLookup
from ..settings import Settings

Spread = Callable[[Tensor], Tensor]  # from a value for each node, or each cell, to the latter


@dataclasses.dataclass
class Messages:
    """A rank's edges in one direction, on its device, between the cells of `[len(span), N]`."""

    edges: Tensor  # [2, E]
    snapshot: Tensor  # [E], counted from the start of `span`
    weight: Tensor | None  # [E]
    nodes: int
    span: range
    degree: float  # the mean degree in training
    node_time: Callable[[], Tensor]  # gives [N]

    @property
    def rows(self) -> Tensor:
        """The edges between the rows of `[len(span) * N]`."""
        return self.edges + self.snapshot * self.nodes

    def row_time(self) -> Tensor:
        return self.node_time().repeat(len(self.span))

    def graph(self, norm: str | None = None, self_loops: bool = False) -> sk.SnapshotGraph:
        when: dict[str, Any] = {"snapshot": self.snapshot, "num_snapshots": len(self.span)}
        return sk.snapshot_graph(self.edges, self.nodes, self.weight, norm, self_loops, **when)

    def spreader(self) -> Spread:
        shape = len(self.span), self.nodes, -1
        return lambda x: x.expand(shape)


@dataclasses.dataclass
class FieldMessages:
    """The same between the R rows of a field."""

    rows: Tensor  # [2, E]
    weight: Tensor | None  # [E]
    cells: tuple[Tensor, Tensor, int, int]  # the rows' snapshots and nodes, T and N
    degree: float
    row_time: Callable[[], Tensor]  # gives [R]

    def graph(self, norm: str | None = None, self_loops: bool = False) -> sk.ActiveGraph:
        compact = sk.snapshot_graph([self.rows], len(self.cells[0]), self.weight, norm, self_loops)
        return sk.ActiveGraph(compact, *self.cells)

    def spreader(self) -> Spread:
        _, node, _, nodes = self.cells
        lookup, rows = RowLookup(node, nodes), len(node)
        return lambda x: x if len(x) == rows else lookup(x)


class Backbone(NamedTuple):
    """`layer(F, D)` builds a module that maps `(x, graph(messages))` to `[T, N, D]`.

    If a cell's result depends only on its own and its neighbours' inputs, and on the edges within
    `reach` of it, the module also gets the graphs of `FieldMessages`, and then gives `[R, D]`.
    """

    layer: Callable[..., nn.Module]
    graph: Callable[[Any], Any]
    takes_weights: bool = True
    options: tuple[str, ...] = ()  # the settings that `layer` takes as keywords
    reach: int | None = None

    def build(self, width_in: int, settings: Settings) -> nn.Module:
        options = {name: getattr(settings, name) for name in self.options}
        return self.layer(width_in, settings.hidden, **options)


def time_encoding(length: int, width: int, like: Tensor) -> Tensor:
    """`[length, 1, width]`: fixed sinusoids, which go on past the training snapshots."""
    time, channel = (torch.arange(n, device=like.device) for n in (length, width))
    angle = time[:, None] * 1e-4 ** (channel // 2 * 2 / width) + channel % 2 * (torch.pi / 2)
    return angle.sin().to(like.dtype)[:, None]


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return sk.linear(x, self.weight, self.bias)


class SumLayer(nn.Linear):
    """A sum can count neighbours, where a mean or attention divides the degree out."""

    def forward(self, x: Tensor, prepared: tuple[Any, float]) -> Tensor:  # type: ignore[override]
        graph, degree = prepared
        scaled = nn.functional.linear(x, self.weight / degree, self.bias / degree)
        return sk.snapshot_spmm(scaled, graph)


class StampLayer(nn.Linear):
    def forward(self, x: Tensor, prepared: tuple[sk.StampGraph, Spread]) -> Tensor:  # type: ignore[override]
        graph, spread = prepared
        h = spread(super().forward(x))
        return sk.stamp_aggregate(h.flatten(0, -2), graph).view(h.shape)


def _gat(width_in: int, width: int, heads: int, dropout: float) -> nn.Module:
    return sk.nn.SnapshotGATConv(width_in, width // heads, heads, dropout=dropout)


def _stamp_graph(messages: Messages | FieldMessages) -> tuple[sk.StampGraph, Spread]:
    return sk.stamp_graph(messages.rows, messages.row_time()), messages.spreader()


SUM = Backbone(SumLayer, lambda messages: (messages.graph(), messages.degree), reach=1)
GCN = Backbone(
    sk.nn.SnapshotGCNConv,
    lambda messages: messages.graph("gcn", self_loops=True),
    reach=2,  # Its norm counts each neighbour's edges.
)
GAT = Backbone(
    _gat,
    lambda messages: messages.graph(self_loops=True),
    takes_weights=False,
    options=("heads", "dropout"),
    reach=1,
)
STAMP = Backbone(StampLayer, _stamp_graph, takes_weights=False, reach=1)
