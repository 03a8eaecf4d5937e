"""What a model reads: a rank's snapshots, prepared once for the kernels that it uses."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

from ..graphs.activity import Activity
from ..graphs.dynamic import DynamicGraph
from ..graphs.sampling import candidates
from ..graphs.shards import Shards
from ..settings import Settings
from .backbones import Messages
from .registry import layers_of


class Scaling(nn.Module):
    """The statistics of the training snapshots that later inputs are scaled by."""

    mean: Tensor
    spread: Tensor
    degree: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("degree", torch.ones(()))

    def fit(self, graph: DynamicGraph, length: int, standardise: bool) -> None:
        seen = graph.first_seen() < length
        if standardise and graph.x.numel() and seen.any():
            rows = graph.features(range(length))[..., seen, :].flatten(0, -2)
            spread = rows.std(0, correction=0)
            self.mean.copy_(rows.mean(0))
            self.spread.copy_(spread.masked_fill(spread < 1e-12, 1))
        links, _, weight = graph.between(range(length))
        active = candidates(graph, range(length), "active")
        total = links.shape[1] if weight is None else float(weight.double().abs().sum())
        self.degree.fill_((1 if graph.one_way else 2) * total / max(int(active.sum()), 1) or 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.device)) / self.spread.to(x.device)


@dataclasses.dataclass
class Inputs:
    x: Tensor  # [N, F] or [own snapshots, N, F]
    shards: Shards
    along: list[Any]  # the graph that each layer reads
    against: list[Any]  # the same against directed links, or nothing


def has_two_ways(graph: DynamicGraph, settings: Settings) -> bool:
    """Whether messages go both along links and against them, and must be told apart."""
    return settings.directions and graph.directed and not graph.one_way


def prepare(
    graph: DynamicGraph, length: int, settings: Settings, scaling: Scaling, device: torch.device
) -> Inputs:
    """The inputs for the first `length` snapshots."""
    shards, layers = Shards(graph, length), layers_of(settings)
    span, two_ways = shards.snapshots, has_two_ways(graph, settings)
    x = scaling(graph.features(span))
    if settings.activity:
        cells = torch.cartesian_prod(
            torch.arange(span.start, span.stop), torch.arange(graph.num_nodes)
        )
        activity = Activity(graph).at(*cells.t()).unflatten(0, (len(span), graph.num_nodes))
        x = torch.cat([x.expand(len(span), *x.shape[-2:]), activity], 2)
    edges, snapshot, weight = graph.between(span) if two_ways else graph.messages(span)
    if weight is not None and not all(layer.takes_weights for layer in layers):
        raise ValueError("attention and STAMP take no edge weights: use --backbone sum or gcn")
    if not span:  # A rank with no snapshot works on an empty one, to take part in every exchange.
        x = x.new_zeros(1, *x.shape[1:]) if x.dim() == 3 else x
        span = range(span.start, span.start + 1)

    def node_time() -> Tensor:
        return (graph.first_seen() if graph.node_time is None else graph.node_time).to(device)

    def graphs(edges: Tensor) -> list[Any]:
        given = edges.to(device), snapshot.to(device), None if weight is None else weight.to(device)
        messages = Messages(*given, graph.num_nodes, span, float(scaling.degree), node_time)
        prepared = {layer: layer.graph(messages) for layer in dict.fromkeys(layers)}
        return [prepared[layer] for layer in layers]

    return Inputs(x.to(device), shards, graphs(edges), graphs(edges.flip(0)) if two_ways else [])
