"""The linear maps at the start of a layer. On the CPU, narrow ones run as one kernel."""

from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional

from .._backend import cast, dense, launch
from .._library import define
from .._transforms import may_be_transformed

# Past these widths BLAS is at its best; sooner for bfloat16, which has products of its own.
_WIDEST = {torch.float32: 64, torch.float16: 64, torch.bfloat16: 32}
_FEWEST_VALUES = 2**14  # On fewer, calling the kernel from Python costs more than it saves.
_ROWS_IN_A_PART, _MOST_PARTS = 1024, 256  # The parts fix the order of the gradient's sum.


class _Projection(NamedTuple):
    """The C++ `Projection`."""

    x: Tensor
    weight: Tensor
    rows: int
    width: int
    first: int
    second: int
    parts: int


def _projection(x: Tensor, weight: Tensor, first: int) -> _Projection:
    rows, second = x.numel() // x.shape[-1], weight.shape[0] - first
    parts = min(-(-rows // _ROWS_IN_A_PART), _MOST_PARTS)
    return _Projection(dense(x), dense(weight), rows, x.shape[-1], first, second, parts)


def _forward_fake(x: Tensor, weight: Tensor, bias: Tensor | None, first: int) -> tuple:
    return tuple(x.new_empty(*x.shape[:-1], size) for size in (first, weight.shape[0] - first))


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None, first: int) -> tuple:
    one, two = _forward_fake(x, weight, bias, first)
    projection, bias = _projection(x, weight, first), None if bias is None else dense(bias)
    launch("project", x, projection=projection, bias=bias, out_first=one, out_second=two)
    return one, two


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    x, weight, _, _ = inputs
    ctx.save_for_backward(x, weight)


def _differentiate(ctx: Any, one: Tensor, two: Tensor) -> tuple:
    x, weight = ctx.saved_tensors
    if torch.is_grad_enabled():  # A second derivative is wanted.
        grad = torch.cat([one, two], -1).float()
        grad_x, rows = (grad @ weight).to(x.dtype), grad.flatten(0, -2).t()
        grad_weight, grad_bias = rows @ x.flatten(0, -2).float(), rows[: one.shape[-1]].sum(1)
    else:
        grad_x, flat = _backward(x, weight, one, two)
        grad_weight, grad_bias = flat.split_with_sizes([weight.numel(), one.shape[-1]])
    _, _, needs_bias, _ = ctx.needs_input_grad
    return grad_x, grad_weight.view_as(weight), grad_bias if needs_bias else None, None


def _gradients_fake(x: Tensor, weight: Tensor, one: Tensor, two: Tensor) -> tuple:
    return x.new_empty(x.shape), weight.new_empty(weight.numel() + one.shape[-1])


def _gradients(x: Tensor, weight: Tensor, one: Tensor, two: Tensor) -> tuple:
    projection = _projection(x, weight, one.shape[-1])
    grad_x = x.new_empty(x.shape)
    partial = weight.new_empty(projection.parts, weight.numel() + one.shape[-1])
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


def _all_on_cpu(x: Tensor, *others: Tensor | None) -> bool:
    """Whether they are CPU tensors of one dtype, which autocast is not going to change."""
    alike = all(each is None or (each.is_cpu and each.dtype == x.dtype) for each in others)
    return alike and x.is_cpu and not torch.is_autocast_enabled("cpu")


def is_fused(x: Tensor, weight: Tensor, *others: Tensor | None) -> bool:
    """Whether `project` runs its kernel on these."""
    return (
        x.numel() >= _FEWEST_VALUES
        and x.dim() > 1
        and x.shape[-1] == weight.shape[1]
        and weight.shape[0] > 0
        and max(weight.shape[0], weight.shape[1]) <= _WIDEST.get(x.dtype, 0)
        and _all_on_cpu(x, weight, *others)
        and not may_be_transformed()  # BLAS has a rule for every transform.
    )


def _widens(x: Tensor, *others: Tensor | None) -> bool:
    """Most processors have no float16 products, and torch's stand-in is many times slower."""
    return x.dtype == torch.float16 and _all_on_cpu(x, *others)


def project(
    x: Tensor, weight: Tensor, bias: Tensor | None, extra: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """`linear(x, weight, bias)`, and `linear(x, extra)` if there is an `extra`."""
    if is_fused(x, weight, bias, extra) and (bias is None or bias.shape == weight.shape[:1]):
        both = weight if extra is None else torch.cat([weight, extra])
        bias = None if bias is None else cast(bias, torch.float32)
        one, two = _project(x, cast(both, torch.float32), bias, weight.shape[0])
        return one, None if extra is None else two
    if _widens(x, weight, bias, extra):
        bias, extra = (None if each is None else each.float() for each in (bias, extra))
        one, two = project(x.float(), weight.float(), bias, extra)
        return one.half(), None if two is None else two.half()
    return functional.linear(x, weight, bias), None if extra is None else functional.linear(
        x, extra
    )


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


def add_into(out: Tensor, other: Tensor) -> Tensor:
    """`out + other`, in place unless `other` has axes that `out` lacks, as under `vmap` it may."""
    fits = other.dim() == 1 or other.shape == out.shape
    return out.add_(other) if fits and not may_be_transformed() else out + other


def add_linear(out: Tensor, layer: nn.Module, x: Tensor) -> Tensor:
    """`out += layer(x)`, with no tensor in between where BLAS can add to its result."""
    if is_plain(layer) and layer.bias is None and x.dim() == out.dim() == 2:
        weight = layer.weight
        is_blas = out.dtype == x.dtype == weight.dtype and not _widens(x, weight)
        if is_blas and not is_fused(x, weight) and not may_be_transformed():
            return out.addmm_(x, weight.t())
    return add_into(out, linear(layer, x))
