"""`nn.StampConv` with a cached graph, against the same layer on each sparse product."""

from functools import partial

import torch.nn.functional as F

import sild_kernels as sk
from bench.ops.layers import bound
from bench.peers import sparse
from bench.spec import Candidate, Case, Context, Function, Op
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
    return lambda x, left, bias, right: F.linear(product(x), left, bias) + F.linear(x, right)


OPS = [
    Op(
        "nn.StampConv",
        setup,
        ours,
        peers=[
            Candidate("embedding_bag + linear", partial(peer, sparse.embedding_bag)),
            Candidate("CSR + linear", partial(peer, sparse.csr)),
        ],
        families=(STAMP,),
        torch_parameters=True,
    )
]
