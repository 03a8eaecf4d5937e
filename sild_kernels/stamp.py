"""STAMP: aggregation that gives every timestamp among a node's neighbours the same say."""

import math
from typing import Any

import torch
from torch import Tensor

from . import _checks, _csr
from ._backend import accumulator
from ._communities import Direction, by_community
from ._gather import edge_sum
from ._sort import sort_edges
from ._stamp_edges import StampEdges, read_edges
from ._stamp_weights import Weighed, weigh
from ._untraced import untraced
from .graph import StampGraph, Weights


def _read(edge_index: Tensor, node_time: Tensor | None, variant: str, **options: Any) -> StampEdges:
    _checks.index_pairs("edge_index", edge_index)
    edge_index = _checks.plain(edge_index)
    if _csr.needs_host(edge_index):
        edge_index, node_time = edge_index.cpu(), None if node_time is None else node_time.cpu()
        options = {k: v.cpu() if isinstance(v, Tensor) else v for k, v in options.items()}
    return read_edges(edge_index, node_time, variant, **options)


@untraced
def _weigh_once(
    dtype: torch.dtype,
    edge_index: Tensor,
    node_time: Tensor | None,
    variant: str,
    validate: bool,
    **options: Any,
) -> tuple[StampEdges, Weighed]:
    """The edges, and their weights for features of `dtype`."""
    edges = _read(edge_index, node_time, variant, **options)
    weighed = weigh(edges, accumulator(dtype), validate=validate)
    if _csr.needs_host(edge_index):
        device = edge_index.device
        csr = _csr.Csr(*(each.to(device) for each in weighed.csr))
        weighed = Weighed(csr, weighed.row.to(device), weighed.weight.to(device))
    return edges, weighed


