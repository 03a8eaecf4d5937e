"""Runs a layer's `nn.Linear` parts on the projection kernel, where that changes nothing else."""

from typing import TypeGuard

from torch import Tensor, nn

from .._projection import is_fused, project, widens
from .._transforms import may_be_transformed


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
        is_blas = out.dtype == x.dtype == weight.dtype and not widens(x, weight)
        if is_blas and not is_fused(x, weight) and not may_be_transformed():
            return out.addmm_(x, weight.t())
    return add_into(out, linear(layer, x))
