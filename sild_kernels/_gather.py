"""The weighted sum over prepared or loose edges, and its derivative, the per-edge dot product."""

import math
from typing import Any

import torch
from torch import Tensor

from . import _backend, _checks, _csr, reference
from ._backend import accumulator, dense, strided
from ._library import define
from ._sort import sort_edges, sort_on_gpu
from ._transforms import batch_first, bilinear, map_in_turn

_WIDEST_SCATTER = 16  # On the CPU, rows up to this wide are summed sooner than edges are sorted.


def _gather_fake(
    x: Tensor, weight: Tensor | None, weight_t: Tensor | None, csr: list, *rest: Any
) -> Tensor:
    rows = _csr.from_tensors(*csr).ptr.shape[0] - 1
    if x.dim() == 2:
        return x.new_empty((rows, x.shape[1]))
    return x.new_empty((x.shape[0], rows // x.shape[0], x.shape[2]))


def _pairs(x: Tensor, csr: list) -> Tensor:
    return _csr.pairs_of(csr, x.shape[0] if x.dim() == 3 else 1, x.shape[-2])


def _gather(
    x: Tensor,
    weight: Tensor | None,
    weight_t: Tensor | None,
    csr: list,
    csr_t: list,
    bias: Tensor | None,
) -> Tensor:
    (ptr, _, _, hub_pieces, *order), shape = csr, x.shape
    batched, width, path = len(shape) == 3, shape[-1], _backend.sparse_path(x.device)
    all_rows = ptr.numel() - 1
    rows = all_rows // shape[0] if batched else all_rows
    if rows == shape[-2] and x.is_contiguous():
        out = torch.empty_like(x)  # the quickest allocation there is
    else:
        out = x.new_empty(*shape[:-2], rows, width)
    if rows == 0 or width == 0:
        return out
    if path == "reference":
        edges = _pairs(x, csr).flip(0)
        summed = reference.weighted_sum(x.flatten(0, -2), edges, weight, all_rows)
        return out.copy_((summed if bias is None else summed + bias).view_as(out))
    pieces = hub_pieces.numel() if path == "cuda" else 0
    _backend.launch(
        "gather",
        x,
        csr=_csr.as_argument(csr),
        order=order[0] if order else None,
        weight=None if weight is None else dense(weight),
        bias=None if bias is None else dense(bias),
        x=strided(x, batched),
        source_rows=shape[-2],
        block_rows=rows,
        width=width,
        out=out,
        partial=x.new_empty(pieces, width, dtype=accumulator(x.dtype)) if pieces else None,
    )
    return out


def _gather_save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, weight, weight_t, ctx.csr, ctx.csr_t, _ = inputs
    _, needs_weight, *_ = ctx.needs_input_grad
    if needs_weight:
        ctx.save_for_backward(x, weight, weight_t)
    else:  # Fixed weights are never the caller's own tensors, so nothing can change them.
        ctx.fixed = None, weight, weight_t


def _gather_backward(ctx: Any, grad: Tensor) -> tuple:
    needs_x, needs_weight, *_, needs_bias = ctx.needs_input_grad
    x, weight, weight_t = ctx.saved_tensors if needs_weight else ctx.fixed
    grad_x = gather(grad, weight_t, weight, ctx.csr_t, ctx.csr, None) if needs_x else None
    grad_weight = None
    if x is not None:
        grad_weight = dot(grad.flatten(0, -2), x.flatten(0, -2), _pairs(x, ctx.csr), False)
    grad_bias = grad.flatten(0, -2).sum(0) if needs_bias else None
    return grad_x, grad_weight, None, None, None, grad_bias


def _gather_tangent(op: Any, inputs: tuple, tangents: tuple) -> list[Tensor]:
    x, weight, weight_t, *edges, _ = inputs
    d_x, d_weight, d_weight_t, _, _, d_bias = tangents
    if d_weight is None:
        return [op(torch.zeros_like(x) if d_x is None else d_x, weight, weight_t, *edges, d_bias)]
    terms = [op(x, d_weight, d_weight_t, *edges, d_bias)]
    return terms if d_x is None else [*terms, op(d_x, weight, weight_t, *edges, None)]


def _batch_as_features(op: Any, size: int, axes: Any, x: Tensor, *rest: Any) -> tuple:
    """A `vmap` rule that reads the edges once, if only `x` differs among the members."""
    x_axis, *other_axes = axes
    if any(isinstance(axis, int) for axis in other_axes):
        return map_in_turn(op, size, axes, x, *rest)
    members = batch_first(x, x_axis, size).movedim(0, -2)
    out = op(members.flatten(-2), *rest)
    return out.unflatten(-1, members.shape[-2:]), out.dim() - 1


def _gather_batch(op: Any, size: int, axes: tuple, *inputs: Any) -> tuple:
    (*others, bias), (*other_axes, bias_axis) = inputs, axes
    out, axis = _batch_as_features(lambda *each: op(*each, None), size, other_axes, *others)
    if bias is None:
        return out, axis
    return out.movedim(axis, -2) + batch_first(bias, bias_axis, size), out.dim() - 2


# out[t, v] = bias + sum of weight[e] * x[t, col[e]] over the edges e of row (t, v); the t axis is
# optional. For the backward pass, `csr_t` is the transpose and `weight_t` the weights in its order.
gather = define(
    "gather(Tensor x, Tensor? weight, Tensor? weight_t, Tensor[] csr, Tensor[] csr_t, "
    "Tensor? bias) -> Tensor",
    _gather,
    _gather_fake,
    _gather_save,
    _gather_backward,
    _gather_tangent,
    _gather_batch,
)


def _edge_sum_fake(
    x: Tensor, weight: Tensor, row: Tensor, col: Tensor, num_rows: int, *rest: Any
) -> Tensor:
    return x.new_empty(num_rows, x.shape[1])


def _edge_sum(
    x: Tensor, weight: Tensor, row: Tensor, col: Tensor, num_rows: int, csr: list, checked: bool
) -> Tensor:
    (sources, width), path = x.shape, _backend.sparse_path(x.device)
    if 0 in (sources, num_rows, width):
        return x.new_zeros(num_rows, width)
    if csr:
        return _gather(x, weight, None, csr, [], None)
    if path == "cuda":
        arranged = sort_on_gpu(row, col, weight, num_rows, sources)
        return _gather(x, arranged.value, None, list(arranged.csr), [], None)
    if path == "cpu" and width <= _WIDEST_SCATTER:
        out = weight.new_empty(num_rows, width)
        _backend.launch(
            "scatter",
            x,
            row=_csr.ids_argument(row),
            col=_csr.ids_argument(col),
            weight=dense(weight),
            x=strided(x, False),
            num_edges=row.shape[0],
            source_rows=sources,
            num_rows=num_rows,
            width=width,
            out=out,
        )
        return _backend.cast(out, x.dtype)
    if not checked:
        row, col = row.clamp(0, num_rows - 1), col.clamp(0, sources - 1)
    if path == "reference":
        return reference.weighted_sum(x, torch.stack([col, row]), weight, num_rows)
    by_row, weight = sort_edges(row, col, weight, num_rows)
    return _gather(x, weight, None, list(by_row), [], None)


def _edge_sum_save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    x, weight, row, col, _, _, ctx.checked = inputs
    ctx.sources = x.shape[0]
    _, needs_weight, *_ = ctx.needs_input_grad
    ctx.save_for_backward(x if needs_weight else None, weight, row, col)


def _edge_sum_backward(ctx: Any, grad: Tensor) -> tuple:
    x, weight, row, col = ctx.saved_tensors
    needs_x, *_ = ctx.needs_input_grad
    grad_x = grad_weight = None
    if needs_x:
        grad_x = edge_sum(grad, weight, col, row, ctx.sources, [], ctx.checked)
    if x is not None:
        grad_weight = dot(grad, x, torch.stack([row, col]), False)
    return grad_x, grad_weight, None, None, None, None, None


# out[row[e]] += weight[e] * x[col[e]], for edges that are used once. The ids share a dtype, and
# the weights are in the accumulator's. Edges that are sorted by row may bring their `csr`, which is
# otherwise empty. Unless the ids are `checked`, the op stays in bounds for any.
# It never synchronises.
edge_sum = define(
    "edge_sum(Tensor x, Tensor weight, Tensor row, Tensor col, SymInt num_rows, Tensor[] csr, "
    "bool checked) -> Tensor",
    _edge_sum,
    _edge_sum_fake,
    _edge_sum_save,
    _edge_sum_backward,
    bilinear,
    _batch_as_features,
)


def _dot_fake(a: Tensor, b: Tensor | None, pairs: Tensor, validate: bool) -> Tensor:
    return a.new_empty(pairs.shape[1], dtype=accumulator(a.dtype))


def _check_pairs(a: Tensor, b: Tensor, pairs: Tensor) -> None:
    _checks.ids("pairs[0]", pairs[0], a.shape[0])
    _checks.ids("pairs[1]", pairs[1], b.shape[0])


def _dot(a: Tensor, b: Tensor | None, pairs: Tensor, validate: bool) -> Tensor:
    b = a if b is None else b
    left, right = pairs.unbind()
    # A pair that is out of range scores NaN, so a GPU looks at the ids only if one does.
    check_later = validate and _backend.runs_cuda(a)
    if validate and not check_later:
        _check_pairs(a, b, pairs)
    out = _dot_fake(a, b, pairs, validate)
    if _backend.sparse_path(a.device) == "reference":
        return reference.edge_dot(a.to(out.dtype), b.to(out.dtype), pairs)
    if a.shape[1] == 0:  # One column of zeros has the same sums, and is a kernel's narrowest.
        a, b = a.new_zeros(a.shape[0], 1), b.new_zeros(b.shape[0], 1)
    if out.numel():
        _backend.launch(
            "edge_dot",
            a,
            a=strided(a, False),
            b=strided(b, False),
            a_ids=_csr.ids_argument(left),
            b_ids=_csr.ids_argument(right),
            a_rows=a.shape[0],
            b_rows=b.shape[0],
            num_pairs=pairs.shape[1],
            width=a.shape[1],
            out=out,
        )
    if check_later and math.isnan(out.sum().item()):
        _check_pairs(a, b, pairs)
    return out


def _dot_save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    a, b, pairs, ctx.validated = inputs
    ctx.save_for_backward(a, b, pairs)


def _dot_backward(ctx: Any, grad: Tensor) -> tuple:
    a, b, pairs = ctx.saved_tensors
    a_rows, b_rows = a.shape[0], (a if b is None else b).shape[0]
    left, right = pairs.unbind()
    if b is None:  # One table on both sides: a symmetric graph, so one sum.
        row, col = torch.cat([left, right]), torch.cat([right, left])
        return edge_sum(a, grad.repeat(2), row, col, a_rows, [], ctx.validated), None, None, None
    need_a, need_b, _, _ = ctx.needs_input_grad
    grad_a = edge_sum(b, grad, left, right, a_rows, [], ctx.validated) if need_a else None
    grad_b = edge_sum(a, grad, right, left, b_rows, [], ctx.validated) if need_b else None
    return grad_a, grad_b, None, None


def _dot_tangent(op: Any, inputs: tuple, tangents: tuple) -> list[Tensor]:
    (a, b, pairs, _), (d_a, d_b, _, _) = inputs, tangents
    b, d_b = (a, d_a) if b is None else (b, d_b)
    return bilinear(op, (a, b, pairs, False), (d_a, d_b))


# out[p] = <a[pairs[0, p]], b[pairs[1, p]]> in the accumulator's dtype. No `b` means `a`.
dot = define(
    "edge_dot(Tensor a, Tensor? b, Tensor pairs, bool validate) -> Tensor",
    _dot,
    _dot_fake,
    _dot_save,
    _dot_backward,
    _dot_tangent,
)
