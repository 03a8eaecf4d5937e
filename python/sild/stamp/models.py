"""SGC, GCN, GraphSAGE and RevGAT. STAMP replaces the first propagation and no other."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

import sild_kernels as sk

from ..graphs.timed import TimedGraph
from .reversible import couple_reversibly

FIRST = ("plain", "stamp", "mag")
HIDDEN, HEADS, DROPOUT = 64, 2, 0.2


def path_mean(x: Tensor, path: list[Tensor]) -> Tensor:
    """Plain means out along a path of relations and back, as in paper -> author -> paper."""
    if not path:
        return x
    edges, *rest = path
    count = max(int(each.max()) + 1 for each in [edges[1], *(after[0] for after in rest[:1])])
    far = path_mean(sk.stamp_aggregate(x, edges, num_targets=count), rest)
    return sk.stamp_aggregate(far, edges.flip(0), num_targets=len(x))


class Model(nn.Module):
    """A classifier bound to one graph. Calling it gives the logits of every node."""

    norm: str | None = "gcn"
    self_loops = True

    def __init__(self, graph: TimedGraph, first: str) -> None:
        super().__init__()
        self.x = torch.cat([graph.x, *(path_mean(graph.x, p) for p in graph.paths.values())], dim=1)
        self.width, self.classes = self.x.shape[1], int(graph.y.max()) + 1
        edges, nodes = graph.edge_index, len(self.x)
        self.graph = sk.snapshot_graph([edges], nodes, norm=self.norm, self_loops=self.self_loops)
        # The first propagation has no parameters, so it runs once.
        if first == "plain":
            self.message = self.propagate(self.x)
        else:
            if self.self_loops:
                loops = torch.arange(nodes, device=edges.device).expand(2, nodes)
                edges = torch.cat([edges[:, edges[0] != edges[1]], loops], dim=1)
            self.message = sk.stamp_aggregate(self.x, edges, graph.time, variant=first)

    def propagate(self, h: Tensor) -> Tensor:
        return sk.snapshot_spmm(h, self.graph).squeeze(0)

    def activate(self, h: Tensor) -> Tensor:
        return dropout(h.relu(), DROPOUT, self.training)


def _hidden_layers(width: int, hops: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Linear(each, HIDDEN) for each in [width] + [HIDDEN] * (hops - 1))


class SGC(Model):
    def __init__(self, graph: TimedGraph, first: str) -> None:
        super().__init__(graph, first)
        for _ in range(graph.hops - 1):
            self.message = self.propagate(self.message)
        self.head = nn.Linear(self.width, self.classes)

    def forward(self) -> Tensor:
        return self.head(self.message)


class GCN(Model):
    def __init__(self, graph: TimedGraph, first: str) -> None:
        super().__init__(graph, first)
        self.layers = _hidden_layers(self.width, graph.hops)
        self.head = nn.Linear(HIDDEN, self.classes)
        self.roots = nn.ModuleList()

    def forward(self) -> Tensor:
        h = self.x
        for hop, layer in enumerate(self.layers):
            heard = layer(self.propagate(h) if hop else self.message)
            h = self.activate(heard + self.roots[hop](h) if self.roots else heard)
        return self.head(h)


class GraphSAGE(GCN):
    norm = "mean"
    self_loops = False

    def __init__(self, graph: TimedGraph, first: str) -> None:
        super().__init__(graph, first)
        self.roots = _hidden_layers(self.width, graph.hops)


class Attention(nn.Module):
    """One GAT layer."""

    def __init__(self, graph: sk.SnapshotGraph, width: int, out: int) -> None:
        super().__init__()
        self.graph, self.linear = graph, nn.Linear(width, out)
        self.score = nn.Parameter(torch.zeros(2, 1, HEADS, out // HEADS))

    def forward(self, h: Tensor) -> Tensor:
        h = self.linear(h).unflatten(1, (HEADS, -1))
        source, target = (h * self.score).sum(3)
        return sk.snapshot_attention(h, source, target, self.graph).squeeze(0).flatten(1)


class RevGAT(Model):
    """A first layer with a root term, then `graph.hops` reversible blocks of two steps each."""

    norm = "mean"

    def __init__(self, graph: TimedGraph, first: str) -> None:
        super().__init__(graph, first)
        self.attends, half = first == "plain", HIDDEN // 2
        layer = partial(Attention, self.graph) if self.attends else nn.Linear
        self.first, self.root = layer(self.width, HIDDEN), nn.Linear(self.width, HIDDEN)
        self.steps = nn.ModuleList(Attention(self.graph, half, half) for _ in range(2 * graph.hops))
        self.head = nn.Linear(HIDDEN, self.classes)

    def forward(self) -> Tensor:
        h = self.first(self.x if self.attends else self.message) + self.root(self.x)
        # All steps share one dropout mask, so that the backward pass can repeat them.
        mask = dropout(h.new_ones(len(h), HIDDEN // 2), DROPOUT, self.training)

        def step(layer: nn.Module, half: Tensor) -> Tensor:
            return layer(nn.functional.layer_norm(half, half.shape[1:]).relu() * mask)

        steps = [partial(step, layer) for layer in self.steps]
        return self.head(self.activate(couple_reversibly(steps, h, list(self.steps.parameters()))))


MODELS: dict[str, type[Model]] = {"sgc": SGC, "gcn": GCN, "sage": GraphSAGE, "revgat": RevGAT}
