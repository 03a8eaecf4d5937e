"""Keeps tracers, transforms and autograd out of the preparation of a graph."""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from . import _transforms
from ._transforms import NO_JIT_TRACE, has_tangent, may_be_transformed, save_nothing


class _Unwrapped(Function):
    """Calls a function below every transform, where tensors have memory that a kernel can read."""

    @staticmethod
    def forward(function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
        return types.SimpleNamespace(value=function(*args, **kwargs))  # which no transform wraps

    setup_context = staticmethod(save_nothing)

    @staticmethod
    def vmap(*arguments: Any) -> tuple:
        raise ValueError("vmap cannot map over a graph's edges, times or fixed weights")


def _refuse_recording() -> None:
    """A record of torch's ops would lack the kernels, and so read memory that nothing wrote."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if torch.compiler.is_exporting() or get_proxy_mode() is not None:
        raise RuntimeError(
            "preparing a graph reads its edges, so it cannot be exported or traced: prepare it "
            "first, with stamp_graph or snapshot_graph, and pass the result in"
        )


def untraced[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Keeps tracers and transforms out of a function that prepares a graph from tensors' values.

    Its results are constants, and ordinary tensors that a later backward pass may save.
    """

    def ordinary(*args: P.args, **kwargs: P.kwargs) -> R:
        if not torch.is_inference_mode_enabled():
            return function(*args, **kwargs)
        with torch.inference_mode(False), torch.no_grad():
            return function(*args, **kwargs)

    def eager(*args: P.args, **kwargs: P.kwargs) -> R:
        if torch.jit.is_tracing():
            raise RuntimeError(NO_JIT_TRACE)
        if not _transforms.FAST or torch._C._len_torch_dispatch_stack():
            _refuse_recording()
        if may_be_transformed():
            return _Unwrapped.apply(ordinary, args, kwargs).value
        return ordinary(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(eager)(*args, **kwargs)
        return eager(*args, **kwargs)

    return call


class _Constant(Function):
    @staticmethod
    def forward(value: Tensor, message: str) -> Tensor:
        return value.new_empty(0)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        value, ctx.message = inputs
        if value.requires_grad:
            raise ValueError(ctx.message)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise ValueError(ctx.message)

    generate_vmap_rule = True


def refuse_derivatives(value: Tensor, message: str) -> None:
    """Raises if autograd, or any transform at work, follows `value`."""
    if not torch.is_grad_enabled():
        if has_tangent(value):
            raise ValueError(message)
    elif value.requires_grad:
        raise ValueError(message)
    elif may_be_transformed():
        _Constant.apply(value, message)
