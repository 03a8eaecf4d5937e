"""Tile sizes and launches for the invariance loss: three kernels forward and one backward.

Kernels are compiled per dtype and number of classes. P and S are run-time values.
"""

import torch
from torch import Tensor

from .. import _loss_state
from . import binary_loss, class_loss
from .launch import OPTIONS, WARP, ceil_div, multiprocessors, padded

_MAX_WARPS = 32
# Float64 exp and sin are long, so kernels that use them give each thread one value.
_GATE_BLOCK = 256
_GATE_WARPS = _GATE_BLOCK // WARP
# Nodes that share one load of a pair. J is 3 to about 50, so more would mostly be padding.
_NODE_BLOCK = 8
# Programs that divide the nodes among themselves, which covers the usual J in one round.
_NODE_PROGRAMS = 8
# Two pairs per thread: small tiles keep every multiprocessor busy from about 30,000 pairs.
_PAIR_BLOCK = 256
# Logits per thread in the class form. Each holds about eight registers.
_LOGITS_PER_THREAD = 16
# Samples that share one softmax of the reference.
_SAMPLE_BLOCK = 16
# The one-warp programs of the class form that a multiprocessor's registers hold.
_CLASS_PROGRAMS_PER_MULTIPROCESSOR = 12
# Bounds the rows of partial sums when S is large, at 8 MB or one row.
_MAX_PARTIALS = 1 << 20
# The single program that takes the variance waits on loads, so it has many in flight.
_VARIANCE_TILE = (128, 16)
_VARIANCE_WARPS = 16


def _partials(rows: int, S: int, spare: int, device: torch.device) -> tuple[int, Tensor]:
    """Return how many of the wanted rows of partial sums there are, and them plus spare rows."""
    R = max(min(rows, _MAX_PARTIALS // S), 1)
    return R, torch.empty(R + spare, S, dtype=torch.float64, device=device)


def _class_tile(C: int) -> dict[str, int]:
    """Return the sizes of a tile. It is one warp, and so free of barriers, up to 512 classes."""
    CP = padded(C)
    per_warp = _LOGITS_PER_THREAD * WARP
    BP = min(max(per_warp // CP, 1), WARP)
    return {"C": C, "CP": CP, "BP": BP, "num_warps": min(ceil_div(CP, per_warp), _MAX_WARPS)}


def _binary_forward(
    logits: Tensor, variant_logits: Tensor, target: Tensor, loss: Tensor, state: Tensor
) -> None:
    P, S = len(logits), len(variant_logits)
    rows = min(ceil_div(P, _PAIR_BLOCK), 2 * multiprocessors(logits.device))
    R, partials = _partials(rows, S, 3, logits.device)
    interpolate = loss.dtype != torch.float64
    binary_loss.binary_nodes_kernel[(1,)](
        variant_logits, state, S, interpolate, _GATE_BLOCK, num_warps=_GATE_WARPS, **OPTIONS
    )
    grid = (R, min(ceil_div(S, _NODE_BLOCK), _NODE_PROGRAMS))
    binary_loss.binary_forward_kernel[grid](
        logits, target, state, partials, P, S, _NODE_BLOCK, _PAIR_BLOCK, **OPTIONS
    )
    binary_loss.binary_variance_kernel[(1,)](
        partials, state, loss, P, S, R, *_VARIANCE_TILE, num_warps=_VARIANCE_WARPS, **OPTIONS
    )


def _class_forward(
    logits: Tensor, variant_logits: Tensor, target: Tensor, loss: Tensor, state: Tensor
) -> None:
    P, (S, C) = len(logits), variant_logits.shape
    tile = _class_tile(C)
    blocks = ceil_div(S, _SAMPLE_BLOCK)
    programs = _CLASS_PROGRAMS_PER_MULTIPROCESSOR * multiprocessors(logits.device)
    R, partials = _partials(min(ceil_div(P, tile["BP"]), programs // blocks), S, 1, logits.device)
    class_loss.class_gates_kernel[(ceil_div(S * C, _GATE_BLOCK),)](
        variant_logits, state, loss, S, C, _GATE_BLOCK, num_warps=_GATE_WARPS, **OPTIONS
    )
    class_loss.class_forward_kernel[(blocks, R)](
        logits, target, state, partials, loss, P, S, BS=_SAMPLE_BLOCK, **tile, **OPTIONS
    )
    class_loss.class_variance_kernel[(1,)](
        partials, state, loss, P, S, R, *_VARIANCE_TILE, num_warps=_VARIANCE_WARPS, **OPTIONS
    )


def forward(
    logits: Tensor,  # [P] or [P, C]
    variant_logits: Tensor,  # [S] or [S, C], float64
    target: Tensor,  # [P]
    loss: Tensor,  # []
    state: Tensor,  # from `_loss_state.blank`
) -> None:
    """Write the loss, and into state what backward needs."""
    launch = _binary_forward if logits.dim() == 1 else _class_forward
    launch(logits, variant_logits, target, loss, state)


def backward(
    grad_loss: Tensor, logits: Tensor, target: Tensor, state: Tensor, grad_logits: Tensor
) -> None:
    """Write the gradient of the logits."""
    P, gates = len(logits), _loss_state.gates_in(state)
    tensors = (grad_loss, logits, target, state, grad_logits)
    if logits.dim() == 1:
        grid = (ceil_div(P, _PAIR_BLOCK),)
        binary_loss.binary_backward_kernel[grid](*tensors, P, gates, _PAIR_BLOCK, **OPTIONS)
    else:
        tile = _class_tile(logits.shape[1])
        grid = (ceil_div(P, tile["BP"]),)
        class_loss.class_backward_kernel[grid](*tensors, P, gates // tile["C"], **tile, **OPTIONS)
