"""Sparse matmul over all snapshots of a dynamic graph in one pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _checks, _csr
from ._backend import accumulator, cast
from ._gather import gather
from ._library import untraced
from ._norm import normalise
from .graph import SnapshotGraph, Weights


def _join(
    edge_indices: Sequence[Tensor], edge_weights: Sequence[Tensor] | Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The flat form of a list of snapshots."""
    if len(edge_indices) == 0:
        raise ValueError("edge_indices must hold at least one snapshot, got none")
    for t, edges in enumerate(edge_indices):
        _checks.index_pairs(f"edge_indices[{t}]", edges)
        _checks.device(f"edge_indices[{t}]", edges, "edge_indices[0]", edge_indices[0].device)
    sizes = [edges.shape[1] for edges in edge_indices]
    device = edge_indices[0].device
    if edge_weights is not None and not isinstance(edge_weights, Tensor):
        if len(edge_weights) != len(sizes):
            raise ValueError(
                f"edge_weights has {len(edge_weights)} snapshots but edge_indices has {len(sizes)}"
            )
        for t, weight in enumerate(edge_weights):
            _checks.tensor(f"edge_weights[{t}]", weight, _checks.FLOATS + _checks.INDICES)
            _checks.shape(f"edge_weights[{t}]", weight, sizes[t])
            _checks.device(f"edge_weights[{t}]", weight, "edge_indices", device)
        edge_weights = torch.cat(list(edge_weights))
    _checks.count("the number of edges", sum(sizes))
    counts = torch.tensor(sizes, dtype=torch.int32, device=device)
    snapshot = torch.repeat_interleave(counts, output_size=sum(sizes))
    return torch.cat(list(edge_indices), dim=1), edge_weights, snapshot


