"""The autograd ops behind `spectral.py`, over the C++ or the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from . import _backend, _cpu_tiles
from ._backend import accumulator, all_dense, cast, dense, on_device
from ._gather import edge_sum
from ._library import define
from ._mlp import Mlp
from ._transforms import bilinear


def kernels(device: torch.device) -> Any:
    """The module that launches the spectral kernels on `device`."""
    if _backend.dense_path(device) == "cpu":
        return _cpu_tiles
    from ._triton import spectral

    return spectral


def _save_tensors(ctx: Any, inputs: tuple, output: Any) -> None:
    """The tensors come first, and the settings from `tau` on."""
    count = next(i for i, each in enumerate(inputs) if not isinstance(each, Tensor | None))
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:count])
    ctx.settings = inputs[count:]


def _blank_gradients(h: Tensor, mlp: Mlp) -> tuple[Tensor, Tensor]:
    return h.new_empty(h.shape), mlp.w1.new_empty(mlp.size)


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
        kernels(h.device).filter_forward(
            dense(h), Mlp(*all_dense(*mlp)), tau, window, split, *outputs
        )
    return outputs


def _filter_differentiate(ctx: Any, grad_inv: Tensor | None, grad_var: Tensor | None) -> tuple:
    if grad_inv is None and grad_var is None:
        return (None,) * len(ctx.needs_input_grad)
    h, *mlp = ctx.saved_tensors
    grad_h, row = _filter_backward(h, *mlp, *ctx.settings, grad_inv, grad_var)
    return grad_h, *Mlp(*mlp).gradients(row), None, None, None


def _filter_gradients_fake(*inputs: Any) -> tuple[Tensor, Tensor]:
    h, *mlp, _tau, _window, _split, _grad_inv, _grad_var = inputs
    return _blank_gradients(h, Mlp(*mlp))


def _filter_gradients(*inputs: Any) -> tuple[Tensor, Tensor]:
    h, *mlp, tau, window, split, grad_inv, grad_var = inputs
    grads, grad_h = all_dense(grad_inv, grad_var), h.new_empty(h.shape)
    with on_device(h.device):
        backward = kernels(h.device).filter_backward
        partial = backward(dense(h), Mlp(*all_dense(*mlp)), tau, window, split, *grads, grad_h)
    return grad_h, partial.sum(0)


_MLP = "Tensor w1, Tensor b1, Tensor w2, Tensor b2, Tensor? gate, float tau"
_INPUTS = f"Tensor h, {_MLP}, int window, bool split"
_GRADS = "Tensor? grad_inv, Tensor? grad_var"
# `window` is 0 for the whole sequence. With `split`, the outputs are spectra, [K, N, D, 2].
apply_filter = define(
    f"spectral_filter({_INPUTS}) -> (Tensor, Tensor)",
    _filter,
    _filter_fake,
    _save_tensors,
    _filter_differentiate,
)
_filter_backward = define(
    f"spectral_filter_backward({_INPUTS}, {_GRADS}) -> (Tensor, Tensor)",
    _filter_gradients,
    _filter_gradients_fake,
)


def _indexed_fake(h: Tensor, index: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    shape = index.shape[1], h.shape[1]
    return h.new_empty(shape), h.new_empty(shape)


def check_index(index: Tensor, rows: int) -> None:
    """Synchronises."""
    if index.numel() and (largest := int(index.max())) >= rows:
        raise ValueError(f"index holds the row {largest}, but h has {rows} rows")


def _indexed(*inputs: Any) -> tuple[Tensor, Tensor]:
    h, index, *mlp, tau, validate = inputs
    if validate:
        check_index(index, h.shape[0])
    outputs = _indexed_fake(*inputs)
    with on_device(h.device):
        kernels(h.device).indexed_forward(
            *all_dense(h, index), Mlp(*all_dense(*mlp)), tau, *outputs
        )
    return outputs


def _indexed_differentiate(ctx: Any, grad_inv: Tensor | None, grad_var: Tensor | None) -> tuple:
    if grad_inv is None and grad_var is None:
        return (None,) * len(ctx.needs_input_grad)
    (h, index, *mlp), (tau, _validate) = ctx.saved_tensors, ctx.settings
    grad_h, row = _indexed_backward(h, index, *mlp, tau, grad_inv, grad_var)
    return grad_h, None, *Mlp(*mlp).gradients(row), None, None


def _sum_by_row(values: Tensor, index: Tensor, rows: int) -> Tensor:
    """From `[W, Q, D]`, which is zero where the index names no row, to `[rows, D]`."""
    row = index.flatten()
    place = torch.arange(row.shape[0], dtype=row.dtype, device=row.device)
    return edge_sum(values.flatten(0, 1), values.new_ones(row.shape), row, place, rows, [], False)


def _indexed_gradients_fake(*inputs: Any) -> tuple[Tensor, Tensor]:
    h, _index, *mlp, _tau, _grad_inv, _grad_var = inputs
    return _blank_gradients(h, Mlp(*mlp))


def _indexed_gradients(*inputs: Any) -> tuple[Tensor, Tensor]:
    h, index, *mlp, tau, grad_inv, grad_var = inputs
    grads = all_dense(grad_inv, grad_var)
    grad_windows = h.new_empty(*index.shape, h.shape[1], dtype=accumulator(h.dtype))
    with on_device(h.device):
        backward = kernels(h.device).indexed_backward
        partial = backward(*all_dense(h, index), Mlp(*all_dense(*mlp)), tau, *grads, grad_windows)
    return cast(_sum_by_row(grad_windows, index, h.shape[0]), h.dtype), partial.sum(0)


# The last sample of each window `h[index[:, q]]`.
apply_indexed = define(
    f"indexed_filter(Tensor h, Tensor index, {_MLP}, bool validate) -> (Tensor, Tensor)",
    _indexed,
    _indexed_fake,
    _save_tensors,
    _indexed_differentiate,
)
_indexed_backward = define(
    f"indexed_filter_backward(Tensor h, Tensor index, {_MLP}, {_GRADS}) -> (Tensor, Tensor)",
    _indexed_gradients,
    _indexed_gradients_fake,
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
