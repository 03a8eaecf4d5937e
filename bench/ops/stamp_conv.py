"""`nn.StampConv` with a cached graph, against the same layer on each sparse product."""

from functools import partial

import torch.nn.functional as F

import sild_kernels as sk
from bench.ops.layers import bound
from bench.peers import sparse
from bench.spec import Candidate, Case, Context, Function, Op, Target
from bench.workloads import STAMP


def setup(context: Context) -> Case:
    graph, width = context.graph, context.workload.width
    shapes = (width, width), (width,), (width, width)
    inputs = [
        context.randn(graph.nodes, width),
        *(context.randn(*s, std=width**-0.5) for s in shapes),
    ]
    sizes = {"N": graph.nodes, "E": graph.edges, "F": width, **context.degrees}
    return Case(context, sizes, inputs, other_bytes=16 * graph.edges)


def ours(case: Case) -> Function:
    width, graph = case.context.workload.width, case.graph
    layer = sk.nn.StampConv(width, width, cached=True)
    bound(layer, case, ("lin_l.weight", "lin_l.bias", "lin_r.weight"))
    return lambda x, *_: layer(x, graph.edge_index, graph.node_time)


def peer(backend: sparse.Backend, case: Case) -> Function:
    graph = case.graph
    weight = sk.reference.stamp_weights(graph.edge_index, graph.node_time).to(case.dtype)
    product = sparse.prepared(backend, graph.edge_index, weight, graph.nodes)
    return lambda x, left, bias, right: F.linear(product(x), left, bias).addmm_(x, right.T)


def today(case: Case) -> Function:
    from torch_geometric.nn import GraphConv

    width, graph, edges = case.context.workload.width, case.graph, case.graph.edge_index.long()
    layer = bound(
        GraphConv(width, width), case, ("lin_rel.weight", "lin_rel.bias", "lin_root.weight")
    )
    weight = sk.reference.stamp_weights(edges, graph.node_time).to(case.dtype)
    return lambda x, *_: layer(x, edges, weight)


OPS = [
    Op(
        "nn.StampConv",
        setup,
        ours,
        peers=[
            Candidate(f"{name} + linear", partial(peer, backend))
            for name, backend in sparse.BACKENDS.items()
        ],
        today=today,
        target=Target(cpu=1.5, gpu=1.5),
        families=(STAMP,),
        torch_parameters=True,
    )
]
