"""GAT's attention over all snapshots, with nothing stored per edge."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor

from . import _backend, _batch, _checks, _csr, reference
from ._backend import accumulator, cast, dense, strided
from ._library import define
from .cells import ActiveGraph
from .graph import SnapshotGraph
from .snapshot import in_graph_order

# From attention.h: what a target leaves for each head, and a hub's piece beside its channels.
_STATS, _PARTIALS = 4, 5


class _Problem(NamedTuple):
    """The inputs that the ops here share."""

    x: Tensor  # [T, N, H, C] or [T, N, H * C]
    score_src: Tensor  # [T, N, H]
    score_dst: Tensor  # [T, N, H]
    score_edge: Tensor | None  # [E, H], in the order of `csr`
    seed: Tensor | None
    dropout: float
    slope: float
    csr: list[Tensor]
    csr_t: list[Tensor]
    position: Tensor

    def launch(self, name: str, edges: list[Tensor], **tensors: Any) -> None:
        _, nodes, heads = self.score_src.shape
        channels = self.x.numel() // self.score_src.numel()
        *_, pieces = edges
        problem = (
            _csr.as_argument(edges),
            strided(self.x),
            strided(self.score_src),
            strided(self.score_dst),
            None if self.score_edge is None else dense(self.score_edge),
            self.seed,
            self.dropout,
            self.slope,
            nodes,
            heads,
            channels,
            self.score_src.new_empty(pieces.numel(), heads * (channels + _PARTIALS)),
        )
        _backend.launch(name, self.x, problem=problem, **tensors)


def _forward_fake(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def _forward(*inputs: Any) -> Tensor:
    problem, out = _Problem(*inputs), _forward_fake(*inputs)
    if out.numel():
        problem.launch("attention", problem.csr, out=out)
    return out


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, score_src, score_dst, score_edge, seed, *ctx.rest = inputs
    ctx.save_for_backward(x, score_src, score_dst, score_edge, seed)


def _differentiate(ctx: Any, grad: Tensor) -> tuple:
    problem = _Problem(*ctx.saved_tensors, *ctx.rest)
    *grads, grad_edge = _backward(grad, *problem)
    grads.append(None if problem.score_edge is None else grad_edge)
    return *grads, *[None] * (len(problem) - len(grads))


def _gradients_fake(
    grad: Tensor, x: Tensor, src: Tensor, dst: Tensor, edge: Tensor | None, *rest: Any
) -> tuple[Tensor, ...]:
    grad_edge = src.new_empty(0 if edge is None else edge.shape)
    return x.new_empty(x.shape), src.new_empty(src.shape), dst.new_empty(dst.shape), grad_edge


def _gradients(grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    problem = _Problem(*inputs)
    grad_x, grad_src, grad_dst, grad_edge = _gradients_fake(grad, *inputs)
    if grad.numel() == 0:
        return grad_x, grad_src.zero_(), grad_dst.zero_(), grad_edge.zero_()
    # The first pass leaves each target's score, maximum, 1 / sum and <grad, out> for the others.
    shared = {"grad": strided(grad), "stats": grad_dst.new_empty(grad_dst.numel() * _STATS)}
    problem.launch("attention_targets", problem.csr, **shared, grad_dst=grad_dst)
    outputs = {"position": problem.position, "grad_x": grad_x, "grad_src": grad_src}
    problem.launch("attention_sources", problem.csr_t, **shared, **outputs)
    if grad_edge.numel():
        problem.launch("attention_edges", problem.csr, **shared, out=grad_edge)
    return grad_x, grad_src, grad_dst, grad_edge


def _mask_fake(*inputs: Any) -> Tensor:
    problem = _Problem(*inputs)
    edges, heads = problem.position.shape[0], problem.score_src.shape[2]
    return problem.score_src.new_empty(edges, heads)


def _mask(*inputs: Any) -> Tensor:
    problem, out = _Problem(*inputs), _mask_fake(*inputs)
    if out.numel():
        problem.launch("attention_edges", problem.csr, grad=strided(problem.x), stats=None, out=out)
    return out


_INPUTS = (
    "Tensor x, Tensor score_src, Tensor score_dst, Tensor? score_edge, Tensor? seed, "
    "float dropout, float slope, Tensor[] csr, Tensor[] csr_t, Tensor position"
)
_attention = define(
    f"snapshot_attention({_INPUTS}) -> Tensor", _forward, _forward_fake, _save, _differentiate
)
_backward = define(
    f"snapshot_attention_backward(Tensor grad, {_INPUTS}) -> (Tensor, Tensor, Tensor, Tensor)",
    _gradients,
    _gradients_fake,
)
# [E, H]: what dropout multiplies each weight by. It reads only the shapes of `x` and the scores.
_dropout_mask = define(f"snapshot_attention_mask({_INPUTS}) -> Tensor", _mask, _mask_fake)


@overload
def snapshot_attention(
    x: Tensor,
    score_src: Tensor,
    score_dst: Tensor,
    graph: SnapshotGraph | ActiveGraph,
    dropout: float = ...,
    *,
    negative_slope: float = ...,
    score_edge: Tensor | None = ...,
    return_weights: Literal[False] = ...,
) -> Tensor: ...


@overload
def snapshot_attention(
    *arguments: Any, return_weights: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...


def snapshot_attention(  # type: ignore[misc]
    x: Tensor,
    score_src: Tensor,
    score_dst: Tensor,
    graph: SnapshotGraph | ActiveGraph,
    dropout: float = 0.0,
    *,
    negative_slope: float = 0.2,
    score_edge: Tensor | None = None,
    return_weights: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`out[t, v] = sum of a * x[t, u]` over the edges e = u -> v of snapshot t, for each head.

    `a` is the softmax over v's edges of
    `leaky_relu(score_src[t, u] + score_dst[t, v] + score_edge[e], negative_slope)`. As in PyG's
    `GATConv`, edge weights play no part. The axes before N broadcast, and may be left out.

    Args:
        x: `[..., T, N, H, C]`.
        score_src: `[..., T, N, H]`.
        score_dst: `[..., T, N, H]`.
        graph: From `snapshot_graph`. A graph of one snapshot serves any T. With one from
            `active_graph`, its R rows take the place of `T, N`, and the weights that are
            returned are those of `graph.compact.edges()`.
        dropout: The probability of zeroing each `a`, drawn from torch's generator. The others
            are scaled by `1 / (1 - dropout)`. Pass 0 when evaluating.
        negative_slope: Of the leaky ReLU, at least 0.
        score_edge: `[E, H]`, in the caller's order. It gets a gradient, and `-inf` masks an edge.
            A loop that `self_loops` added scores 0.
        return_weights: Also return `a`, after dropout. This stores a few values for each edge.

    Returns:
        `[..., T, N, H, C]`, in the dtype of `x`. With `return_weights`, that and `[..., E', H]`
        for the edges of `graph.edges()`. On a graph of one snapshot, T is among their `...`.

    Examples:
        >>> from sild_kernels import snapshot_graph
        >>> graph = snapshot_graph([torch.tensor([[0, 1], [1, 1]])], num_nodes=2)
        >>> x, score = torch.tensor([2.0, 4.0]).view(1, 2, 1, 1), torch.zeros(1, 2, 1)
        >>> out, weights = snapshot_attention(x, score, score, graph, return_weights=True)
        >>> out.flatten(), weights.flatten()
        (tensor([0., 3.]), tensor([0.5000, 0.5000]))
    """
    if on_rows := isinstance(graph, ActiveGraph):
        x = graph._operand("x", x, rank=2)
        score_src = graph._operand("score_src", score_src, rank=1)
        score_dst, graph = graph._operand("score_dst", score_dst, rank=1), graph.compact
    assert not isinstance(graph, ActiveGraph)
    x = _batch.per_snapshot("x", x, graph, "H", "C")
    *batch, _, _, heads, _ = x.shape
    _checks.companion("score_src", score_src, "x", x)
    _checks.companion("score_dst", score_dst, "x", x)
    if score_edge is not None:
        _checks.companion("score_edge", score_edge, "x", x)
        _checks.shape("score_edge", score_edge, graph.num_edges, heads)
        score_edge = in_graph_order(score_edge, graph._origin, added=0)
    scores, options = (score_src, score_dst, score_edge), (dropout, negative_slope, return_weights)
    out, weights = attend(x, batch, heads, scores, graph, *options)
    if on_rows:
        out, weights = _batch.of_rows(out, -4), _batch.weights_of_rows(weights)
    return out if weights is None else (out, weights)


