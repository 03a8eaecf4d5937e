"""Graph convolutions over all snapshots at once."""

import math

import torch
from torch import Tensor, nn

from ..attention import attend
from ..graph import SnapshotGraph
from ..snapshot import per_snapshot, snapshot_spmm
from ._project import project


class SnapshotGCNConv(nn.Module):
    """PyG's `GCNConv` on a graph prepared with `norm="gcn", self_loops=True`.

    Maps `[T, N, in_channels]` or `[N, in_channels]` to `[T, N, out_channels]`.
    """

    def __init__(self, in_channels: int, out_channels: int, bias: bool = True) -> None:
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels, bias=False)
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.lin.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, graph: SnapshotGraph, edge_weight: Tensor | None = None) -> Tensor:
        h = project(x, self.lin.weight, None)[0]
        return snapshot_spmm(h, graph, edge_weight, bias=self.bias)


class SnapshotGATConv(nn.Module):
    """PyG's `GATConv` on a graph prepared with `self_loops=True`.

    Maps `[T, N, in_channels]` or `[N, in_channels]` to `[T, N, heads * out_channels]`, or
    without `concat` to the mean over the heads.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        dropout: float = 0.0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.heads, self.concat, self.dropout = heads, concat, dropout
        self.lin = nn.Linear(in_channels, heads * out_channels, bias=False)
        self.att_src = nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(1, heads, out_channels))
        width = heads * out_channels if concat else out_channels
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.lin.weight)
        bound = math.sqrt(6 / sum(self.att_src.shape[1:]))
        nn.init.uniform_(self.att_src, -bound, bound)
        nn.init.uniform_(self.att_dst, -bound, bound)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, graph: SnapshotGraph) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        # Where every row's attention sums to 1, the bias can go in with the projection.
        early = self.concat and graph.self_loops and not dropout
        by_head = self.lin.weight.unflatten(0, (self.heads, -1))
        vectors = (torch.cat([self.att_src, self.att_dst])[..., None] * by_head).sum(2)
        h, scores = project(x, self.lin.weight, self.bias if early else None, vectors.flatten(0, 1))
        assert scores is not None
        score_src, score_dst = scores.chunk(2, -1)
        h = per_snapshot("x", h, graph, "F")
        out = attend(h, score_src, score_dst, graph, dropout, self.heads)
        if not self.concat:
            out = out.unflatten(2, (self.heads, -1)).mean(2)
        return out if early or self.bias is None else out.add_(self.bias)
