"""Sparse matmul over all snapshots of a dynamic graph in one pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _batch, _checks, _csr
from ._backend import accumulator, cast
from ._gather import gather
from ._norm import NORMS, normalise
from ._sort import sort_edges
from ._transforms import may_be_transformed
from ._untraced import refuse_derivatives, untraced
from .cells import ActiveGraph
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


def refuse_learned(edge_weights: Sequence[Tensor] | Tensor | None) -> None:
    for weight in edge_weights if isinstance(edge_weights, Sequence) else [edge_weights]:
        if isinstance(weight, Tensor):
            refuse_derivatives(
                weight,
                "edge_weights needs a derivative, but a prepared graph's weights are fixed: "
                "pass learned weights to snapshot_spmm as edge_weight",
            )


def flat_form(
    edge_indices: Sequence[Tensor] | Tensor,
    num_nodes: int,
    edge_weights: Sequence[Tensor] | Tensor | None,
    snapshot: Tensor | None,
    num_snapshots: int | None,
) -> tuple[Tensor, Tensor | None, Tensor, int]:
    """The checked edges, weights and snapshot numbers of either form, and T."""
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
    _checks.ids("edge_index", edges, num_nodes)
    if given is not None:
        _checks.edge_weights("edge_weights", given, edges)
        assert isinstance(given, Tensor)
    return edges, given, snapshot, length


def _with_loops(
    row: Tensor, source: Tensor, target: Tensor, shape: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Leaves each node one loop. As in PyG, the last loop given for it supplies the weight.

    Returns each edge's row, source and origin, and the numbers of the loops that were replaced.
    """
    origin, is_loop = _csr.edge_numbers(row), source == target
    every = torch.arange(shape[0] * shape[1], dtype=torch.int32, device=row.device)
    loop_origin, replaced = torch.full_like(every, row.shape[0]), origin[:0]
    if is_loop.any():
        loops, keep = origin[is_loop], ~is_loop
        loop_origin.scatter_reduce_(0, row[loops].long(), loops, "amax", include_self=False)
        replaced = loops[loop_origin[row[loops]] != loops]
        row, source, origin = row[keep], source[keep], origin[keep]
    _checks.count("the number of edges and loops", row.shape[0] + every.shape[0])
    nodes = every[: shape[1]].repeat(shape[0])
    origin = torch.cat([origin, loop_origin])
    return torch.cat([row, every]), torch.cat([source, nodes]), origin, replaced


