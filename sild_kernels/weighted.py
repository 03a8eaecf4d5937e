"""A prepared sum from one set of rows into another, with the caller's own weights."""

from torch import Tensor

from . import _checks, _csr
from ._sort import sort_edges
from ._untraced import refuse_derivatives, untraced
from .graph import StampGraph, Weights


def weighted_graph(
    edge_index: Tensor, num_sources: int, num_targets: int, edge_weight: Tensor | None = None
) -> StampGraph:
    """Prepares `out[v] = sum of edge_weight * x[u]` over the edges u -> v, for `stamp_aggregate`.

    With one edge into each target it looks rows up. Unlike `index_select`, its gradient then has
    the same bits on every run.

    Args:
        edge_index: `[2, E]`, sources then targets, int32 or int64.
        num_sources: The rows of `x`.
        num_targets: The rows of the result.
        edge_weight: `[E]`, fixed. By default every edge weighs 1.

    Examples:
        >>> import torch
        >>> from sild_kernels import stamp_aggregate
        >>> graph = weighted_graph(torch.tensor([[0, 2, 2], [0, 0, 1]]), 3, 2)
        >>> stamp_aggregate(torch.tensor([1.0, 2.0, 4.0]), graph)
        tensor([5., 4.])
    """
    if isinstance(edge_weight, Tensor):
        refuse_derivatives(edge_weight, "edge_weight needs a derivative, but is fixed here")
    return _prepare(edge_index, num_sources, num_targets, edge_weight)


@untraced
def _prepare(edges: Tensor, sources: int, targets: int, weight: Tensor | None) -> StampGraph:
    _checks.index_pairs("edge_index", edges)
    sources, targets = _checks.count("num_sources", sources), _checks.count("num_targets", targets)
    home = _csr.home(edges.device)
    source, target = _checks.plain(edges).to(home)
    _checks.ids("edge_index[0]", source, sources)
    _checks.ids("edge_index[1]", target, targets)
    if weight is not None:
        _checks.edge_weights("edge_weight", weight, edges)
        weight = weight.to(home).double()
    csr, values = sort_edges(target, source, weight, targets)
    csr_t, values_t = sort_edges(source, target, weight, sources)
    return StampGraph._of(
        _csr=_csr.trimmed(csr),
        _csr_t=_csr.trimmed(csr_t),
        _weights=None if weight is None else Weights.of(values),
        _weights_t=None if weight is None else Weights.of(values_t),
        num_edges=edges.shape[1],
        num_sources=sources,
        num_targets=targets,
        variant="weighted",
        _open_sources=False,
        _same_nodes=False,
    ).to(edges.device)