def _with_loops(
    row: Tensor, source: Tensor, target: Tensor, shape: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Leaves each node one loop. As in PyG, the last loop given for it supplies the weight."""
    origin, is_loop = _csr.edge_numbers(row), source == target
    every = torch.arange(shape[0] * shape[1], dtype=torch.int32, device=row.device)
    loop_origin = torch.full_like(every, row.shape[0])
    if is_loop.any():
        loops, keep = origin[is_loop], ~is_loop
        loop_origin.scatter_reduce_(0, row[loops].long(), loops, "amax", include_self=False)
        row, source, origin = row[keep], source[keep], origin[keep]
    _checks.count("the number of edges and loops", row.shape[0] + every.shape[0])
    nodes = every[: shape[1]].repeat(shape[0])
    return torch.cat([row, every]), torch.cat([source, nodes]), torch.cat([origin, loop_origin])


def _in_graph_order(edge_weight: Tensor, origin: Tensor) -> Tensor:
    return torch.nn.functional.pad(edge_weight, (0, 1), value=1).index_select(0, origin)


@untraced
def snapshot_graph(
    edge_indices: Sequence[Tensor] | Tensor,
    num_nodes: int,
    edge_weights: Sequence[Tensor] | Tensor | None = None,
    norm: str | None = None,
    self_loops: bool = False,
    *,
    snapshot: Tensor | None = None,
    num_snapshots: int | None = None,
) -> SnapshotGraph:
    """Prepares T snapshots for `snapshot_spmm` and `snapshot_attention`.

    Args:
        edge_indices: T tensors `[2, E_t]`, sources then targets; or one `[2, E]` with `snapshot`.
        num_nodes: N, the same in every snapshot.
        edge_weights: Fixed weights, laid out as the edges are. Learned ones go to `snapshot_spmm`.
        norm: None; `"mean"`, which divides by the target's sum of weights; or `"gcn"`, which
            divides by the root of that sum at both ends.
        self_loops: Leave each node exactly one loop in each snapshot, as PyG's `gcn_norm` does.
        snapshot: `[E]`, each edge's snapshot number.
        num_snapshots: T, if the last snapshots of the flat form may be empty.

    >>> graph = snapshot_graph([torch.tensor([[0], [1]]), torch.tensor([[1], [0]])], num_nodes=2)
    >>> graph.num_snapshots, graph.num_edges
    (2, 2)
    """
    num_nodes = _checks.count("num_nodes", num_nodes)
    if norm not in (None, "mean", "gcn"):
        raise ValueError(f"norm must be None, 'mean' or 'gcn', got {norm!r}")
    if isinstance(edge_indices, Tensor):
        if snapshot is None:
            raise ValueError("a single edge_index needs snapshot=; otherwise pass a list of them")
        edges, given = edge_indices, edge_weights
        _checks.index_pairs("edge_index", edges)
        _checks.tensor("snapshot", snapshot, _checks.INDICES)
        _checks.shape("snapshot", snapshot, edges.shape[1])
        _checks.device("snapshot", snapshot, "edge_index", edges.device)
        limit = _checks.MAX_INDEX if num_snapshots is None else num_snapshots
        used = _checks.ids("snapshot", snapshot, _checks.count("num_snapshots", limit, 1), "number")
        length = max(used, 1) if num_snapshots is None else int(num_snapshots)
    elif snapshot is not None or num_snapshots is not None:
        raise ValueError("snapshot and num_snapshots go with a single edge_index, not with a list")
    else:
        edges, given, snapshot = _join(edge_indices, edge_weights)
        length = len(edge_indices)
    if length * num_nodes >= _checks.MAX_INDEX:
        raise ValueError(
            f"{length} snapshots of {num_nodes} nodes are 2^31 rows or more: "
            "number the snapshots from 0, and bin fine timestamps first"
        )
    _checks.ids("edge_index", edges, num_nodes)
    if given is not None:
        _checks.tensor("edge_weights", given, _checks.FLOATS + _checks.INDICES)
        assert isinstance(given, Tensor)
        _checks.shape("edge_weights", given, edges.shape[1])
        _checks.device("edge_weights", given, "edge_index", edges.device)
        _checks.finite("edge_weights", given)
        if given.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "edge_weights requires a gradient, but a prepared graph's weights are fixed: "
                "pass learned weights to snapshot_spmm as edge_weight"
            )

    device, shape = edges.device, (length, num_nodes)
    home = torch.device("cpu") if device.type == "mps" else device  # MPS has no float64.
    source, target = edges.to(home, torch.int32)
    row = torch.add(target, snapshot.to(home, torch.int32), alpha=num_nodes)
    if self_loops:
        row, source, origin = _with_loops(row, source, target, shape)
    else:
        origin = _csr.edge_numbers(row)
    ptr, col, origin = _csr.sort_edges(row, source, origin, length * num_nodes)
    csr = _csr.plan(ptr, col)
    row, row_t = _csr.pairs_of(csr, *shape)
    ptr_t, col_t, position = _csr.sort_edges(
        row_t, row - row_t + col, _csr.edge_numbers(row), length * num_nodes
    )
    weight = None if given is None else _in_graph_order(given.to(home).double(), origin)
    if norm is not None:
        weight = torch.ones_like(col, dtype=torch.float64) if weight is None else weight
        weight = normalise(weight, csr, shape, norm, "edge_weights")
    return SnapshotGraph(
        csr,
        _csr.plan(ptr_t, col_t),
        None if weight is None else Weights.of(weight),
        None if weight is None else Weights.of(weight.index_select(0, position)),
        num_edges=edges.shape[1],
        num_snapshots=length,
        num_nodes=num_nodes,
        norm=norm,
        self_loops=bool(self_loops),
        _origin=origin,
        _position=position,
    ).to(device)


def per_snapshot(name: str, value: Tensor, graph: SnapshotGraph, *axes: int | str) -> Tensor:
    """Checks a `[T, N, *axes]` operand. One of `[N, *axes]` is shared by all T, with no copy."""
    if not isinstance(graph, SnapshotGraph):
        raise TypeError(f"graph must come from snapshot_graph, got {type(graph).__name__}")
    _checks.tensor(name, value)
    _checks.device(name, value, "the graph", graph.device)
    if value.dim() == len(axes) + 1:
        _checks.shape(name, value, graph.num_nodes, *axes)
        return value.expand(graph.num_snapshots, *value.shape)
    _checks.shape(name, value, graph.num_snapshots, graph.num_nodes, *axes)
    return value


def snapshot_spmm(
    x: Tensor,
    graph: SnapshotGraph,
    edge_weight: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    validate: bool = True,
) -> Tensor:
    """`out[t, v] = sum of w * x[t, u]` over the edges u -> v of snapshot t.

    Args:
        x: `[T, N, F]`, or `[N, F]` for features that all snapshots share.
        graph: From `snapshot_graph`.
        edge_weight: `[E]`, in the caller's order, in place of the graph's own weights. It is
            normalised by the graph's `norm` on each call, and gets a gradient.
        bias: `[F]`, added to every row in the same pass.
        validate: Check that the norm can take `edge_weight`, which synchronises with a GPU.
            Without the check, weights that it cannot take give NaN.

    Returns:
        `[T, N, F]`, in the dtype of `x`.

    >>> graph = snapshot_graph([torch.tensor([[0], [1]]), torch.tensor([[1], [0]])], num_nodes=2)
    >>> snapshot_spmm(torch.tensor([[3.0], [5.0]]), graph).squeeze(2)
    tensor([[0., 3.],
            [5., 0.]])
    """
    x = per_snapshot("x", x, graph, "F")
    if bias is not None:
        _checks.companion("bias", bias, "x", x)
        _checks.shape("bias", bias, x.shape[2])
        bias = cast(bias, x.dtype)
    if edge_weight is None:
        return graph._gather(x, bias)
    _checks.tensor("edge_weight", edge_weight)
    _checks.shape("edge_weight", edge_weight, graph.num_edges)
    _checks.device("edge_weight", edge_weight, "the graph", graph.device)
    weight = _in_graph_order(edge_weight.to(accumulator(x.dtype)), graph._origin)
    if graph.norm is not None:
        shape = graph.num_snapshots, graph.num_nodes
        weight = normalise(weight, graph._csr, shape, graph.norm, "edge_weight", validate)
    needs_transpose = x.requires_grad and torch.is_grad_enabled()
    weight_t = weight.index_select(0, graph._position) if needs_transpose else None
    return gather(x, weight, weight_t, list(graph._csr), list(graph._csr_t), bias)
