"""The linear maps at the start of a layer. On the CPU, narrow ones run as one kernel."""

from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._backend import cast, dense, launch
from .._library import define

# Past these widths BLAS is at its best; sooner for bfloat16, which has products of its own.
_WIDEST = {torch.float32: 64, torch.float16: 64, torch.bfloat16: 32}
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
    if torch.is_grad_enabled():  # A second derivative is wanted.
        grad = torch.cat([one, two], -1).float()
        grad_x, rows = (grad @ weight).to(x.dtype), grad.flatten(0, -2).t()
        grad_weight, grad_bias = rows @ x.flatten(0, -2).float(), rows[: one.shape[-1]].sum(1)
    else:
        grad_x, flat = _backward(x, weight, one, two)
        grad_weight, grad_bias = flat.split_with_sizes([weight.numel(), one.shape[-1]])
    return grad_x, grad_weight.view_as(weight), grad_bias if ctx.needs_input_grad[2] else None, None


def _gradients_fake(x: Tensor, weight: Tensor, one: Tensor, two: Tensor) -> tuple:
    return x.new_empty(x.shape), weight.new_empty(weight.numel() + one.shape[-1])


def _gradients(x: Tensor, weight: Tensor, one: Tensor, two: Tensor) -> tuple:
    projection = _projection(x, weight, one.shape[-1])
    grad_x = x.new_empty(x.shape)
    partial = weight.new_empty(projection[-1], weight.numel() + one.shape[-1])
    grads = {"grad_first": dense(one), "grad_second": dense(two), "grad_x": grad_x}
    launch("project_backward", x, projection=projection, **grads, partial=partial)
    return grad_x, partial.sum(0)


# The weight and the bias are float32.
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
    dtype = x.dtype
    given = (each for each in (x, weight, bias, extra) if each is not None)
    ours = all(each.is_cpu and each.dtype == dtype for each in given)
    ours = ours and not torch.is_autocast_enabled("cpu")
    if (
        ours
        and x.dim() > 1
        and x.numel() > 0
        and x.shape[-1] == weight.shape[1]
        and weight.shape[0] > 0
        and max(weight.shape[0], weight.shape[1]) <= _WIDEST.get(dtype, 0)
        and (bias is None or bias.shape == weight.shape[:1])
    ):
        both = weight if extra is None else torch.cat([weight, extra])
        bias = None if bias is None else cast(bias, torch.float32)
        return _project(x, cast(both, torch.float32), bias, weight.shape[0])
    if ours and dtype == torch.float16:
        # Most processors have no float16 products, and torch's stand-in is many times slower.
        x, weight = x.float(), weight.float()
        bias, extra = (None if each is None else each.float() for each in (bias, extra))
        one, two = project(x, weight, bias, extra)
        return one.half(), two.half()
    two = x.new_empty(*x.shape[:-1], 0) if extra is None else functional.linear(x, extra)
    return functional.linear(x, weight, bias), two


def is_plain(layer: nn.Module | None) -> TypeGuard[nn.Linear]:
    """Whether `project` can stand for a call of `layer`: it is not lazy, wrapped or hooked."""
    return type(layer) is nn.Linear and not (
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
    )


def linear(layer: nn.Module, x: Tensor) -> Tensor:
    return project(x, layer.weight, layer.bias)[0] if is_plain(layer) else layer(x)
