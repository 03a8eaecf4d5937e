"""Message passing inside each snapshot (Eq. 1): from features to trajectories `[T, N, D]`."""

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..settings import Settings
from .inputs import Inputs, message_passing


def time_encoding(length: int, width: int, like: Tensor) -> Tensor:
    """`[length, 1, width]`: fixed sinusoids, which go on past the training snapshots."""
    time, channel = (torch.arange(n, device=like.device) for n in (length, width))
    angle = time[:, None] * 1e-4 ** (channel // 2 * 2 / width) + channel % 2 * (torch.pi / 2)
    return angle.sin().to(like.dtype)[:, None]


class SumLayer(nn.Linear):
    """A sum can count neighbours, where a mean or attention divides the degree out."""

    def forward(self, x: Tensor, inputs: Inputs) -> Tensor:  # type: ignore[override]
        scaled = nn.functional.linear(x, self.weight / inputs.degree, self.bias / inputs.degree)
        return sk.snapshot_spmm(scaled, inputs.graph)


class StampLayer(nn.Linear):
    def forward(self, x: Tensor, inputs: Inputs) -> Tensor:  # type: ignore[override]
        assert inputs.stamp is not None
        h = super().forward(x)
        h = h.expand(inputs.stamp.num_sources // h.shape[-2], *h.shape[-2:])
        return sk.stamp_aggregate(h.flatten(0, 1), inputs.stamp).view(h.shape)


class GCNLayer(sk.nn.SnapshotGCNConv):
    def forward(self, x: Tensor, inputs: Inputs) -> Tensor:  # type: ignore[override]
        return super().forward(x, inputs.graph)


class GATLayer(sk.nn.SnapshotGATConv):
    def forward(self, x: Tensor, inputs: Inputs) -> Tensor:  # type: ignore[override]
        return super().forward(x, inputs.graph)


class EvolvingLayer(nn.Module):
    """EvolveGCN-O (Pareja et al. 2020): a GRU carries the GCN's weights through time."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.start = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width_in, width)))
        self.cell = nn.GRUCell(width, width)

    def forward(self, x: Tensor, inputs: Inputs) -> Tensor:
        weights: list[Tensor] = [self.start]
        first = inputs.shards.snapshots.start
        for _ in range(first + inputs.graph.num_snapshots):
            weights.append(self.cell(weights[-1], weights[-1]))
        return sk.snapshot_spmm(x @ torch.stack(weights[first + 1 :]), inputs.graph)


class DidaLayer(nn.Module):
    """DIDA's disentangled attention (Zhang et al. 2022) over a node's neighbours up to t."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.lin = nn.Linear(width_in, width)
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.feature_mask = nn.Parameter(torch.zeros(width))
        self.update = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    def split(self, x: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The patterns that the attention favours (invariant) and those that it shuns (variant)."""
        assert inputs.pairs is not None
        own = self.lin(x)
        h = own + time_encoding(len(inputs.shards.snapshots), own.shape[-1], own)
        rows, target = h.flatten(0, 1), inputs.pairs[0].long()
        score = sk.edge_dot(self.query(rows), self.key(rows), inputs.pairs, validate=False)
        score, value = score / h.shape[2] ** 0.5, self.value(rows)

        def attend(score: Tensor) -> Tensor:  # The graph's mean norm completes the softmax.
            top = score.new_full((len(rows),), -torch.inf)
            top.scatter_reduce_(0, target, score.detach(), "amax")
            weight = (score - top[target]).exp()
            return sk.snapshot_spmm(value, inputs.graph, weight, validate=False).view_as(h)

        invariant, variant = attend(score) * self.feature_mask.softmax(0) + own, attend(-score)
        return invariant + self.update(invariant), variant + self.update(variant)

    def forward(self, x: Tensor, inputs: Inputs) -> Tensor:
        return torch.add(*self.split(x, inputs))


def _layer(settings: Settings, width_in: int, first: bool) -> nn.Module:
    width, heads = settings.hidden, settings.heads
    if first and settings.stamp:
        return StampLayer(width_in, width)
    if settings.model == "egcn":
        return EvolvingLayer(width_in, width)
    if (kind := message_passing(settings)) == "gat":
        return GATLayer(width_in, width // heads, heads, dropout=settings.dropout)
    return {"sum": SumLayer, "gcn": GCNLayer, "dida": DidaLayer}[kind](width_in, width)


class Backbone(nn.Module):
    def __init__(self, settings: Settings, width_in: int, layers: int, two_ways: bool) -> None:
        super().__init__()
        widths = [width_in, *[settings.hidden] * layers][:layers]
        self.layers = nn.ModuleList(_layer(settings, w, i == 0) for i, w in enumerate(widths))
        self.roots = nn.ModuleList(nn.Linear(w, settings.hidden) for w in widths if settings.root)
        self.skip = nn.Linear(width_in, settings.hidden, bias=False) if self.roots else None
        self.against = nn.ModuleList(
            _layer(settings, w, i == 0) for i, w in enumerate(widths) if two_ways
        )

    def forward(self, inputs: Inputs) -> Tensor:
        h = inputs.x
        for i, layer in enumerate(self.layers):
            x = h.relu_() if i else h
            h = layer(x, inputs)
            if self.against:
                h += self.against[i](x, inputs.against)
            if self.roots:
                h += self.roots[i](x)
        return h if self.skip is None else h.add_(self.skip(inputs.x))
