"""Launches the C++ spectral and loss kernels, with the same functions as `_triton` has."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _loss_state
from ._backend import accumulator, launch
from ._basis import fourier_basis
from ._csr import ids_argument
from ._mlp import Mlp

# The kernels multiply by the Fourier matrix, which past this length loses to an FFT.
_LONGEST_TRANSFORM = 1024
# Weight gradients are summed in up to this many parts, whatever the number of threads, so that
# their bits do not depend on it. A part costs a copy of the weights, so there are fewer if those
# would pass the first number of values, unless each has this many rows of `h` to pay for it.
_MOST_PARTS, _ROWS_IN_A_PART = 128, 1024
_FREE_PARTIAL_VALUES, _MOST_PARTIAL_VALUES = 2**19, 2**24


def fits(length: int, window: int) -> bool:
    return (window or length) <= _LONGEST_TRANSFORM


def _signal(h: Tensor, shape: Sequence[int], window: int = 0) -> tuple:
    return h, fourier_basis(window or shape[0], accumulator(h.dtype), h.device), *shape


def _partials(mlp: Mlp, length: int, nodes: int) -> dict[str, Any]:
    size = mlp.size
    affordable = max(_FREE_PARTIAL_VALUES // size, length * nodes // _ROWS_IN_A_PART)
    parts = min(affordable, _MOST_PARTS, _MOST_PARTIAL_VALUES // size)
    parts = min(max(parts - parts % 2, 2), -(-nodes // 16))  # even, and at most one for a tile
    return {"partial": mlp.w1.new_empty(parts, size), "parts": parts}


def _filter(h: Tensor, mlp: Mlp, tau: float, window: int, split: bool) -> dict[str, Any]:
    signal, network = _signal(h, h.shape, window), (*mlp, mlp.w1.shape[0], tau)
    return {"signal": signal, "mlp": network, "window": window, "split": split}


def _indexed(h: Tensor, index: Tensor, mlp: Mlp, tau: float) -> dict[str, Any]:
    signal, network = _signal(h, (*index.shape, h.shape[1])), (*mlp, mlp.w1.shape[0], tau)
    return {"signal": signal, "mlp": network, "index": ids_argument(index), "rows": h.shape[0]}


def filter_forward(h: Tensor, *arguments: Any) -> None:
    *inputs, out_inv, out_var = arguments
    launch("spectral_filter", h, **_filter(h, *inputs), out_inv=out_inv, out_var=out_var)


def filter_backward(h: Tensor, mlp: Mlp, *arguments: Any) -> Tensor:
    *inputs, grad_inv, grad_var, grad_h = arguments
    grads = {"grad_inv": grad_inv, "grad_var": grad_var, "grad_h": grad_h}
    sums = _partials(mlp, *h.shape[:2])
    launch("spectral_filter_backward", h, **_filter(h, mlp, *inputs), **grads, **sums)
    return sums["partial"]


def indexed_forward(h: Tensor, *arguments: Any) -> None:
    *inputs, out_inv, out_var = arguments
    launch("indexed_filter", h, **_indexed(h, *inputs), out_inv=out_inv, out_var=out_var)


def indexed_backward(h: Tensor, index: Tensor, mlp: Mlp, tau: float, *arguments: Any) -> Tensor:
    grads = dict(zip(("grad_inv", "grad_var", "grad_h"), arguments, strict=True))
    sums = _partials(mlp, *index.shape)
    launch("indexed_filter_backward", h, **_indexed(h, index, mlp, tau), **grads, **sums)
    return sums["partial"]


def mask_forward(h: Tensor, mask: Tensor, out: Tensor) -> None:
    strides = [0 if mask.shape[axis] == 1 else mask.stride(axis) for axis in range(3)]
    operand = mask, *strides[:2]
    launch(
        "spectral_mask",
        h,
        signal=_signal(h, h.shape),
        mask=operand,
        per_channel=strides[2],
        out=out,
    )


def mask_gradient(g: Tensor, h: Tensor, out: Tensor) -> None:
    launch(
        "spectral_mask_gradient", h, signal=_signal(h, h.shape), g=g, width=out.shape[2], out=out
    )


def _launch_loss(name: str, logits: Tensor, target: Tensor, state: Tensor, **tensors: Any) -> None:
    classes = logits.shape[1] if target.dtype == torch.int64 else 0
    samples = _loss_state.gates_in(state) // max(classes, 1)
    problem = logits, target, state, logits.shape[0], classes, samples
    launch(name, logits, problem=problem, **tensors)


def forward(logits: Tensor, variant: Tensor, target: Tensor, loss: Tensor, state: Tensor) -> None:
    _launch_loss("invariance_loss", logits, target, state, variant_logits=variant, loss=loss)


def backward(grad: Tensor, logits: Tensor, target: Tensor, state: Tensor, out: Tensor) -> None:
    _launch_loss("invariance_loss_backward", logits, target, state, grad_loss=grad, out=out)
