"""The linear maps at the start of a layer. On the CPU, narrow ones run as one kernel."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._backend import dense, launch
from .._library import define

_WIDEST = 64  # Past this width the weights leave L1, and BLAS is at its best.
_ROWS_IN_A_PART, _MOST_PARTS = 1024, 256  # The parts fix the order of the gradient's sum.


def _projection(x: Tensor, weight: Tensor, first: int) -> tuple:
    rows, second = x.numel() // x.shape[-1], weight.shape[0] - first
    parts = min(-(-rows // _ROWS_IN_A_PART), _MOST_PARTS)
    return dense(x), dense(weight), rows, x.shape[-1], first, second, parts


def _forward_fake(x: Tensor, weight: Tensor, bias: Tensor | None, first: int) -> tuple:
    return tuple(x.new_empty(*x.shape[:-1], size) for size in (first, weight.shape[0] - first))


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, first: int) -> tuple:
    one, two = _forward_fake(x, weight, bias, first)
    projection, bias = _projection(x, weight, first), None if bias is None else dense(bias)
    launch("project", x, projection=projection, bias=bias, out_first=one, out_second=two)
    return one, two


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.save_for_backward(*inputs[:2])


def _differentiate(ctx: Any, one: Tensor, two: Tensor) -> tuple:
    x, weight = ctx.saved_tensors
    grad_bias = one.flatten(0, -2).sum(0) if ctx.needs_input_grad[2] else None
    if not torch.is_grad_enabled():
        return *_backward(x, weight, one, two), grad_bias, None
    grad = torch.cat([one, two], -1)  # A second derivative is wanted.
    return grad @ weight, grad.flatten(0, -2).t() @ x.flatten(0, -2), grad_bias, None


def _gradients_fake(x: Tensor, weight: Tensor, *grads: Tensor) -> tuple:
    return x.new_empty(x.shape), weight.new_empty(weight.shape)


def _gradients(x: Tensor, weight: Tensor, one: Tensor, two: Tensor) -> tuple:
    projection = _projection(x, weight, one.shape[-1])
    grad_x, partial = x.new_empty(x.shape), x.new_empty(projection[-1], *weight.shape)
    grads = {"grad_first": dense(one), "grad_second": dense(two), "grad_x": grad_x}
    launch("project_backward", x, projection=projection, **grads, partial=partial)
    return grad_x, partial.sum(0)


_project = define(
    "project(Tensor x, Tensor weight, Tensor? bias, SymInt first) -> (Tensor, Tensor)",
    _forward,
    _forward_fake,
    _save,
    _differentiate,
)
_backward = define(
    "project_backward(Tensor x, Tensor weight, Tensor one, Tensor two) -> (Tensor, Tensor)",
    _gradients,
    _gradients_fake,
)


def project(
    x: Tensor, weight: Tensor, bias: Tensor | None, extra: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """`linear(x, weight, bias)` and `linear(x, extra)`, which is empty with no `extra`."""
    extra = weight[:0] if extra is None else extra
    if (
        x.is_cpu
        and weight.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and (bias is None or (bias.is_cpu and bias.dtype == x.dtype and len(bias) == len(weight)))
        and x.dim() > 1
        and x.numel() > 0
        and x.shape[-1] == weight.shape[1]
        and max(weight.shape[0], weight.shape[1]) <= _WIDEST
        and not torch.is_autocast_enabled("cpu")
    ):
        return _project(x, torch.cat([weight, extra]), bias, weight.shape[0])
    return functional.linear(x, weight, bias), functional.linear(x, extra)