def in_graph_order(values: Tensor, origin: Tensor, added: float = 1) -> Tensor:
    """The caller's `[E, ...]` for each edge of the graph, with `added` for each added loop."""
    return torch.cat([values, values.new_full((1, *values.shape[1:]), added)]).index_select(
        0, origin
    )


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
        norm: None; `"mean"`, which divides by the target's sum of weights; `"gcn"`, which
            divides by the root of that sum at both ends; or `"cheb"` and `"cheb_rw"`, which
            give L - I for the symmetric and the random-walk Laplacian L of PyG's `ChebConv`.
        self_loops: Leave each node exactly one loop in each snapshot, as PyG's `gcn_norm` does.
        snapshot: `[E]`, each edge's snapshot number.
        num_snapshots: T, if the last snapshots of the flat form may be empty.

    Examples:
        >>> graph = snapshot_graph([torch.tensor([[0], [1]]), torch.tensor([[1], [0]])], 2)
        >>> graph.num_snapshots, graph.num_edges
        (2, 2)
    """
    refuse_learned(edge_weights)
    return _prepare(
        edge_indices, num_nodes, edge_weights, norm, self_loops, snapshot, num_snapshots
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
) -> SnapshotGraph:
    num_nodes = _checks.count("num_nodes", num_nodes)
    if norm is not None and norm not in NORMS:
        raise ValueError(f"norm must be None or one of {NORMS}, got {norm!r}")
    edges, given, snapshot, length = flat_form(
        edge_indices, num_nodes, edge_weights, snapshot, num_snapshots
    )
    if length * num_nodes >= _checks.MAX_INDEX:
        raise ValueError(
            f"{length} snapshots of {num_nodes} nodes are 2^31 rows or more: "
            "number the snapshots from 0, and bin fine timestamps first or use active_graph"
        )

    device, shape = edges.device, (length, num_nodes)
    home = _csr.home(device)
    source, target = _checks.plain(edges).to(home, torch.int32)
    snapshot = _checks.plain(snapshot).to(home, torch.int32)
    row = torch.add(target, snapshot, alpha=num_nodes)
    if self_loops:
        row, source, origin, replaced = _with_loops(row, source, target, shape)
    else:
        origin, replaced = _csr.edge_numbers(row), row[:0]
    csr, origin = sort_edges(row, source, origin, length * num_nodes)
    row, row_t = _csr.pairs_of(csr, *shape)
    csr_t, position = sort_edges(
        row_t, row - row_t + csr.col, _csr.edge_numbers(row), length * num_nodes
    )
    graph = SnapshotGraph._of(
        _csr=_csr.trimmed(csr),
        _csr_t=_csr.trimmed(csr_t),
        _weights=None,
        _weights_t=None,
        num_edges=edges.shape[1],
        num_snapshots=length,
        num_nodes=num_nodes,
        norm=norm,
        self_loops=bool(self_loops),
        _origin=origin,
        _position=position,
        _replaced=torch.stack([replaced, snapshot[replaced]]),
    )
    if given is None and norm is None:
        return graph.to(device)
    if given is None:
        weight = torch.ones_like(csr.col, dtype=torch.float64)
    else:
        weight = in_graph_order(given.to(home).double(), origin)
    weight = normalise(weight, graph, "edge_weights")
    weights = {
        "_weights": Weights.of(weight),
        "_weights_t": Weights.of(weight.index_select(0, position)),
    }
    return graph._of(**vars(graph) | weights).to(device)


def learned_weights(
    edge_weight: Tensor, graph: SnapshotGraph, dtype: torch.dtype, validate: bool = True
) -> Tensor:
    """The caller's weights in the graph's order and under its norm, for features of `dtype`."""
    _checks.tensor("edge_weight", edge_weight)
    _checks.shape("edge_weight", edge_weight, graph.num_edges)
    _checks.device("edge_weight", edge_weight, "the graph", graph.device)
    weight = in_graph_order(edge_weight.to(accumulator(dtype)), graph._origin)
    return normalise(weight, graph, "edge_weight", validate)


def multiply(
    x: Tensor, graph: SnapshotGraph, weight: Tensor | None, bias: Tensor | None = None
) -> Tensor:
    """`snapshot_spmm` of a checked `[T, N, F]`, with the graph's own or `learned_weights`."""
    if weight is None:
        return graph._gather(x, bias)
    # Under a transform, `requires_grad` does not tell whether a gradient will be asked for.
    needs_transpose = torch.is_grad_enabled() and (x.requires_grad or may_be_transformed())
    weight_t = weight.index_select(0, graph._position) if needs_transpose else None
    return gather(x, weight, weight_t, list(graph._csr), list(graph._csr_t), bias)


def snapshot_spmm(
    x: Tensor,
    graph: SnapshotGraph | ActiveGraph,
    edge_weight: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    validate: bool = True,
) -> Tensor:
    """`out[t, v] = sum of w * x[t, u]` over the edges u -> v of snapshot t.

    Args:
        x: `[..., T, N, F]`, or `[N, F]` for features that all snapshots share.
        graph: From `snapshot_graph`. A graph of one snapshot serves any T. With one from
            `active_graph`, its R rows take the place of `T, N`.
        edge_weight: `[E]`, in the caller's order, in place of the graph's own weights. It is
            normalised by the graph's `norm` on each call, and gets a gradient.
        bias: `[F]`, added to every row in the same pass.
        validate: Check that the norm can take `edge_weight`, which synchronises with a GPU.
            Without the check, weights that it cannot take give NaN.

    Returns:
        `[..., T, N, F]`, in the dtype of `x`.

    Examples:
        >>> graph = snapshot_graph([torch.tensor([[0], [1]]), torch.tensor([[1], [0]])], 2)
        >>> snapshot_spmm(torch.tensor([[3.0], [5.0]]), graph).squeeze(2)
        tensor([[0., 3.],
                [5., 0.]])
    """
    if isinstance(graph, ActiveGraph):
        x = graph._operand("x", x, rank=1)
        out = snapshot_spmm(x, graph.compact, edge_weight, bias=bias, validate=validate)
        return _batch.of_rows(out, -3)
    x = _batch.per_snapshot("x", x, graph, "F")
    if bias is not None:
        _checks.companion("bias", bias, "x", x)
        _checks.shape("bias", bias, x.shape[-1])
        bias = cast(bias, x.dtype)
    weight = None if edge_weight is None else learned_weights(edge_weight, graph, x.dtype, validate)
    if x.dim() == 3:
        return multiply(x, graph, weight, bias)
    batch = x.shape[:-3]
    bias = None if bias is None else _batch.fold(bias, batch, rank=1, axis=0)
    out = multiply(_batch.fold(x, batch, rank=3, axis=2), graph, weight, bias)
    return _batch.unfold_snapshots(out, batch, x.shape[-1])
