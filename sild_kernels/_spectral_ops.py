"""The autograd ops behind `spectral.py`, over the C++ or the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from . import _backend, _cpu_tiles
from ._backend import accumulator, dense, on_device
from ._library import define
from ._transforms import bilinear


def kernels(device: torch.device) -> Any:
    """The module that launches the spectral kernels on `device`."""
    if _backend.dense_path(device) == "cpu":
        return _cpu_tiles
    from ._triton import spectral

    return spectral


def _filter_fake(h: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *_, split = rest
    shape, dtype = tuple(h.shape), h.dtype
    if split:
        shape, dtype = (shape[0] // 2 + 1, *shape[1:], 2), accumulator(dtype)
    return h.new_empty(shape, dtype=dtype), h.new_empty(shape, dtype=dtype)


def _filter(*inputs: Any) -> tuple[Tensor, Tensor]:
    h, *mlp, tau, window, split = inputs
    outputs = _filter_fake(*inputs)
    with on_device(h.device):
        kernels(h.device).filter_forward(dense(h), *map(dense, mlp), tau, window, split, *outputs)
    return outputs


def _filter_save(ctx: Any, inputs: tuple, output: Any) -> None:
    *tensors, tau, window, split = inputs
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors)
    ctx.settings = tau, window, split


def _filter_differentiate(ctx: Any, grad_inv: Tensor | None, grad_var: Tensor | None) -> tuple:
    if grad_inv is None and grad_var is None:
        return (None,) * len(ctx.needs_input_grad)
    h, *parameters = ctx.saved_tensors
    grad_h, flat = _filter_backward(h, *parameters, *ctx.settings, grad_inv, grad_var)
    parts = flat.split([each.numel() for each in parameters])
    grads = (part.view_as(each) for part, each in zip(parts, parameters, strict=True))
    return grad_h, *grads, None, None, None


def _filter_gradients_fake(
    h: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, *rest: Any
) -> tuple[Tensor, Tensor]:
    return h.new_empty(h.shape), w1.new_empty(sum(each.numel() for each in (w1, b1, w2, b2)))


def _filter_gradients(*inputs: Any) -> tuple[Tensor, Tensor]:
    h, *mlp, tau, window, split, grad_inv, grad_var = inputs
    grads = (None if grad is None else dense(grad) for grad in (grad_inv, grad_var))
    grad_h = h.new_empty(h.shape)
    with on_device(h.device):
        backward = kernels(h.device).filter_backward
        partial = backward(dense(h), *map(dense, mlp), tau, window, split, *grads, grad_h)
    return grad_h, partial.sum(0)


_INPUTS = "Tensor h, Tensor w1, Tensor b1, Tensor w2, Tensor b2, float tau, int window, bool split"
# `window` is 0 for the whole sequence. With `split`, the outputs are spectra, [K, N, D, 2].
apply_filter = define(
    f"spectral_filter({_INPUTS}) -> (Tensor, Tensor)",
    _filter,
    _filter_fake,
    _filter_save,
    _filter_differentiate,
)
_filter_backward = define(
    f"spectral_filter_backward({_INPUTS}, Tensor? grad_inv, Tensor? grad_var) -> (Tensor, Tensor)",
    _filter_gradients,
    _filter_gradients_fake,
)


def _mask_fake(h: Tensor, mask: Tensor) -> Tensor:
    return h.new_empty(h.shape)


def _mask(h: Tensor, mask: Tensor) -> Tensor:
    out = _mask_fake(h, mask)
    expanded = dense(mask).expand(h.shape[0] // 2 + 1, *h.shape[1:])
    with on_device(h.device):
        kernels(h.device).mask_forward(dense(h), expanded, out)
    return out


def _save_two(ctx: Any, inputs: tuple, output: Tensor) -> None:
    first, second, *_ = inputs
    ctx.save_for_backward(first, second)


def _mask_differentiate(ctx: Any, grad: Tensor) -> tuple:
    (h, mask), (needs_h, needs_mask) = ctx.saved_tensors, ctx.needs_input_grad
    grad_h = apply_mask(grad, mask) if needs_h else None  # It is self-adjoint.
    if not needs_mask:
        return grad_h, None
    return grad_h, _correlate(grad, h, mask.shape[2]).sum_to_size(mask.shape)


def _correlation_fake(g: Tensor, h: Tensor, width: int) -> Tensor:
    return h.new_empty(h.shape[0] // 2 + 1, h.shape[1], width, dtype=accumulator(h.dtype))


def _correlation(g: Tensor, h: Tensor, width: int) -> Tensor:
    out = _correlation_fake(g, h, width)
    with on_device(h.device):
        kernels(h.device).mask_gradient(dense(g), dense(h), out)
    return out


def _correlation_differentiate(ctx: Any, grad: Tensor) -> tuple:
    g, h = ctx.saved_tensors
    return apply_mask(h, grad), apply_mask(g, grad), None


apply_mask = define(
    "spectral_mask(Tensor h, Tensor mask) -> Tensor",
    _mask,
    _mask_fake,
    _save_two,
    _mask_differentiate,
    bilinear,
)
# The derivative of <g, spectral_mask(h, mask)> by a mask that is `width` (D or 1) wide.
_correlate = define(
    "spectral_mask_gradient(Tensor g, Tensor h, SymInt width) -> Tensor",
    _correlation,
    _correlation_fake,
    _save_two,
    _correlation_differentiate,
    bilinear,
)
