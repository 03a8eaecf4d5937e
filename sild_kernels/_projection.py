"""One or two linear maps of the same rows. Where that beats BLAS, one kernel each way."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import _backend, _cpu_projection
from ._backend import all_dense, cast
from ._library import define
from ._transforms import may_be_transformed

# On AMD's processors torch's BLAS leaves AVX-512 unused, and takes twice as long as the kernel.
_OUTRUNS_BLAS = _backend.native.cpu.amd and "avx512" in _backend.native.cpu.levels
# Past these widths BLAS is at its best; sooner for bfloat16, which has products of its own.
_WIDEST = {torch.float32: 2048 if _OUTRUNS_BLAS else 64, torch.float16: 64, torch.bfloat16: 32}
_FEWEST_VALUES = 2**14  # On fewer, calling the kernel from Python costs more than it saves.
_FEWEST_ROWS = 8  # for each of the narrower side's features, to pay for laying out the weights
_MOST_WEIGHTS = 2**18  # of one map, which must stay in a core's cache


def _kernels(device: torch.device) -> Any:
    if _backend.dense_path(device) == "cpu":
        return _cpu_projection
    from ._triton import projection

    return projection


def _forward_fake(
    x: Tensor, weight: Tensor, bias: Tensor | None, base: Tensor | None, first: int, relu: bool
) -> tuple:
    return tuple(x.new_empty(*x.shape[:-1], size) for size in (first, weight.shape[0] - first))


def _forward(
    x: Tensor, weight: Tensor, bias: Tensor | None, base: Tensor | None, first: int, relu: bool
) -> tuple:
    outputs = _forward_fake(x, weight, bias, base, first, relu)
    with _backend.on_device(x.device):
        _kernels(x.device).project(*all_dense(x, weight, bias, base), relu, *outputs)
    return outputs


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    x, weight, *_, relu = inputs
    ctx.save_for_backward(x, weight, output[0] if relu else None)


def _differentiate(ctx: Any, one: Tensor, two: Tensor) -> tuple:
    x, weight, rectified = ctx.saved_tensors
    needs_x, _, needs_bias, needs_base, *_ = ctx.needs_input_grad
    if torch.is_grad_enabled():  # A second derivative is wanted.
        one = one if rectified is None else one.masked_fill(rectified <= 0, 0)
        grad = torch.cat([one, two], -1).float()
        grad_x, rows = (grad @ weight).to(x.dtype), grad.flatten(0, -2).t()
        grad_weight, grad_bias = rows @ x.flatten(0, -2).float(), rows[: one.shape[-1]].sum(1)
    else:
        masks = needs_base and rectified is not None
        grad_x, masked, flat = _backward(x, weight, one, two, rectified, needs_x, masks)
        grad_weight, grad_bias = flat.split_with_sizes([weight.numel(), one.shape[-1]])
        one = masked if masks else one
    return (
        grad_x if needs_x else None,
        grad_weight.view_as(weight),
        grad_bias if needs_bias else None,
        one if needs_base else None,
        None,
        None,
    )


def _blanks(x: Tensor, one: Tensor, needs_x: bool, masks: bool) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape if needs_x else 0), x.new_empty(one.shape if masks else 0)


def _gradients_fake(x: Tensor, weight: Tensor, one: Tensor, *rest: Any) -> tuple:
    _two, _rectified, needs_x, masks = rest
    return *_blanks(x, one, needs_x, masks), weight.new_empty(weight.numel() + one.shape[-1])


def _gradients(
    x: Tensor,
    weight: Tensor,
    one: Tensor,
    two: Tensor,
    rectified: Tensor | None,
    needs_x: bool,
    masks: bool,
) -> tuple:
    grad_x, masked = _blanks(x, one, needs_x, masks)
    wanted = grad_x if needs_x else None, masked if masks else None
    with _backend.on_device(x.device):
        given = all_dense(x, weight, one, two, rectified)
        partial = _kernels(x.device).project_backward(*given, *wanted)
    return grad_x, masked, partial.sum(0)


# The weight and the bias are float32.
_project = define(
    "project(Tensor x, Tensor weight, Tensor? bias, Tensor? base, SymInt first, bool relu) "
    "-> (Tensor, Tensor)",
    _forward,
    _forward_fake,
    _save,
    _differentiate,
)
_backward = define(
    "project_backward(Tensor x, Tensor weight, Tensor one, Tensor two, Tensor? rectified, "
    "bool needs_x, bool masks) -> (Tensor, Tensor, Tensor)",
    _gradients,
    _gradients_fake,
)


def _alike(x: Tensor, *others: Tensor | None) -> bool:
    """Whether they have one device and dtype, which autocast is not going to change."""
    alike = all(each is None or (each.device, each.dtype) == (x.device, x.dtype) for each in others)
    return alike and not x.is_meta and not torch.is_autocast_enabled(x.device.type)


def _fits(x: Tensor, outputs: list[int]) -> bool:
    width, path = x.shape[-1], _backend.dense_path(x.device)
    if path == "triton":
        return _kernels(x.device).fits(x.dtype, width, outputs)
    narrower, wider = min(width, max(outputs)), max(width, *outputs)
    return (
        path == "cpu"
        and wider <= _WIDEST.get(x.dtype, 0)
        and narrower * wider <= _MOST_WEIGHTS
        and x.numel() // width >= _FEWEST_ROWS * narrower
    )


def is_fused(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, extra: Tensor | None = None
) -> bool:
    """Whether `project` runs its kernel on these."""
    return (
        x.numel() >= _FEWEST_VALUES
        and x.dim() > 1
        and x.shape[-1] == weight.shape[1]
        and weight.shape[0] > 0
        and _alike(x, weight, bias, extra)
        and _fits(x, [weight.shape[0], 0 if extra is None else extra.shape[0]])
        and not may_be_transformed()  # BLAS has a rule for every transform.
    )


def widens(x: Tensor, *others: Tensor | None) -> bool:
    """Most processors have no float16 products, and torch's stand-in is many times slower."""
    return x.dtype == torch.float16 and x.is_cpu and _alike(x, *others)


def project(
    x: Tensor, weight: Tensor, bias: Tensor | None, extra: Tensor | None = None, relu: bool = False
) -> tuple[Tensor, Tensor | None]:
    """`linear(x, weight, bias, relu)`, and `linear(x, extra)` if there is an `extra`."""
    first, by_row = weight.shape[0], bias is not None and bias.dim() > 1
    shape = (*x.shape[:-1], first) if by_row else (first,)
    if is_fused(x, weight, bias, extra) and (bias is None or bias.shape == shape):
        both = weight if extra is None else torch.cat([weight, extra])
        shared = None if bias is None or by_row else cast(bias, torch.float32)
        base = bias if by_row else None
        one, two = _project(x, cast(both, torch.float32), shared, base, first, relu)
        return one, None if extra is None else two
    if widens(x, weight, bias, extra):
        bias, extra = (None if each is None else each.float() for each in (bias, extra))
        one, two = project(x.float(), weight.float(), bias, extra, relu)
        return one.half(), None if two is None else two.half()
    if bias is not None and by_row and x.dim() > 2:  # Only a matrix's product takes such a bias.
        one = functional.linear(x, weight) + bias
    else:
        one = functional.linear(x, weight, bias)
    return one.relu_() if relu else one, None if extra is None else functional.linear(x, extra)
