"""GAT's attention over all snapshots, with nothing stored per edge."""

from typing import Any

import torch
from torch import Tensor

from . import _backend, _checks, _csr, reference
from ._backend import accumulator, cast, strided
from ._library import define
from .graph import SnapshotGraph
from .snapshot import per_snapshot


def _launch(name: str, inputs: tuple, csr: list, **tensors: Any) -> None:
    x, score_src, score_dst, seed, dropout = inputs[:5]
    _, nodes, heads = score_src.shape
    channels = x.shape[2:].numel() // heads
    operands = strided(x), strided(score_src), strided(score_dst)
    # A piece of a hub leaves up to five numbers for each head, beside its channels.
    partial = score_src.new_empty(csr[3].shape[0], heads * (channels + 5))
    problem = _csr.as_argument(csr), *operands, seed, dropout, nodes, heads, channels, partial
    _backend.launch(name, x, problem=problem, **tensors)


def _forward_fake(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def _forward(x: Tensor, *rest: Any) -> Tensor:
    out = _forward_fake(x)
    if out.numel():
        _launch("attention", (x, *rest), rest[4], out=out)
    return out


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.rest = inputs[4:]


def _differentiate(ctx: Any, grad: Tensor) -> tuple:
    return *_backward(grad, *ctx.saved_tensors, *ctx.rest), *[None] * 5


def _gradients_fake(grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return tuple(each.new_empty(each.shape) for each in inputs[:3])


def _gradients(grad: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    csr, csr_t, position = inputs[5:]
    grad_x, grad_src, grad_dst = _gradients_fake(grad, *inputs)
    if grad.numel() == 0:
        return grad_x, grad_src.zero_(), grad_dst.zero_()
    # The first pass leaves each target's score, maximum, 1 / sum and <grad, out> for the second.
    shared = {"grad": strided(grad), "stats": grad_dst.new_empty(grad_dst.numel() * 4)}
    _launch("attention_targets", inputs, csr, **shared, grad_dst=grad_dst)
    outputs = {"grad_x": grad_x, "grad_src": grad_src}
    _launch("attention_sources", inputs, csr_t, **shared, position=position, **outputs)
    return grad_x, grad_src, grad_dst


_INPUTS = (
    "Tensor x, Tensor score_src, Tensor score_dst, Tensor? seed, float dropout, "
    "Tensor[] csr, Tensor[] csr_t, Tensor position"
)
_attention = define(
    f"snapshot_attention({_INPUTS}) -> Tensor", _forward, _forward_fake, _save, _differentiate
)
_backward = define(
    f"snapshot_attention_backward(Tensor grad, {_INPUTS}) -> (Tensor, Tensor, Tensor)",
    _gradients,
    _gradients_fake,
)


def snapshot_attention(
    x: Tensor, score_src: Tensor, score_dst: Tensor, graph: SnapshotGraph, dropout: float = 0.0
) -> Tensor:
    """`out[t, v] = sum of a * x[t, u]` over the edges u -> v of snapshot t, for each head.

    `a` is the softmax over v's edges of `leaky_relu(score_src[t, u] + score_dst[t, v], 0.2)`.
    As in PyG's `GATConv`, edge weights play no part. Any operand may leave out its T axis.

    Args:
        x: `[T, N, H, C]`.
        score_src: `[T, N, H]`.
        score_dst: `[T, N, H]`.
        graph: From `snapshot_graph`.
        dropout: The probability of zeroing each `a`, drawn from torch's generator. The others
            are scaled by `1 / (1 - dropout)`. Pass 0 when evaluating.

    Returns:
        `[T, N, H, C]`, in the dtype of `x`.

    >>> from sild_kernels import snapshot_graph
    >>> graph = snapshot_graph([torch.tensor([[0, 1], [1, 1]])], num_nodes=2)
    >>> x, score = torch.tensor([2.0, 4.0]).view(1, 2, 1, 1), torch.zeros(1, 2, 1)
    >>> snapshot_attention(x, score, score, graph).flatten()
    tensor([0., 3.])
    """
    x = per_snapshot("x", x, graph, "H", "C")
    return attend(x, score_src, score_dst, graph, dropout, x.shape[2])


def attend(
    x: Tensor,
    score_src: Tensor,
    score_dst: Tensor,
    graph: SnapshotGraph,
    dropout: float,
    heads: int,
) -> Tensor:
    """`x` may also be `[T, N, H * C]`, which spares a layer the views around the op."""
    scores = []
    for name, score in (("score_src", score_src), ("score_dst", score_dst)):
        _checks.companion(name, score, "x", x)
        scores.append(per_snapshot(name, cast(score, accumulator(x.dtype)), graph, heads))
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be from 0 to 1, got {dropout!r}")
    if _backend.sparse_path(x.device) == "reference":
        edges = _csr.pairs_of(graph._csr, graph.num_snapshots, graph.num_nodes).flip(0)
        rows = x.flatten(2).unflatten(2, (heads, -1)).flatten(0, 1)
        source, target = (score.flatten(0, 1) for score in scores)
        return reference.attention(rows, source, target, edges, dropout).view(x.shape)
    # The seed stays on the device, so that each replay of a CUDA graph draws a new mask.
    seed = torch.randint(2**62, (1,), device=x.device) if dropout else None
    structure = list(graph._csr), list(graph._csr_t), graph._position
    return _attention(x, *scores, seed, float(dropout), *structure)
