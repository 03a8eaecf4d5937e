"""Prepares a dynamic graph over its active cells, so that cost follows the edges and not T x N."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _checks
from ._norm import DegreeZeroError
from ._untraced import untraced
from .cells import ActiveGraph
from .snapshot import flat_form, refuse_learned, snapshot_graph


def active_graph(
    edge_indices: Sequence[Tensor] | Tensor,
    num_nodes: int,
    edge_weights: Sequence[Tensor] | Tensor | None = None,
    norm: str | None = None,
    self_loops: bool = False,
    *,
    snapshot: Tensor | None = None,
    num_snapshots: int | None = None,
    keep: Tensor | None = None,
) -> ActiveGraph:
    """`snapshot_graph`, with rows only for the cells (snapshot, node) that have an edge.

    The first N rows are the resting ones: row v is node v in a snapshot with no edges, and stands
    for all of its idle cells. The active cells follow, by snapshot and then by node. T x N may
    pass 2^31.

    Args:
        edge_indices: As for `snapshot_graph`.
        num_nodes: N.
        edge_weights: As for `snapshot_graph`.
        norm: As for `snapshot_graph`.
        self_loops: Leave each row exactly one loop.
        snapshot: `[E]`, each edge's snapshot number.
        num_snapshots: T, if the last snapshots of the flat form may be empty.
        keep: `[2, Q]`, the snapshots and nodes of cells that get a row even if they are idle.
            With features that change over time, list the cells whose results you need.

    Examples:
        >>> from sild_kernels import snapshot_spmm
        >>> edges, when = torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 999_999])
        >>> graph = active_graph(edges, 3, snapshot=when)
        >>> out = snapshot_spmm(torch.tensor([[3.0], [5.0], [7.0]]), graph)
        >>> out.shape, out[graph.find(when, torch.tensor(2))].tolist()
        (torch.Size([7, 1]), [[0.0], [5.0]])
    """
    refuse_learned(edge_weights)
    return _prepare(
        edge_indices, num_nodes, edge_weights, norm, self_loops, snapshot, num_snapshots, keep
    )


@untraced
def _prepare(
    edge_indices: Sequence[Tensor] | Tensor,
    num_nodes: int,
    edge_weights: Sequence[Tensor] | Tensor | None,
    norm: str | None,
    self_loops: bool,
    snapshot: Tensor | None,
    num_snapshots: int | None,
    keep: Tensor | None,
) -> ActiveGraph:
    nodes = _checks.count("num_nodes", num_nodes)
    edges, weight, snapshot, length = flat_form(
        edge_indices, nodes, edge_weights, snapshot, num_snapshots
    )
    # A key is (snapshot + 1) * N + node, which puts the resting rows first.
    ends = torch.add(_checks.plain(edges), _checks.plain(snapshot).long() + 1, alpha=nodes)
    keys = [ends.flatten(), torch.arange(nodes, device=edges.device)]
    if keep is not None:
        _checks.index_pairs("keep", keep, "Q")
        _checks.device("keep", keep, "edge_index", edges.device)
        _checks.ids("keep[0]", keep[0], length, "snapshot")
        _checks.ids("keep[1]", keep[1], nodes)
        keys.append(torch.add(keep[1], keep[0].long() + 1, alpha=nodes))
    key, row = torch.cat(keys).unique(return_inverse=True)
    between = row[: ends.numel()].view_as(ends)
    when, node = key // max(nodes, 1) - 1, key % max(nodes, 1)
    try:
        compact = snapshot_graph([between], len(key), weight, norm, self_loops)
    except DegreeZeroError as error:
        _, source = error.args
        raise DegreeZeroError(int(when[source]), int(node[source])) from None
    return ActiveGraph(compact, when, node, length, nodes)
