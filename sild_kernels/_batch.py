"""Leading batch axes. They join an axis that a kernel already has, so edges are read only once."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import _checks
from .cells import ActiveGraph
from .graph import SnapshotGraph


def check_graph(graph: SnapshotGraph | ActiveGraph) -> None:
    if not isinstance(graph, (SnapshotGraph, ActiveGraph)):
        kind = type(graph).__name__
        raise TypeError(f"graph must come from snapshot_graph or active_graph, got {kind}")


def of_rows(out: Tensor, axis: int) -> Tensor:
    """An op's own result, less the axis of an active graph's one snapshot.

    It is no view, as `matmul`'s results are not: a change in place would copy a view's gradient.
    """
    return torch.ops.aten._unsafe_view(out, (*out.shape[:axis], *out.shape[axis + 1 :]))


def weights_of_rows(weights: Tensor | None) -> Tensor | None:
    """Attention's `[..., E', H]`, less the axis that a batch has for an active graph's snapshot."""
    return weights if weights is None or weights.dim() == 2 else weights.squeeze(-3)


def per_snapshot(name: str, value: Tensor, graph: SnapshotGraph, *axes: int | str) -> Tensor:
    """Checks the graph and a `[..., T, N, *axes]` operand, and returns its `with_snapshots`."""
    check_graph(graph)
    _checks.tensor(name, value)
    _checks.device(name, value, "the graph", graph.device)
    return with_snapshots(name, value, graph, axes)


def with_snapshots(name: str, value: Tensor, graph: SnapshotGraph, axes: tuple) -> Tensor:
    """Checks the shape `[..., T, N, *axes]`, and gives `value` the graph's T with no copy.

    A T of 1, or none, is shared by all snapshots. A graph of one snapshot serves any T, which
    becomes one more batch axis; `unfold_snapshots` then drops the graph's own.
    """
    length, nodes, shape = graph.num_snapshots, graph.num_nodes, value.shape
    leading = len(shape) - len(axes) - 1
    if leading == 0:
        _checks.shape(name, value, nodes, *axes)
        return value.expand(length, *shape)
    if leading < 0 or (leading == 1 and shape[0] == length):
        _checks.shape(name, value, length, nodes, *axes)
        return value
    *batch, steps = shape[:leading]
    _checks.shape(name, value, *batch, steps if 1 in (steps, length) else length, nodes, *axes)
    if length == 1:
        return value.unsqueeze(leading)
    return value.expand(*batch, length, *shape[leading:])


def fold(value: Tensor, batch: Sequence[int], rank: int, axis: int) -> Tensor:
    """The last `rank` axes of `value`, with the batch's members side by side along their `axis`."""
    count = len(batch)
    members = value.expand(*batch, *value.shape[-rank:])
    moved = members.movedim(tuple(range(count)), tuple(range(axis, axis + count)))
    return moved.flatten(axis, axis + count)


def unfold(value: Tensor, batch: Sequence[int], axis: int, size: int) -> Tensor:
    """The inverse of `fold`, for members that are `size` long on `axis`. It is contiguous."""
    count = len(batch)
    members = value.unflatten(axis, (*batch, size))
    return members.movedim(tuple(range(axis, axis + count)), tuple(range(count))).contiguous()


def unfold_snapshots(value: Tensor, batch: Sequence[int], size: int) -> Tensor:
    """`unfold` for a result `[T, N, members * size, ...]` of operands from `per_snapshot`."""
    return unfold(value, batch, 2, size).squeeze(len(batch))
