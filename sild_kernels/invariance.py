"""SILD's invariance loss (Eq. 8 and 9) in O(P + S) memory."""

from typing import Any

import torch
from torch import Tensor

from . import _backend, _checks, _cpu_tiles, _loss_state, reference
from ._backend import accumulator, dense, on_device
from ._library import define


def _kernels(device: torch.device) -> Any:
    if _backend.dense_path(device) == "cpu":
        return _cpu_tiles
    from ._triton import invariance

    return invariance


def _check_target(logits: Tensor, target: Tensor) -> None:
    if logits.dim() == 2:
        _checks.ids("target", target, logits.shape[1], "class")
    elif not (good := (target >= 0) & (target <= 1)).all():
        raise ValueError(f"target must be from 0 to 1, got {target[~good][0].item()}")


def _forward_fake(logits: Tensor, variant: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return logits.new_empty((), dtype=accumulator(logits.dtype)), _loss_state.blank(variant)


def _forward(logits: Tensor, variant: Tensor, target: Tensor, validate: bool) -> tuple:
    if validate:
        _check_target(logits, target)
    outputs = _forward_fake(logits, variant)
    with on_device(logits.device):
        _kernels(logits.device).forward(*map(dense, (logits, variant, target)), *outputs)
    return outputs


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    (logits, _, target, _), (_, state) = inputs, output
    ctx.mark_non_differentiable(state)
    ctx.save_for_backward(logits, target, state)


def _differentiate(ctx: Any, grad: Tensor, _: Tensor) -> tuple:
    return _backward(grad, *ctx.saved_tensors), None, None, None


def _gradient_fake(grad: Tensor, logits: Tensor, *rest: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _gradient(*inputs: Tensor) -> Tensor:
    out = _gradient_fake(*inputs)
    with on_device(out.device):
        _kernels(out.device).backward(*map(dense, inputs), out)
    return out


_loss = define(
    "invariance_loss(Tensor logits, Tensor variant_logits, Tensor target, bool validate)"
    " -> (Tensor, Tensor)",
    _forward,
    _forward_fake,
    _save,
    _differentiate,
)
_backward = define(
    "invariance_loss_backward(Tensor grad, Tensor logits, Tensor target, Tensor state) -> Tensor",
    _gradient,
    _gradient_fake,
)


def invariance_loss(
    logits: Tensor, variant_logits: Tensor, target: Tensor, *, validate: bool = True
) -> Tensor:
    """The unbiased variance over s of `loss(logits * sigmoid(variant_logits[s]), target)`.

    Args:
        logits: `[P, C]` for mean cross-entropy, or `[P]` for mean binary cross-entropy. A
            logit of `-inf` masks its class.
        variant_logits: `[S, C]` or `[S]`, with S at least 2. It gets no gradient.
        target: `[P]`: classes, or in the binary form numbers from 0 to 1. It gets no gradient.
        validate: Check `target`, which synchronises with a GPU. Without the check, a class that
            is out of range gives NaN.

    Returns:
        A scalar: float64 if `logits` is, else float32, since the variance is often tiny.

    Examples:
        >>> invariance_loss(torch.tensor([2.0]), torch.tensor([-1.0, 1.0]), torch.tensor([1.0]))
        tensor(0.0316)
    """
    _checks.tensor("logits", logits)
    if logits.dim() not in (1, 2) or logits.numel() == 0:
        raise ValueError(f"logits must be [P] or [P, C] and not empty, got {list(logits.shape)}")
    _checks.companion("variant_logits", variant_logits, "logits", logits)
    _checks.shape("variant_logits", variant_logits, "S", *logits.shape[1:])
    if variant_logits.shape[0] < 2:
        raise ValueError(f"variant_logits must hold at least 2 samples, got {len(variant_logits)}")
    binary = logits.dim() == 1
    labels = (*_checks.INDICES, torch.int16, torch.int8, torch.uint8)
    _checks.tensor("target", target, (*_checks.FLOATS, *labels, torch.bool) if binary else labels)
    _checks.shape("target", target, logits.shape[0])
    _checks.device("target", target, "logits", logits.device)
    target = _checks.plain(target).detach().to(accumulator(logits.dtype) if binary else torch.int64)
    if _backend.dense_path(logits.device) == "reference":
        if validate:
            _check_target(logits, target)
        return reference.invariance_loss(logits, variant_logits, target)
    return _loss(logits, variant_logits.detach().double(), target, validate)[0]
