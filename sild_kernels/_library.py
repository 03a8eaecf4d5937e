"""Turns a kernel launch into an autograd op that `torch.compile` can trace."""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch
from torch.autograd import forward_ad

_LIBRARY = torch.library.Library("sild_kernels", "DEF")
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_P = ParamSpec("_P")
_R = TypeVar("_R")

# `torch.compile` keeps backward graphs on disk under a key that sees only the forward graph.
# Without this tag, an upgrade would run the previous release's backward passes.
_CHECKSUM = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))
torch.compiler.config.cache_key_tag += f"sild_kernels-{_CHECKSUM:08x}"


def _save_nothing(ctx: Any, inputs: tuple, output: Any) -> None:
    pass


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] = _save_nothing,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Registers `torch.ops.sild_kernels.<name>` and returns the fastest right way to call it.

    Tracing needs the dispatcher. An eager call skips it, which saves most of the host time of a
    small op. Differentiating an op that has no `backward` raises.
    """
    name = schema.partition("(")[0]

    def refuse(ctx: Any, *grads: Any) -> tuple:
        raise RuntimeError(f"{name.removesuffix('_backward')} has no second derivative")

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = run(*inputs)
        save(ctx, inputs, output)
        return output

    differentiate = backward or refuse

    def traced_backward(ctx: Any, *grads: Any) -> tuple:
        """The dispatcher wants a None for each tensor in a list, not one for the list."""
        results = zip(differentiate(ctx, *grads), ctx.needs_input_grad, strict=True)
        return tuple([None] * len(need) if isinstance(need, list) else got for got, need in results)

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    op = getattr(torch.ops.sild_kernels, name).default
    torch.library.register_fake(op, fake, lib=_LIBRARY)
    torch.library.register_autograd(op, traced_backward, setup_context=save, lib=_LIBRARY)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    apply = super(torch.autograd.Function, function).apply  # Past the checks that `call` makes.

    def call(*inputs: Any) -> Any:
        if (
            torch.compiler.is_compiling()
            or type(inputs[0]) not in _PLAIN_TYPES
            or inputs[0].is_meta
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
        ):
            return op(*inputs)
        if torch.is_grad_enabled() or forward_ad._current_level >= 0:
            return apply(*inputs)
        return run(*inputs)

    return call


def untraced(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Keeps `torch.compile` out of a function that reads tensor values on the host."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return call
