"""Launches the C++ spectral and loss kernels, with the same functions as `_triton` has."""

from typing import Any

import torch
from torch import Tensor

from . import _loss_state
from ._backend import accumulator, launch
from ._basis import fourier_basis

# The kernels multiply by the Fourier matrix, which past this length loses to an FFT.
_LONGEST_TRANSFORM = 1024
# Weight gradients are summed in up to this many parts, whatever the number of threads, so that
# their bits do not depend on it. A part costs a copy of the weights, so there are fewer if those
# would pass the first number of values, unless each has this many rows of `h` to pay for it.
_MOST_PARTS, _ROWS_IN_A_PART = 128, 1024
_FREE_PARTIAL_VALUES, _MOST_PARTIAL_VALUES = 2**19, 2**24


def fits(length: int, window: int) -> bool:
    return (window or length) <= _LONGEST_TRANSFORM


def _signal(h: Tensor, window: int = 0) -> tuple:
    return h, fourier_basis(window or h.shape[0], accumulator(h.dtype), h.device), *h.shape


def _launch_filter(name: str, inputs: list, **tensors: Any) -> None:
    h, w1, b1, w2, b2, tau, window, split = inputs
    mlp = w1, b1, w2, b2, w1.shape[0], tau
    launch(name, h, signal=_signal(h, window), mlp=mlp, window=window, split=split, **tensors)


def filter_forward(*arguments: Any) -> None:
    *inputs, out_inv, out_var = arguments
    _launch_filter("spectral_filter", inputs, out_inv=out_inv, out_var=out_var)


def filter_backward(*arguments: Any) -> Tensor:
    *inputs, grad_inv, grad_var, grad_h = arguments
    h, w1, b1, w2, b2, *_ = inputs
    size = sum(each.numel() for each in (w1, b1, w2, b2))
    affordable = max(_FREE_PARTIAL_VALUES // size, h.shape[0] * h.shape[1] // _ROWS_IN_A_PART)
    parts = min(affordable, _MOST_PARTS, _MOST_PARTIAL_VALUES // size)
    parts = min(max(parts - parts % 2, 2), -(-h.shape[1] // 16))  # even, and at most one for a tile
    partial = w1.new_empty(parts, size)
    grads = {"grad_inv": grad_inv, "grad_var": grad_var, "grad_h": grad_h}
    _launch_filter("spectral_filter_backward", inputs, **grads, partial=partial, parts=parts)
    return partial


def mask_forward(h: Tensor, mask: Tensor, out: Tensor) -> None:
    strides = [0 if mask.shape[axis] == 1 else mask.stride(axis) for axis in range(3)]
    operand = mask, *strides[:2]
    launch("spectral_mask", h, signal=_signal(h), mask=operand, per_channel=strides[2], out=out)


def mask_gradient(g: Tensor, h: Tensor, out: Tensor) -> None:
    launch("spectral_mask_gradient", h, signal=_signal(h), g=g, width=out.shape[2], out=out)


def _launch_loss(name: str, logits: Tensor, target: Tensor, state: Tensor, **tensors: Any) -> None:
    classes = logits.shape[1] if target.dtype == torch.int64 else 0
    samples = _loss_state.gates_in(state) // max(classes, 1)
    problem = logits, target, state, logits.shape[0], classes, samples
    launch(name, logits, problem=problem, **tensors)


def forward(logits: Tensor, variant: Tensor, target: Tensor, loss: Tensor, state: Tensor) -> None:
    _launch_loss("invariance_loss", logits, target, state, variant_logits=variant, loss=loss)


def backward(grad: Tensor, logits: Tensor, target: Tensor, state: Tensor, out: Tensor) -> None:
    _launch_loss("invariance_loss_backward", logits, target, state, grad_loss=grad, out=out)
