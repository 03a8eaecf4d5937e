"""Turns a kernel launch into an autograd op that `torch.compile` and `torch.func` can use."""

import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from . import _transforms
from ._transforms import (
    NO_JIT_TRACE,
    has_tangent,
    in_rule,
    map_in_turn,
    may_be_transformed,
    save_nothing,
    transformable,
    vmap_rule,
)

_LIBRARY = torch.library.Library("sild_kernels", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# `torch.compile` keeps backward graphs on disk under a key that sees only the forward graph.
# Without this tag, an upgrade would run the previous release's backward passes.
_CHECKSUM = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))
torch.compiler.config.cache_key_tag += f"sild_kernels-{_CHECKSUM:08x}"


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] = save_nothing,
    backward: Callable[..., Any] | None = None,
    tangent: Callable[..., Iterable[Tensor]] | None = None,
    batch: Callable[..., tuple] = map_in_turn,
) -> Callable[..., Any]:
    """Registers `torch.ops.sild_kernels.<name>` and returns the fastest right way to call it.

    Tracing needs the dispatcher. An eager call skips it, which saves most of the host time of a
    small op. A derivative that has no rule raises.

    Args:
        tangent: `tangent(op, inputs, tangents)` gives the terms whose sum is the output's tangent.
            Each must be a result of such an op: see `_transforms._add`.
        batch: `batch(op, size, axes, *inputs)` gives `vmap` the output and its batch axis.
    """
    name = schema.partition("(")[0]
    public_name = name.removesuffix("_backward")

    def refuse(ctx: Any, *grads: Any) -> tuple:
        raise RuntimeError(f"{public_name} has no second derivative")

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = run(*inputs)
        save(ctx, inputs, output)
        return output

    differentiate = backward or refuse

    def traced_backward(ctx: Any, *grads: Any) -> tuple:
        """The dispatcher wants a None for each tensor in a list, not one for the list."""
        results = zip(differentiate(ctx, *grads), ctx.needs_input_grad, strict=True)
        return tuple([None] * len(need) if isinstance(need, list) else got for got, need in results)

    def without_tangents(function: Callable[..., Any]) -> Callable[..., Any]:
        """The dispatcher would drop them without a word."""

        def checked(*inputs: Any) -> Any:
            if _transforms.FAST and forward_ad._current_level >= 0 and not in_rule.get():
                raise RuntimeError(
                    f"{public_name} has no forward-mode derivative once compiled or exported"
                )
            return function(*inputs)

        return checked

    _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, without_tangents(run), "CompositeExplicitAutograd")
    op = getattr(torch.ops.sild_kernels, name).default
    torch.library.register_fake(op, without_tangents(fake), lib=_LIBRARY)
    torch.library.register_autograd(op, traced_backward, setup_context=save, lib=_LIBRARY)
    torch.library.register_vmap(op, vmap_rule(op, batch), lib=_LIBRARY)
    with_rules = transformable(public_name, op, save, differentiate, tangent, batch)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(name, (Function,), methods)
    # Past the checks that `call` makes.
    apply: Any = super(Function, function).apply if _transforms.FAST else None

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            if not _transforms.FAST and any(map(has_tangent, inputs)):
                return torch.compiler.disable(with_rules)(*inputs)
            return op(*inputs)
        if torch.jit.is_tracing():
            raise RuntimeError(NO_JIT_TRACE)
        if may_be_transformed() or in_rule.get():
            return with_rules(*inputs)
        first = inputs[0]
        if type(first) not in _PLAIN_TYPES or first.is_meta or torch._C._len_torch_dispatch_stack():
            return op(*inputs)
        return apply(*inputs) if torch.is_grad_enabled() else run(*inputs)

    return call
