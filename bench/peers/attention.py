"""GAT's attention by PyG, and in plain PyTorch for the float64 answer."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bench.graphs import Graph, side_by_side
from bench.peers.sparse import with_self_loops

# Takes one graph's edges, then tensors whose first axis is its nodes.
Layer = Callable[..., Tensor]


def on_blocks(layer: Layer, graph: Graph) -> Layer:
    """Applies `layer` to [T, N, ...] tensors as one block-diagonal graph."""
    edges = side_by_side(with_self_loops(graph), graph.nodes).long()
    return lambda *xs: layer(edges, *(x.flatten(0, 1) for x in xs)).unflatten(0, xs[0].shape[:2])


def in_loop(layer: Layer, graph: Graph) -> Layer:
    """Applies `layer` to [T, N, ...] tensors a snapshot at a time."""
    return _over(layer, with_self_loops(graph))


def as_they_come(layer: Layer, graph: Graph) -> Layer:
    """`in_loop` on edges that are not sorted, and have no loops added."""
    return _over(layer, graph.snapshots())


def _over(layer: Layer, snapshots: list[Tensor]) -> Layer:
    snapshots = [edges.long() for edges in snapshots]
    return lambda *xs: torch.stack(
        [layer(*args) for args in zip(snapshots, *(x.unbind() for x in xs), strict=True)]
    )


def pyg_messages() -> Layer:
    """`GATConv` from the scores onwards."""
    from torch_geometric.nn import GATConv

    conv = GATConv(1, 1, add_self_loops=False)

    def layer(edges: Tensor, x: Tensor, score_src: Tensor, score_dst: Tensor) -> Tensor:
        alpha = conv.edge_updater(edges, alpha=(score_src, score_dst), edge_attr=None, size=None)
        return conv.propagate(edges, x=(x, x), alpha=alpha, size=None)

    return layer


def _plain(edges: Tensor, x: Tensor, score_src: Tensor, score_dst: Tensor) -> Tensor:
    src, dst = edges
    # Scores of a few units cannot overflow float64, so the softmax needs no shift.
    weight = F.leaky_relu(
        score_src.index_select(0, src) + score_dst.index_select(0, dst), 0.2
    ).exp()
    total = torch.zeros_like(score_dst).index_add(0, dst, weight)
    messages = weight[..., None] * x.index_select(0, src)
    return torch.zeros_like(x).index_add(0, dst, messages) / total[..., None]


def exact(graph: Graph) -> Layer:
    return in_loop(lambda *args: checkpoint(_plain, *args, use_reentrant=False), graph)
