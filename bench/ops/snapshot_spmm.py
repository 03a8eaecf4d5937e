"""GCN propagation over all snapshots."""

from functools import partial

import sild_kernels as sk
from bench.peers import attention, sparse
from bench.spec import Candidate, Case, Context, Function, Op, Target


def setup(context: Context) -> Case:
    x = context.randn(*context.shape)
    return context.gather_case([x], bytes_per_edge=8)


def ours(case: Case) -> Function:
    graph = sk.snapshot_graph(case.graph.snapshots(), case.graph.nodes, norm="gcn", self_loops=True)
    return lambda x: sk.snapshot_spmm(x, graph)


def blocks(backend: sparse.Backend, case: Case) -> Function:
    return sparse.gcn_blocks(backend, case.graph, case.dtype)


def loop(backend: sparse.Backend, case: Case) -> Function:
    return sparse.gcn_loop(backend, case.graph, case.dtype)


def today(case: Case) -> Function:
    from torch_geometric.nn import SimpleConv
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    conv, nodes = SimpleConv(), case.graph.nodes
    return attention.as_they_come(
        lambda edges, x: conv(x, *gcn_norm(edges, num_nodes=nodes, dtype=x.dtype)), case.graph
    )


OPS = [
    Op(
        "snapshot_spmm",
        setup,
        ours,
        peers=[
            *(Candidate(name, partial(blocks, b)) for name, b in sparse.BACKENDS.items()),
            Candidate("embedding_bag, loop", partial(loop, sparse.embedding_bag)),
            Candidate("CSR, loop", partial(loop, sparse.csr)),
        ],
        today=today,
        exact=partial(loop, sparse.embedding_bag),
        target=Target(cpu=2, gpu=2),
    )
]
