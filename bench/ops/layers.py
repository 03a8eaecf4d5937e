"""The `nn` modules, D wide in and out, against PyG's layers and `torch.fft`."""

from collections.abc import Callable, Iterable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

import sild_kernels as sk
from bench.graphs import side_by_side
from bench.ops import spectral_filter
from bench.peers import attention, sparse, spectral
from bench.spec import Candidate, Case, Context, Function, Op, Target

# The order of the inputs after x.
_GCN = ("lin.weight", "bias")
_GAT = (*_GCN, "att_src", "att_dst")


def bound(layer: nn.Module, case: Case, names: Iterable[str]) -> nn.Module:
    """Makes the case's inputs the layer's parameters, so every candidate has the same ones."""
    for name, parameter in zip(names, case.inputs[1:], strict=True):
        owner, _, attribute = name.rpartition(".")
        setattr(layer.get_submodule(owner), attribute, parameter)
    return layer


def setup(names: tuple[str, ...], context: Context) -> Case:
    width = context.workload.width
    shapes = [(width, width), (width,), (1, 1, width), (1, 1, width)][: len(names)]
    parameters = [context.randn(*shape, std=width**-0.5) for shape in shapes]
    inputs = [context.randn(*context.shape), *parameters]
    return context.gather_case(inputs, bytes_per_edge=8 if names == _GCN else 4)


def ours_gcn(case: Case) -> Function:
    width = case.context.workload.width
    layer = bound(sk.nn.SnapshotGCNConv(width, width), case, _GCN)
    graph = sk.snapshot_graph(case.graph.snapshots(), case.graph.nodes, norm="gcn", self_loops=True)
    return lambda x, *_: layer(x, graph)


def pyg_gcn(case: Case) -> Function:
    """The normalisation is done once, as with `cached=True`."""
    from torch_geometric.nn import GCNConv

    width = case.context.workload.width
    layer = bound(GCNConv(width, width, normalize=False), case, _GCN)
    edges = side_by_side(sparse.with_self_loops(case.graph), case.graph.nodes).long()
    weight = sparse.gcn_weights(edges, case.dtype)
    return lambda x, *_: layer(x.flatten(0, 1), edges, weight).view_as(x)


def linear_gcn(backend: sparse.Backend, case: Case) -> Function:
    product = sparse.gcn_blocks(backend, case.graph, case.dtype)
    return lambda x, weight, bias: product(F.linear(x, weight)) + bias


def ours_gat(case: Case) -> Function:
    width = case.context.workload.width
    layer = bound(sk.nn.SnapshotGATConv(width, width), case, _GAT)
    graph = sk.snapshot_graph(case.graph.snapshots(), case.graph.nodes, self_loops=True)
    return lambda x, *_: layer(x, graph)


def pyg_gat(over: Callable[..., attention.Layer], case: Case) -> Function:
    from torch_geometric.nn import GATConv

    width = case.context.workload.width
    layer = bound(GATConv(width, width, add_self_loops=False), case, _GAT)
    apply = over(lambda edges, x: layer(x, edges), case.graph)
    return lambda x, *_: apply(x)


def today(name: str, parameters: tuple[str, ...], case: Case) -> Function:
    import torch_geometric.nn

    width = case.context.workload.width
    layer = bound(getattr(torch_geometric.nn, name)(width, width), case, parameters)
    apply = attention.as_they_come(lambda edges, x: layer(x, edges), case.graph)
    return lambda x, *_: apply(x)


def exact_gat(case: Case) -> Function:
    attend = attention.exact(case.graph)

    def function(x: Tensor, weight: Tensor, bias: Tensor, *att: Tensor) -> Tensor:
        x = F.linear(x, weight).unsqueeze(2)
        return attend(x, *((x * a).sum(-1) for a in att)).squeeze(2) + bias

    return function


def ours_filter(case: Case) -> Function:
    layer = sk.nn.SpectralFilter(case.context.workload.width, hidden=case.context.workload.width)
    bound(layer, case, dict(layer.named_parameters()))
    return lambda h, *_: layer(h)


_PYG_GCN = Candidate("PyG", pyg_gcn)
_PYG_GAT = Candidate("PyG", partial(pyg_gat, attention.on_blocks))

OPS = [
    Op(
        "nn.SnapshotGCNConv",
        partial(setup, _GCN),
        ours_gcn,
        peers=[
            Candidate("linear + embedding_bag", partial(linear_gcn, sparse.embedding_bag)),
            Candidate("linear + CSR", partial(linear_gcn, sparse.csr)),
            _PYG_GCN.compile(),
            _PYG_GCN,
        ],
        today=partial(today, "GCNConv", _GCN),
        target=Target(cpu=1.5, gpu=1.5),
        torch_parameters=True,
        exact=partial(linear_gcn, sparse.embedding_bag),
    ),
    Op(
        "nn.SnapshotGATConv",
        partial(setup, _GAT),
        ours_gat,
        peers=[
            Candidate("PyG, loop", partial(pyg_gat, attention.in_loop)),
            _PYG_GAT.compile(),
            _PYG_GAT,
        ],
        today=partial(today, "GATConv", _GAT),
        torch_parameters=True,
        exact=exact_gat,
        kinked=True,
    ),
    Op(
        "nn.SpectralFilter",
        spectral_filter.setup,
        ours_filter,
        spectral.peers(spectral.whole),
        partial(spectral.whole, spectral.Fft),
        spectral.exact(spectral.whole),
        kinked=True,
    ),
]
