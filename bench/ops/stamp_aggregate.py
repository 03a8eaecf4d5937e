"""STAMP from `edge_index`, paying for the weights on every call, and on a prepared graph."""

from functools import partial

import torch
from torch import Tensor

import sild_kernels as sk
from bench.graphs import Graph
from bench.peers import sparse
from bench.spec import Candidate, Case, Context, Function, Op, Target
from bench.workloads import BATCH, STAMP


def setup(context: Context, prepared: bool = False) -> Case:
    graph, width = context.graph, context.workload.width
    x = context.randn(graph.nodes, width)
    times = len(graph.node_time.unique())
    sizes: dict[str, int | str] = {"N": graph.nodes, "E": graph.edges, "F": width, "times": times}
    # Prepared: an index and a weight for each edge. Otherwise: edge_index and node_time.
    indices = 8 * graph.edges + (0 if prepared else graph.node_time.nbytes)
    return Case(
        context,
        sizes | context.degrees,
        [x],
        other_bytes=indices,
        row_bytes=graph.edges * x[0].nbytes,
    )


def ours(case: Case) -> Function:
    graph = case.graph
    call = partial(sk.stamp_aggregate, node_time=graph.node_time)
    if graph.num_targets < graph.nodes:
        target_time = graph.node_time[: graph.num_targets]
        call = partial(call, num_targets=graph.num_targets, target_time=target_time)
    return lambda x: call(x, graph.edge_index)


def ours_prepared(case: Case) -> Function:
    graph = sk.stamp_graph(case.graph.edge_index, case.graph.node_time)
    return lambda x: sk.stamp_aggregate(x, graph)


def _bucket_keys(graph: Graph) -> tuple[Tensor, int]:
    """target * times + rank of the source's time, in the narrowest type that holds it."""
    times, rank = graph.node_time.unique(return_inverse=True)
    dtype = torch.int32 if graph.num_targets * len(times) < 2**31 else torch.int64
    src, dst = graph.edge_index
    return dst.to(dtype) * len(times) + rank.to(dtype).index_select(0, src), len(times)


def _bucket_weights(buckets: Tensor, counts: Tensor, times: int, dtype: torch.dtype) -> Tensor:
    target = buckets // times
    sizes = counts * torch.bincount(target).index_select(0, target)
    return sizes.to(torch.promote_types(dtype, torch.float32)).reciprocal().to(dtype)


def _weights(graph: Graph, dtype: torch.dtype) -> Tensor:
    keys, times = _bucket_keys(graph)
    buckets, bucket, counts = keys.unique(return_inverse=True, return_counts=True)
    return _bucket_weights(buckets, counts, times, dtype).index_select(0, bucket)


def _index_add(x: Tensor, src: Tensor, dst: Tensor, weight: Tensor, targets: int) -> Tensor:
    messages = x.index_select(0, src).mul_(weight[:, None])
    return x.new_zeros(targets, x.shape[1]).index_add_(0, dst, messages)


def index_add(case: Case, compiled: bool = False) -> Function:
    """Backward is the same scatter reversed, so only one [E, F] tensor is ever held.

    `unique` has a data-dependent size, so only the scatter is compiled.
    """
    graph = case.graph
    scatter = torch.compile(_index_add, dynamic=False) if compiled else _index_add
    # The CPU's threaded index_add is only for int64 indices.
    src, dst = graph.edge_index.long() if graph.edge_index.is_cpu else graph.edge_index

    def function(x: Tensor) -> Tensor:
        weight = _weights(graph, x.dtype)
        return sparse.Linear.apply(
            x,
            lambda x: scatter(x, src, dst, weight, graph.num_targets),
            lambda grad: scatter(grad, dst, src, weight, graph.nodes),
        )

    return function


def torch_scatter(case: Case) -> Function:
    from torch_scatter import scatter_sum

    graph = case.graph
    src, dst = graph.edge_index.long()

    def function(x: Tensor) -> Tensor:
        messages = x.index_select(0, src).mul_(_weights(graph, x.dtype)[:, None])
        return scatter_sum(messages, dst, dim=0, dim_size=graph.num_targets)

    return function


def sorting(backend: sparse.Backend, case: Case) -> Function:
    """One sort gives the buckets and the rows; the transpose is built only for a gradient."""
    graph = case.graph
    shape = graph.num_targets, graph.nodes

    def function(x: Tensor) -> Tensor:
        keys, times = _bucket_keys(graph)
        keys, order = sparse.sort(keys)
        buckets, bucket, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
        weight = _bucket_weights(buckets, counts, times, x.dtype).index_select(0, bucket)
        src, dst = graph.edge_index[0].index_select(0, order), (keys // times).int()
        product = backend(sparse.Matrix(sparse.row_pointers(dst, shape[0]), src, weight, shape))

        def transposed(grad: Tensor) -> Tensor:
            return backend(sparse.compress(src, dst, weight, (shape[1], shape[0])))(grad)

        return sparse.Linear.apply(x, product, transposed)

    return function


def prepared(backend: sparse.Backend, case: Case) -> Function:
    graph = case.graph
    return sparse.prepared(backend, graph.edge_index, _weights(graph, case.dtype), graph.nodes)


def today(once: bool, case: Case) -> Function:
    """The weights by `unique`, on every call or once, and PyG's weighted sum."""
    from torch_geometric.nn import SimpleConv

    graph, conv, edges = case.graph, SimpleConv(), case.graph.edge_index.long()
    size, kept = (graph.nodes, graph.num_targets), _weights(graph, case.dtype)
    return lambda x: conv((x, None), edges, kept if once else _weights(graph, x.dtype), size)


_EXACT = partial(sorting, sparse.embedding_bag)
_INDEX_ADD = "unique + index_add"

OPS = [
    Op(
        "stamp_aggregate",
        setup,
        ours,
        peers=[
            Candidate("sort + embedding_bag", partial(sorting, sparse.embedding_bag)),
            Candidate("sort + CSR", partial(sorting, sparse.csr)),
            Candidate(f"{_INDEX_ADD}, compiled", partial(index_add, compiled=True), compiled=True),
            Candidate(_INDEX_ADD, index_add),
            Candidate("unique + torch-scatter", torch_scatter),
        ],
        today=partial(today, False),
        exact=_EXACT,
        target=Target(cpu=4, gpu=5, memory=5, memory_peer=_INDEX_ADD),
        families=(STAMP, BATCH),
    ),
    Op(
        "stamp_aggregate_prepared",
        partial(setup, prepared=True),
        ours_prepared,
        peers=[Candidate(name, partial(prepared, b)) for name, b in sparse.BACKENDS.items()],
        today=partial(today, True),
        exact=_EXACT,
        target=Target(cpu=2, gpu=2, cpu_unstructured=1.1),
        families=(STAMP,),
    ),
]
