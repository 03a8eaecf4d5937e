"""What a model reads: a rank's snapshots, prepared once for the kernels that it uses."""

import dataclasses
from typing import Any

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.dynamic import DynamicGraph
from ..graphs.history import activity
from ..graphs.shards import Shards
from ..settings import Settings

_MOST_DIDA_EDGES = 10**8  # about 10 GB in a training step


def message_passing(settings: Settings) -> str:
    return {"sild": settings.backbone, "dysat": "gat", "dida": "dida"}.get(settings.model, "gcn")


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
        links, snapshot, weight = graph.between(range(length))
        active = torch.zeros(length, graph.num_nodes, dtype=torch.bool)
        active[snapshot, links] = True
        total = links.shape[1] if weight is None else float(weight.double().abs().sum())
        self.degree.fill_((1 if graph.one_way else 2) * total / max(int(active.sum()), 1) or 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.device)) / self.spread.to(x.device)


@dataclasses.dataclass
class Inputs:
    x: Tensor  # [N, F] or [own snapshots, N, F]
    graph: sk.SnapshotGraph
    shards: Shards
    degree: float  # the mean degree in training
    stamp: sk.StampGraph | None = None  # over the own snapshots' rows
    pairs: Tensor | None = None  # DIDA's edges between those rows: [2, E], target first
    against: "Inputs | None" = None  # the same for messages that go against directed links


def _across_time(edges: Tensor, snapshot: Tensor, length: int, nodes: int) -> Tensor:
    """DIDA's edges: each one reaches its target in its own snapshot and in every later one."""
    copies = length - snapshot.long()
    if (total := int(copies.sum())) > _MOST_DIDA_EDGES:
        raise ValueError(f"DIDA's attention would need {total:,} edges here: use another backbone")
    edge = torch.repeat_interleave(copies)
    later = torch.arange(total) - (copies.cumsum(0) - copies)[edge]
    rows = edges[:, edge] + snapshot[edge] * nodes
    rows[1] += (later * nodes).to(rows.dtype)
    return rows


def has_two_ways(graph: DynamicGraph, settings: Settings) -> bool:
    """Whether messages go both along links and against them, and must be told apart."""
    return settings.directions and graph.directed and not graph.one_way


def prepare(
    graph: DynamicGraph, length: int, settings: Settings, scaling: Scaling, device: torch.device
) -> Inputs:
    """The inputs for the first `length` snapshots."""
    shards, kind, nodes = Shards(graph, length), message_passing(settings), graph.num_nodes
    span = shards.snapshots
    x = scaling(graph.features(span))
    if settings.activity:
        x = torch.cat([x.expand(len(span), *x.shape[-2:]), activity(graph, span)], 2)
    two_ways = has_two_ways(graph, settings)
    edges, snapshot, weight = graph.between(span) if two_ways else graph.messages(span)
    if weight is not None and (kind in ("gat", "dida") or settings.stamp):
        raise ValueError("attention and STAMP take no edge weights: use --backbone sum or gcn")
    # A rank with no snapshot works on an empty one, so that it takes part in every exchange.
    count = max(len(span), 1)
    if x.dim() == 3 and not span:
        x = x.new_zeros(1, *x.shape[1:])
    x = x.to(device)

    def along(edges: Tensor) -> Inputs:
        extras: dict[str, Any] = {}
        if settings.stamp:
            time = graph.first_seen() if graph.node_time is None else graph.node_time
            rows = (edges + snapshot * nodes).to(device)
            extras["stamp"] = sk.stamp_graph(rows, time.repeat(count).to(device))
        if kind == "dida":
            if shards.world > 1:
                raise ValueError(
                    "DIDA's attention reads every earlier snapshot, so it cannot be sharded"
                )
            rows = _across_time(edges, snapshot, count, nodes).to(device)
            prepared = sk.snapshot_graph([rows], count * nodes, norm="mean")
            extras["pairs"] = rows.flip(0)
        else:
            prepared = sk.snapshot_graph(
                edges.to(device),
                nodes,
                None if weight is None else weight.to(device),
                norm="gcn" if kind == "gcn" else None,
                self_loops=kind != "sum",
                snapshot=snapshot.to(device),
                num_snapshots=count,
            )
        return Inputs(x, prepared, shards, float(scaling.degree), **extras)

    return dataclasses.replace(along(edges), against=along(edges.flip(0)) if two_ways else None)
