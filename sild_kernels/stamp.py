"""STAMP: aggregation that gives every timestamp among a node's neighbours the same say."""

import math
from typing import Any

import torch
from torch import Tensor

from . import _checks, _csr
from ._backend import accumulator
from ._library import untraced
from ._stamp_edges import StampEdges, read_edges
from ._stamp_weights import weigh
from .graph import StampGraph, Weights


def _read(edge_index: Tensor, node_time: Tensor | None, variant: str, **options: Any) -> StampEdges:
    """Times are compared in float64, so devices that lack it prepare their graphs on the CPU."""
    _checks.index_pairs("edge_index", edge_index)
    if edge_index.device.type == "mps":
        edge_index, node_time = edge_index.cpu(), None if node_time is None else node_time.cpu()
        options = {k: v.cpu() if isinstance(v, Tensor) else v for k, v in options.items()}
    return read_edges(edge_index, node_time, variant, **options)


@untraced
def _prepare(
    edge_index: Tensor,
    node_time: Tensor | None,
    variant: str,
    dtype: torch.dtype,
    transpose: bool,
    **options: Any,
) -> StampGraph:
    edges = _read(edge_index, node_time, variant, **options)
    ptr, row, col, weight, _ = weigh(edges, dtype)
    csr = csr_t = _csr.plan(ptr, col)
    weights_t = None
    if transpose:
        ptr_t, col_t, weight_t = _csr.sort_edges(col, row, weight, edges.num_sources)
        csr_t, weights_t = _csr.plan(ptr_t, col_t), Weights.of(weight_t)
    graph = StampGraph(
        csr,
        csr_t,
        Weights.of(weight),
        weights_t,
        num_edges=col.shape[0],
        num_sources=edges.num_sources,
        num_targets=edges.num_targets,
        variant=variant,
        _open_sources=edges.open_sources,
        _same_nodes=edges.same_nodes,
    )
    return graph if graph.device == edge_index.device else graph.to(edge_index.device)


def stamp_graph(
    edge_index: Tensor,
    node_time: Tensor | None = None,
    variant: str = "stamp",
    *,
    num_sources: int | None = None,
    num_targets: int | None = None,
    target_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    bin_width: float | None = None,
    time_range: tuple[float, float] | None = None,
) -> StampGraph:
    """Prepares a graph once for many calls of `stamp_aggregate`.

    Args:
        edge_index: `[2, E]`, sources then targets, int32 or int64.
        node_time: `[N]` or `[N, 1]`, the sources' times, compared exactly. Sources that have no
            time (None, beside `num_targets`) get a plain mean.
        variant: `"stamp"`: an edge weighs 1 / (edges into its target from the same time x
            distinct times among the target's sources). `"mag"`: an edge weighs 1 if its gap in
            time also fits on the target's other side, else 2, and rows are scaled to sum to 1.
        num_sources: The number of sources, when there is no `node_time` to give it.
        num_targets: The number of targets, when they are not the sources.
        target_time: `[num_targets]`, the targets' times, which `"mag"` then needs.
        edge_time: `[E]`, in place of `node_time`.
        bin_width: Replace each time by `floor(time / bin_width)`.
        time_range: `(t_min, t_max)` of the whole graph, for `"mag"`. It defaults to the extremes
            of `node_time`, and is required when the targets are not the sources.

    >>> graph = stamp_graph(torch.tensor([[0, 1], [2, 2]]), torch.tensor([2019, 2020, 2020]))
    >>> stamp_aggregate(torch.tensor([2.0, 4.0, 9.0]), graph)
    tensor([0., 0., 3.])
    """
    return _prepare(
        edge_index,
        node_time,
        variant,
        torch.float64,
        transpose=True,
        num_sources=num_sources,
        num_targets=num_targets,
        target_time=target_time,
        edge_time=edge_time,
        bin_width=bin_width,
        time_range=time_range,
    )


@untraced
def stamp_weights(
    edge_index: Tensor,
    node_time: Tensor | None = None,
    variant: str = "stamp",
    *,
    dtype: torch.dtype | None = None,
    **options: Any,
) -> Tensor:
    """`[E]`: each edge's weight, in the caller's order. Takes the options of `stamp_graph`.

    >>> years = torch.tensor([2019, 2018, 2018, 2017, 2016, 2016])
    >>> stamp_weights(torch.tensor([[0, 2, 3, 4, 5], [1, 1, 1, 1, 1]]), years)
    tensor([0.2500, 0.2500, 0.2500, 0.1250, 0.1250])
    """
    dtype = dtype or torch.get_default_dtype()
    if dtype not in _checks.FLOATS:
        raise TypeError(f"dtype must be a floating-point dtype, got {dtype}")
    edges = _read(edge_index, node_time, variant, **options)
    *_, weight, order = weigh(edges, accumulator(dtype), need_order=True)
    return torch.empty_like(weight).scatter_(0, order.long(), weight).to(edge_index.device, dtype)


def _refuse_options(**options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} cannot go beside a prepared graph: pass it to stamp_graph")


def stamp_aggregate(
    x: Tensor,
    edge_index: Tensor | StampGraph,
    node_time: Tensor | None = None,
    variant: str | None = None,
    **options: Any,
) -> Tensor:
    """`out[v] = sum of w(u -> v) * x[u]` with STAMP's weights. A target with no edges gets zeros.

    Args:
        x: `[N, ...]`, the sources' features.
        edge_index: `[2, E]`, or the result of `stamp_graph`, which then takes no other argument.
        node_time, variant, options: As for `stamp_graph`. `variant` defaults to `"stamp"`.

    Returns:
        `[num_targets, ...]`, in the dtype of `x`.

    >>> edge_index = torch.tensor([[0, 1, 2], [3, 3, 3]])
    >>> years = torch.tensor([2019, 2020, 2020, 2020])
    >>> stamp_aggregate(torch.tensor([8.0, 1.0, 3.0, 0.0]), edge_index, years)
    tensor([0., 0., 0., 5.])
    """
    _checks.tensor("x", x)
    if x.dim() == 0:
        raise ValueError("x must have shape [N, ...], got []")
    nodes = x.shape[0]
    if isinstance(edge_index, StampGraph):
        graph = edge_index
        if options or node_time is not None or variant is not None:
            _refuse_options(node_time=node_time, variant=variant, **options)
        _checks.device("x", x, "the graph", graph.device)
    else:
        _checks.index_pairs("edge_index", edge_index)
        _checks.device("x", x, "edge_index", edge_index.device)
        graph = _prepare(
            edge_index,
            node_time,
            "stamp" if variant is None else variant,
            accumulator(x.dtype),
            transpose=x.requires_grad and torch.is_grad_enabled(),
            **{"num_sources": nodes, **options},
        )
    extra = nodes - graph.num_sources
    if extra < 0 or (extra and not graph._open_sources):
        raise ValueError(f"x has {nodes} rows but the graph has {graph.num_sources} source nodes")
    rows = x[: graph.num_sources] if extra else x
    flat = x.dim() == 2  # Each reshape would be a step of its own in the backward pass.
    out = graph._gather(rows if flat else rows.reshape(rows.shape[0], math.prod(x.shape[1:])))
    if extra and graph._same_nodes:
        out = torch.nn.functional.pad(out, (0, 0, 0, extra))
    return out if flat else out.view(out.shape[0], *x.shape[1:])
