"""DIDA's disentangled attention (Zhang et al. 2022) over a node's neighbours up to t."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.shards import rank_and_world
from .backbones import Backbone, Linear, Messages, time_encoding

_MOST_EDGES = 10**8  # about 10 GB in a training step


class AcrossTime(NamedTuple):
    """Each edge reaches its target in its own snapshot and in every later one."""

    graph: sk.SnapshotGraph  # one snapshot, over the rows of [T * N]
    pairs: Tensor  # [2, E], its edges with the target first
    length: int


def across_time(messages: Messages) -> AcrossTime:
    if rank_and_world()[1] > 1:
        raise ValueError("DIDA's attention reads every earlier snapshot, so it cannot be sharded")
    length, nodes = len(messages.span), messages.nodes
    copies = length - messages.snapshot.long()
    if (total := int(copies.sum())) > _MOST_EDGES:
        raise ValueError(f"DIDA's attention would need {total:,} edges here: use another backbone")
    edge = torch.repeat_interleave(copies)
    later = torch.arange(total, device=edge.device) - (copies.cumsum(0) - copies)[edge]
    rows = messages.rows[:, edge]
    rows[1] += (later * nodes).to(rows.dtype)
    return AcrossTime(sk.snapshot_graph([rows], length * nodes, norm="mean"), rows.flip(0), length)


class DidaLayer(nn.Module):
    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.lin = Linear(width_in, width)
        self.query, self.key, self.value = (Linear(width, width) for _ in range(3))
        self.feature_mask = nn.Parameter(torch.zeros(width))
        self.update = nn.Sequential(
            nn.LayerNorm(width), Linear(width, width), nn.GELU(), Linear(width, width)
        )

    def split(self, x: Tensor, edges: AcrossTime) -> tuple[Tensor, Tensor]:
        """The patterns that the attention favours (invariant) and those that it shuns (variant)."""
        own = self.lin(x)
        h = own + time_encoding(edges.length, own.shape[-1], own)
        rows, target = h.flatten(0, 1), edges.pairs[0].long()
        score = sk.edge_dot(self.query(rows), self.key(rows), edges.pairs, validate=False)
        score, value = score / h.shape[2] ** 0.5, self.value(rows)

        def attend(score: Tensor) -> Tensor:  # The graph's mean norm completes the softmax.
            top = score.new_full((len(rows),), -torch.inf)
            top.scatter_reduce_(0, target, score.detach(), "amax")
            weight = (score - top[target]).exp()
            return sk.snapshot_spmm(value, edges.graph, weight, validate=False).view_as(h)

        invariant, variant = attend(score) * self.feature_mask.softmax(0) + own, attend(-score)
        return invariant + self.update(invariant), variant + self.update(variant)

    def forward(self, x: Tensor, edges: AcrossTime) -> Tensor:
        return torch.add(*self.split(x, edges))


DIDA = Backbone(DidaLayer, across_time, takes_weights=False)