def attend(
    x: Tensor,
    batch: Sequence[int],
    heads: int,
    scores: tuple[Tensor, Tensor, Tensor | None],
    graph: SnapshotGraph,
    dropout: float,
    slope: float,
    return_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    """`x` comes from `per_snapshot`, and the edges' scores are in the graph's order.

    `x` may be `[*batch, T, N, H * C]`, which spares a layer the views around the op.
    """
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, got {dropout!r}")
    if not 0 <= slope < math.inf:
        raise ValueError(f"negative_slope must be finite and at least 0, got {slope!r}")
    (src, dst, edge), dtype = scores, accumulator(x.dtype)
    src = _batch.with_snapshots("score_src", cast(src, dtype), graph, (heads,))
    dst = _batch.with_snapshots("score_dst", cast(dst, dtype), graph, (heads,))
    edge = None if edge is None else cast(edge, dtype)
    options = graph, float(dropout), float(slope), return_weights
    if not batch and src.dim() == dst.dim() == 3:
        return _attend_unbatched(x, src, dst, edge, *options)
    # The batch's members become more heads.
    rank, width = x.dim() - len(batch), x.shape[len(batch) + 2]
    batch = torch.broadcast_shapes(batch, src.shape[:-3], dst.shape[:-3])
    out, weights = _attend_unbatched(
        _batch.fold(x, batch, rank, axis=2),
        _batch.fold(src, batch, rank=3, axis=2),
        _batch.fold(dst, batch, rank=3, axis=2),
        None if edge is None else _batch.fold(edge, batch, rank=2, axis=1),
        *options,
    )
    weights = None if weights is None else _batch.unfold(weights, batch, 1, heads)
    return _batch.unfold_snapshots(out, batch, width), weights


def _attend_unbatched(
    x: Tensor,
    src: Tensor,
    dst: Tensor,
    edge: Tensor | None,
    graph: SnapshotGraph,
    dropout: float,
    slope: float,
    return_weights: bool,
) -> tuple[Tensor, Tensor | None]:
    has_kernels = _backend.sparse_path(x.device) != "reference"
    if has_kernels:
        # The seed stays on the device, so that each replay of a CUDA graph draws a new mask.
        seed = torch.randint(2**62, (1,), device=x.device) if dropout else None
        rest = seed, dropout, slope, list(graph._csr), list(graph._csr_t), graph._position
        out = _attention(x, src, dst, edge, *rest)
        if not return_weights:
            return out, None
    edges = graph._pairs().flip(0)
    weights = reference.attention_weights(src.flatten(0, 1), dst.flatten(0, 1), edges, slope, edge)
    if not has_kernels:
        weights = torch.nn.functional.dropout(weights, dropout)
        rows = x.flatten(2).unflatten(2, (src.shape[2], -1)).flatten(0, 1)
        out = reference.weighted_sum(rows, edges, weights, rows.shape[0]).view(x.shape)
    elif dropout:
        shaped = src.detach()
        weights = weights * _dropout_mask(shaped, shaped, shaped, None, *rest)
    return out, weights.to(x.dtype)[graph._listing()] if return_weights else None