@untraced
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
    reorder: bool = True,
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
        reorder: Look for communities in a large graph, and visit the targets by them. That
            changes no result, and is not worth its time for a graph that is used only a few times.

    Examples:
        >>> graph = stamp_graph(torch.tensor([[0, 1], [2, 2]]), torch.tensor([2019, 2020, 2020]))
        >>> stamp_aggregate(torch.tensor([2.0, 4.0, 9.0]), graph)
        tensor([0., 0., 3.])
    """
    edges = _read(
        edge_index,
        node_time,
        variant,
        num_sources=num_sources,
        num_targets=num_targets,
        target_time=target_time,
        edge_time=edge_time,
        bin_width=bin_width,
        time_range=time_range,
    )
    weighed = weigh(edges, torch.float64)
    col, weight = weighed.csr.col, weighed.weight
    csr_t, weight_t = sort_edges(col, weighed.row, weight, edges.num_sources)
    along = Direction(_csr.trimmed(weighed.csr), weight)
    back = Direction(_csr.trimmed(csr_t), weight_t)
    if reorder:
        along, back = by_community(along, back)
    return StampGraph._of(
        _csr=along.csr,
        _csr_t=back.csr,
        _weights=Weights.of(along.weight),
        _weights_t=Weights.of(back.weight),
        num_edges=col.shape[0],
        num_sources=edges.num_sources,
        num_targets=edges.num_targets,
        variant=variant,
        _open_sources=edges.open_sources,
        _same_nodes=edges.same_nodes,
    ).to(edge_index.device)


@untraced
def stamp_weights(
    edge_index: Tensor,
    node_time: Tensor | None = None,
    variant: str = "stamp",
    *,
    dtype: torch.dtype | None = None,
    validate: bool = True,
    **options: Any,
) -> Tensor:
    """`[E]`: each edge's weight, in the caller's order.

    Args:
        edge_index: `[2, E]`, sources then targets.
        node_time: `[N]`, the sources' times.
        variant: `"stamp"` or `"mag"`.
        dtype: That of the result, by default torch's.
        validate: As for `stamp_aggregate`.
        **options: As for `stamp_graph`, but for `reorder`.

    Examples:
        >>> years = torch.tensor([2019, 2018, 2018, 2017, 2016, 2016])
        >>> stamp_weights(torch.tensor([[0, 2, 3, 4, 5], [1, 1, 1, 1, 1]]), years)
        tensor([0.2500, 0.2500, 0.2500, 0.1250, 0.1250])
    """
    dtype = dtype or torch.get_default_dtype()
    if dtype not in _checks.FLOATS:
        raise TypeError(f"dtype must be a floating-point dtype, got {dtype}")
    edges = _read(edge_index, node_time, variant, **options)
    weighed = weigh(edges, accumulator(dtype), need_order=True, validate=validate)
    weight = weighed.weight
    if weighed.order is not None:
        weight = torch.empty_like(weight).scatter_(0, weighed.order.long(), weight)
    return weight.to(edge_index.device, dtype)


def _refuse_options(**options: Any) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} cannot go beside a prepared graph: pass it to stamp_graph")


def _extra_rows(nodes: int, sources: int, open_sources: bool) -> int:
    if nodes < sources or (nodes > sources and not open_sources):
        raise ValueError(f"x has {nodes} rows but the graph has {sources} source nodes")
    return nodes - sources


def stamp_aggregate(
    x: Tensor,
    edge_index: Tensor | StampGraph,
    node_time: Tensor | None = None,
    variant: str | None = None,
    *,
    validate: bool = True,
    **options: Any,
) -> Tensor:
    """`out[v] = sum of w(u -> v) * x[u]` with STAMP's weights. A target with no edges gets zeros.

    Args:
        x: `[N, ...]`, the sources' features.
        edge_index: `[2, E]`, or the result of `stamp_graph`, which then takes no other argument.
        node_time: `[N]`, the sources' times.
        variant: `"stamp"`, the default, or `"mag"`.
        validate: Check the ids and times of an edge list, which synchronises with a GPU once.
            Without the check, a bad one makes every weight NaN there. The CPU always checks.
        **options: As for `stamp_graph`, but for `reorder`.

    Returns:
        `[num_targets, ...]`, in the dtype of `x`.

    Examples:
        >>> edge_index = torch.tensor([[0, 1, 2], [3, 3, 3]])
        >>> years = torch.tensor([2019, 2020, 2020, 2020])
        >>> stamp_aggregate(torch.tensor([8.0, 1.0, 3.0, 0.0]), edge_index, years)
        tensor([0., 0., 0., 5.])
    """
    _checks.tensor("x", x)
    if x.dim() == 0:
        raise ValueError("x must have shape [N, ...], got []")
    # Each reshape would be a step of its own in the backward pass.
    nodes, flat = x.shape[0], x.dim() == 2
    rows = x if flat else x.reshape(nodes, math.prod(x.shape[1:]))
    if isinstance(edge_index, StampGraph):
        graph = edge_index
        if options or node_time is not None or variant is not None:
            _refuse_options(node_time=node_time, variant=variant, **options)
        _checks.device("x", x, "the graph", graph.device)
        extra = _extra_rows(nodes, graph.num_sources, graph._open_sources)
        out, same_nodes = graph._gather(rows[:-extra] if extra else rows), graph._same_nodes
    else:
        variant = "stamp" if variant is None else variant
        _checks.index_pairs("edge_index", edge_index)
        _checks.device("x", x, "edge_index", edge_index.device)
        options = {"num_sources": nodes, **options}
        edges, weighed = _weigh_once(x.dtype, edge_index, node_time, variant, validate, **options)
        extra = _extra_rows(nodes, edges.num_sources, edges.open_sources)
        csr = weighed.csr
        out = edge_sum(rows, weighed.weight, weighed.row, csr.col, edges.num_targets, [*csr], True)
        same_nodes = edges.same_nodes
    if extra and same_nodes:
        out = torch.nn.functional.pad(out, (0, 0, 0, extra))
    return out if flat else out.view(out.shape[0], *x.shape[1:])
