"""Turns a kernel launch into an autograd op that `torch.compile` and `torch.func` can use."""

import contextvars
import functools
import operator
import types
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

_LIBRARY = torch.library.Library("sild_kernels", "DEF")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_P = ParamSpec("_P")
_R = TypeVar("_R")

# `torch.compile` keeps backward graphs on disk under a key that sees only the forward graph.
# Without this tag, an upgrade would run the previous release's backward passes.
_CHECKSUM = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.rglob("*.py")))))
torch.compiler.config.cache_key_tag += f"sild_kernels-{_CHECKSUM:08x}"

_NO_JIT_TRACE = (
    "sild_kernels cannot be traced by torch.jit.trace, which would drop the checks that keep its "
    "kernels in bounds: use torch.export or torch.compile"
)


def _has_private_names() -> bool:
    """Whether this torch has all that the fast path uses. None of it is torch's public API."""
    return (
        hasattr(torch._C, "_len_torch_dispatch_stack")
        and hasattr(torch._C, "_are_functorch_transforms_active")
        and hasattr(forward_ad, "_current_level")
        and hasattr(super(Function, Function), "apply")
    )


_FAST = _has_private_names()
# Set while a rule of a transform runs. What a transform saved keeps its wrapper after the
# transform has ended, and only the dispatcher takes that off.
_in_rule = contextvars.ContextVar("in_rule", default=False)


def _as_rule(function: Callable[_P, _R]) -> Callable[_P, _R]:
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        token = _in_rule.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            _in_rule.reset(token)

    return call


def may_be_transformed() -> bool:
    """False only if neither `torch.func` nor forward mode is at work."""
    return (
        not _FAST or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    )


def _has_tangent(value: Any) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _save_nothing(ctx: Any, inputs: tuple, output: Any) -> None:
    pass


def map_in_turn(op: Callable[..., Any], size: int, axes: tuple, *inputs: Any) -> tuple:
    """The `vmap` rule that suits any op: one call for each member of the batch."""
    results = []
    for member in range(size):
        pairs = zip(inputs, axes, strict=True)
        results.append(op(*(v.select(a, member) if isinstance(a, int) else v for v, a in pairs)))
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results, strict=True))), 0


def bilinear(op: Callable[..., Tensor], inputs: tuple, tangents: tuple) -> list[Tensor]:
    """The `tangent` rule of an op that is linear in each of its first two inputs."""
    (first, second, *rest), (d_first, d_second, *_) = inputs, tangents
    terms = [] if d_first is None else [op(d_first, second, *rest)]
    return terms if d_second is None else [*terms, op(first, d_second, *rest)]


def _vmap_rule(op: Callable[..., Any], batch: Callable[..., tuple]) -> Callable[..., tuple]:
    def rule(info: Any, axes: tuple, *inputs: Any) -> tuple:
        if any(isinstance(each, list) and set(each) - {None} for each in axes):
            raise ValueError("vmap cannot map over a prepared graph: give it in_dims=None")
        return batch(op, info.batch_size, axes, *inputs)

    return rule


def _transformable(
    name: str,
    op: Callable[..., Any],
    save: Callable[..., None],
    backward: Callable[..., Any],
    tangent: Callable[..., Iterable[Tensor]] | None,
    batch: Callable[..., tuple],
) -> Callable[..., Any]:
    """`op` with a rule for each transform, through torch's public API alone."""

    def setup_context(ctx: Any, inputs: tuple, output: Any) -> None:
        save(ctx, inputs, output)
        if tangent is not None:
            ctx.set_materialize_grads(False)
            ctx.save_for_forward(*(each if isinstance(each, Tensor) else None for each in inputs))
            ctx.others = [None if isinstance(each, Tensor) else each for each in inputs]

    def differentiate(ctx: Any, *grads: Tensor | None) -> tuple:
        if all(grad is None for grad in grads):
            return (None,) * len(ctx.needs_input_grad)
        return backward(ctx, *grads)

    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        if tangent is None:
            raise NotImplementedError(
                f"{name} has no forward-mode derivative: use torch.func.grad, vjp or jacrev"
            )
        pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
        inputs = tuple(other if saved is None else saved for saved, other in pairs)
        # A tangent may have another dtype than its primal, which a kernel would misread.
        tangents = tuple(
            each.to(primal) if isinstance(each, Tensor) else each
            for each, primal in zip(tangents, inputs, strict=True)
        )
        return functools.reduce(_add, tangent(apply, inputs, tangents))

    vmap = _vmap_rule(lambda *inputs: apply(*inputs), batch)
    rules = {"forward": op, "backward": differentiate, "jvp": jvp, "vmap": vmap}
    methods = {key: staticmethod(_as_rule(rule)) for key, rule in rules.items()}  # type: ignore[arg-type]
    methods["setup_context"] = staticmethod(setup_context)
    apply: Callable[..., Any] = type(name, (Function,), methods).apply  # type: ignore[attr-defined]
    return apply


