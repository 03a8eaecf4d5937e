"""Reversible residual layers (Li et al., 2021), whose activations are recomputed, not stored."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]


def couple(steps: Sequence[Step], h: Tensor) -> Tensor:
    """Splits the channels of `h` into (a, b), and maps them to (b, a + step(b)) for each step."""
    a, b = h.chunk(2, dim=1)
    for step in steps:
        a, b = b, a + step(b)
    return torch.cat([a, b], dim=1)


class _Reversible(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, steps: Sequence[Step], h: Tensor, *parameters: Tensor) -> Tensor:
        out = couple(steps, h)
        ctx.steps = steps
        ctx.save_for_backward(out, *parameters)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple:
        out, *parameters = ctx.saved_tensors
        (a, b), (grad_a, grad_b) = out.chunk(2, dim=1), grad.chunk(2, dim=1)
        totals = [torch.zeros_like(each) for each in parameters]
        for step in reversed(ctx.steps):
            with torch.enable_grad():
                given = a.detach().requires_grad_()
                added = step(given)
            back, *parts = torch.autograd.grad(
                added, [given, *parameters], grad_b, allow_unused=True
            )
            for total, part in zip(totals, parts, strict=True):
                if part is not None:
                    total += part
            a, b, grad_a, grad_b = b - added, a, grad_b, grad_a + back
        return None, torch.cat([grad_a, grad_b], dim=1), *totals


def couple_reversibly(steps: Sequence[Step], h: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    """`couple`, storing only its output for the backward pass. No step may be random."""
    return _Reversible.apply(steps, h, *parameters)
