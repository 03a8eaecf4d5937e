"""Rules for `torch.func` and forward mode, and how to tell whether a call needs them."""

import contextvars
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

NO_JIT_TRACE = (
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


FAST = _has_private_names()
# Set while a rule of a transform runs. What a transform saved keeps its wrapper after the
# transform has ended, and only the dispatcher takes that off.
in_rule = contextvars.ContextVar("in_rule", default=False)


def _as_rule[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        token = in_rule.set(True)
        try:
            return function(*args, **kwargs)
        finally:
            in_rule.reset(token)

    return call


def may_be_transformed() -> bool:
    """False only if neither `torch.func` nor forward mode is at work."""
    return not FAST or torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def has_tangent(value: Any) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def save_nothing(ctx: Any, inputs: tuple, output: Any) -> None:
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


def vmap_rule(op: Callable[..., Any], batch: Callable[..., tuple]) -> Callable[..., tuple]:
    def rule(info: Any, axes: tuple, *inputs: Any) -> tuple:
        if any(isinstance(each, list) and set(each) - {None} for each in axes):
            raise ValueError("vmap cannot map over a prepared graph: give it in_dims=None")
        return batch(op, info.batch_size, axes, *inputs)

    return rule


def transformable(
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

    vmap = vmap_rule(lambda *inputs: apply(*inputs), batch)
    rules = {"forward": op, "backward": differentiate, "jvp": jvp, "vmap": vmap}
    methods = {key: staticmethod(_as_rule(rule)) for key, rule in rules.items()}  # type: ignore[arg-type]
    methods["setup_context"] = staticmethod(setup_context)
    apply: Callable[..., Any] = type(name, (Function,), methods).apply  # type: ignore[attr-defined]
    return apply


# Torch runs a forward-mode rule with forward mode off, except inside a `Function`. So a plain sum
# of the rule's terms would lose the tangents of an outer `jvp`.
_add: Callable[..., Tensor] = transformable(
    "add",
    operator.add,
    save_nothing,
    lambda ctx, grad: (grad, grad),
    lambda op, inputs, tangents: [each for each in tangents if each is not None],
    lambda op, size, axes, *terms: (op(*map(batch_first, terms, axes, [size] * 2)), 0),
)


def batch_first(value: Tensor, axis: int | None, size: int) -> Tensor:
    """An input of a `vmap` rule as `[size, ...]`."""
    return value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0)