# Torch runs a forward-mode rule with forward mode off, except inside a `Function`. So a plain sum
# of the rule's terms would lose the tangents of an outer `jvp`.
_add: Callable[..., Tensor] = _transformable(
    "add",
    operator.add,
    _save_nothing,
    lambda ctx, grad: (grad, grad),
    lambda op, inputs, tangents: [each for each in tangents if each is not None],
    lambda op, size, axes, *terms: (op(*map(batch_first, terms, axes, [size] * 2)), 0),
)


def batch_first(value: Tensor, axis: int | None, size: int) -> Tensor:
    """An input of a `vmap` rule as `[size, ...]`."""
    return value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0)


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None] = _save_nothing,
    backward: Callable[..., Any] | None = None,
    tangent: Callable[..., Iterable[Tensor]] | None = None,
    batch: Callable[..., tuple] = map_in_turn,
) -> Callable[..., Any]:
    """Registers `torch.ops.sild_kernels.<name>` and returns the fastest right way to call it.

    Tracing needs the dispatcher. An eager call skips it, which saves most of the host time of a
    small op. A derivative that has no rule raises.

    Args:
        tangent: `tangent(op, inputs, tangents)` gives the terms whose sum is the output's tangent.
            Each must be a result of an op from here, for the reason given at `_add`.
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
            if _FAST and forward_ad._current_level >= 0 and not _in_rule.get():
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
    torch.library.register_vmap(op, _vmap_rule(op, batch), lib=_LIBRARY)
    transformable = _transformable(public_name, op, save, differentiate, tangent, batch)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(differentiate)}
    function: Any = type(name, (Function,), methods)
    # Past the checks that `call` makes.
    apply: Any = super(Function, function).apply if _FAST else None

    def call(*inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            if not _FAST and any(map(_has_tangent, inputs)):
                return torch.compiler.disable(transformable)(*inputs)
            return op(*inputs)
        if torch.jit.is_tracing():
            raise RuntimeError(_NO_JIT_TRACE)
        if may_be_transformed() or _in_rule.get():
            return transformable(*inputs)
        first = inputs[0]
        if type(first) not in _PLAIN_TYPES or first.is_meta or torch._C._len_torch_dispatch_stack():
            return op(*inputs)
        return apply(*inputs) if torch.is_grad_enabled() else run(*inputs)

    return call


class _Unwrapped(Function):
    """Calls a function below every transform, where tensors have memory that a kernel can read."""

    @staticmethod
    def forward(function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
        return types.SimpleNamespace(value=function(*args, **kwargs))  # which no transform wraps

    setup_context = staticmethod(_save_nothing)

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


def untraced(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Keeps tracers and transforms out of a function that prepares a graph from tensors' values.

    Its results are constants, and ordinary tensors that a later backward pass may save.
    """

    def ordinary(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if not torch.is_inference_mode_enabled():
            return function(*args, **kwargs)
        with torch.inference_mode(False), torch.no_grad():
            return function(*args, **kwargs)

    def eager(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if torch.jit.is_tracing():
            raise RuntimeError(_NO_JIT_TRACE)
        if not _FAST or torch._C._len_torch_dispatch_stack():
            _refuse_recording()
        if may_be_transformed():
            return _Unwrapped.apply(ordinary, args, kwargs).value
        return ordinary(*args, **kwargs)

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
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
        if _has_tangent(value):
            raise ValueError(message)
    elif value.requires_grad:
        raise ValueError(message)
    elif may_be_transformed():
        _Constant.apply(value, message)
