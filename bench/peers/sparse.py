"""The weighted gather in stock PyTorch, with the transpose kept for the backward pass."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.graphs import Graph, side_by_side

Product = Callable[[Tensor], Tensor]


class Matrix(NamedTuple):
    """Compressed rows, with int32 indices."""

    ptr: Tensor
    col: Tensor
    weight: Tensor
    shape: tuple[int, int]


Backend = Callable[[Matrix], Product]


def row_pointers(sorted_rows: Tensor, rows: int) -> Tensor:
    bounds = torch.arange(rows + 1, dtype=sorted_rows.dtype, device=sorted_rows.device)
    return torch.searchsorted(sorted_rows, bounds, out_int32=True)


def sort(keys: Tensor) -> tuple[Tensor, Tensor]:
    return torch.sort(keys, stable=True)


def compress(row: Tensor, col: Tensor, weight: Tensor, shape: tuple[int, int]) -> Matrix:
    row, order = sort(row)
    return Matrix(row_pointers(row, shape[0]), col[order], weight[order], shape)


def _tensor(m: Matrix) -> Tensor:
    return torch.sparse_csr_tensor(m.ptr, m.col, m.weight, m.shape, check_invariants=False)


def csr(m: Matrix) -> Product:
    """MKL or cuSPARSE."""
    return partial(torch.mm, _tensor(m))


def csr_reduce(m: Matrix) -> Product:
    """PyTorch's own CPU kernel, which also takes half precision."""
    matrix = _tensor(m)
    return lambda x: torch.sparse.mm(matrix, x, "sum")


def embedding_bag(m: Matrix) -> Product:
    return lambda x: F.embedding_bag(
        m.col, x, m.ptr, mode="sum", per_sample_weights=m.weight, include_last_offset=True
    )


BACKENDS: dict[str, Backend] = {
    "embedding_bag": embedding_bag,
    "CSR": csr,
    "CSR, reduce=sum": csr_reduce,
}


class Linear(torch.autograd.Function):
    """A product whose backward pass is the given transposed product."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, product: Product, transposed: Product) -> Tensor:
        ctx.transposed = transposed
        return product(x.detach())  # embedding_bag skips its bookkeeping only when detached

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed(grad), None, None


def prepared(
    backend: Backend, edges: Tensor, weight: Tensor, nodes: int, targets: int | None = None
) -> Product:
    """Sorts both directions by row and then by column, which helps the cache."""

    def direction(row: Tensor, col: Tensor, *shape: int) -> Product:
        col, order = sort(col)
        return backend(compress(row[order], col, weight[order], (shape[0], shape[1])))

    (src, dst), targets = edges, nodes if targets is None else targets
    product, transposed = direction(dst, src, targets, nodes), direction(src, dst, nodes, targets)
    return lambda x: Linear.apply(x, product, transposed)


def with_self_loops(graph: Graph) -> list[Tensor]:
    """Each snapshot with exactly one loop at every node, sorted by target."""
    loops = torch.arange(graph.nodes).to(graph.edge_index).expand(2, -1)
    joined = (torch.cat([e[:, e[0] != e[1]], loops], dim=1) for e in graph.snapshots())
    return [edges[:, sort(edges[1])[1]] for edges in joined]


def gcn_weights(edges: Tensor, dtype: torch.dtype) -> Tensor:
    scale = torch.bincount(edges[1]).double().rsqrt()
    return (scale[edges[0]] * scale[edges[1]]).to(dtype)


def gcn_blocks(backend: Backend, graph: Graph, dtype: torch.dtype) -> Product:
    """[T, N, F] through one block-diagonal matrix."""
    edges = side_by_side(with_self_loops(graph), graph.nodes)
    product = prepared(backend, edges, gcn_weights(edges, dtype), len(graph.counts) * graph.nodes)
    return lambda x: product(x.flatten(0, 1)).view_as(x)


def gcn_loop(backend: Backend, graph: Graph, dtype: torch.dtype) -> Product:
    """[T, N, F], a snapshot at a time."""
    products = [
        prepared(backend, edges, gcn_weights(edges, dtype), graph.nodes)
        for edges in with_self_loops(graph)
    ]
    return lambda x: torch.stack([f(x_t) for f, x_t in zip(products, x.unbind(), strict=True)])
