"""GAT's attention over all snapshots, with self loops, at a total width of D."""

from functools import partial

from torch import Tensor

import sild_kernels as sk
from bench.peers import attention
from bench.spec import Candidate, Case, Context, Function, Op, Target


def setup(heads: int, context: Context) -> Case:
    steps, nodes, width = context.shape
    x = context.randn(steps, nodes, heads, max(1, width // heads))
    scores = [context.randn(steps, nodes, heads) for _ in range(2)]
    return context.gather_case([x, *scores], bytes_per_edge=4)


def ours(case: Case) -> Function:
    graph = sk.snapshot_graph(case.graph.snapshots(), case.graph.nodes, self_loops=True)
    return lambda x, score_src, score_dst: sk.snapshot_attention(x, score_src, score_dst, graph)


def today(case: Case) -> Function:
    from torch_geometric.utils import add_remaining_self_loops

    messages, nodes = attention.pyg_messages(), case.graph.nodes

    def layer(edges: Tensor, *inputs: Tensor) -> Tensor:
        return messages(add_remaining_self_loops(edges, num_nodes=nodes)[0], *inputs)

    return attention.as_they_come(layer, case.graph)


_PYG = Candidate("PyG", lambda case: attention.on_blocks(attention.pyg_messages(), case.graph))
_LOOP = Candidate("PyG, loop", lambda case: attention.in_loop(attention.pyg_messages(), case.graph))

OPS = [
    Op(
        name,
        partial(setup, heads),
        ours,
        peers=[_LOOP, _PYG.compile(), _PYG],
        today=today,
        exact=lambda case: attention.exact(case.graph),
        target=Target(cpu=8, gpu=5),
    )
    for name, heads in (("snapshot_attention", 1), ("snapshot_attention_4_heads", 4))
]
