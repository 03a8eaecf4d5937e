"""Kernels of the invariance loss over classes, which has a gate per sample and class.

The reference is sample 0, with class probabilities p0. A sample moves each logit's lead over the
true class by d, and the loss by log1p(sum of p0 expm1(d)). A tile is [CP, BP]: every class of BP
rows. Rows run across a warp's lanes, so that sums over the classes stay mostly within a thread.
"""

import triton
import triton.language as tl

from .gates import gate_change, log_gate, store_variance, sum_partials
from .precise import SERIES_RADIUS, expm1_tail, log1p


@triton.jit
def _fields(state: tl.tensor, S: tl.tensor, C: tl.constexpr, acc: tl.dtype) -> tl.tuple:
    """Return the variance's derivatives [S], the reference gates [C] and the deltas [S, C]."""
    return state, state + S, (state + S + C).to(tl.pointer_type(acc), bitcast=True)


@triton.jit
def _load_tile(
    array: tl.tensor,
    stride: tl.constexpr,
    rows: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    BP: tl.constexpr,
) -> tl.tensor:
    """Return array[p * stride + c] at [c, p] for the first rows rows, and zeros elsewhere.

    Triton would put the contiguous classes of a 2-D load across lanes, so this one is flat.
    """
    i = tl.arange(0, CP * BP)
    c, p = i // BP, i % BP
    return tl.reshape(tl.load(array + p * stride + c, (c < C) & (p < rows), 0.0), [CP, BP])


@triton.jit
def _load_rows(
    logits: tl.tensor,
    target: tl.tensor,
    references: tl.tensor,
    first: tl.tensor,
    P: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    BP: tl.constexpr,
    acc: tl.dtype,
) -> tl.tuple:
    """Return what _sample needs of BP rows from first on, then p0 minus the one-hot target.

    A class out of range reads class 0 and makes its row NaN, as a masked true class does. A logit
    of -inf masks its class under every gate, so it is returned as 0, which no gate shifts.
    """
    c = tl.arange(0, CP)[:, None]
    p = first + tl.arange(0, BP)
    y = tl.load(target + p, p < P, 0)[None, :]
    known = (y >= 0) & (y < C)
    y = tl.where(known, y, 0).to(tl.int32)
    z = _load_tile(logits + first * C, C, P - first, C, CP, BP).to(acc)
    z = tl.where(known, z, float("nan"))
    true_logit = tl.sum(tl.where(c == y, z, 0.0), 0, keep_dims=True)
    masked = z == -float("inf")
    z = tl.where(true_logit == -float("inf"), float("nan"), tl.where(masked, 0.0, z))
    # In float32, gated logits near 100 would put an error of 4e-6 into every sample alike.
    gated = _load_tile(references, 0, BP, C, CP, BP) * z.to(tl.float64)
    gated = tl.where((c >= C) | masked, -float("inf"), gated)
    shifted = (gated - tl.max(gated, 0, keep_dims=True)).to(acc)
    weight = tl.exp(shifted)
    total = tl.sum(weight, 0, keep_dims=True)
    p0 = weight / total
    others = tl.sum(tl.where(c == y, 0.0, p0), 0, keep_dims=True)
    return (z, y, true_logit, p0, shifted - tl.log(total)), tl.where(c == y, -others, p0)


@triton.jit
def _sample(deltas: tl.tensor, s: tl.tensor, rows: tl.tuple, C: tl.constexpr) -> tl.tuple:
    """Return sample s's delta, and its changes of the loss [1, BP] and of p0."""
    z, y, true_logit, p0, log_p0 = rows
    c = tl.arange(0, z.shape[0])[:, None]
    sample = deltas + tl.cast(s, tl.int64) * C
    delta = _load_tile(sample, 0, z.shape[1], C, z.shape[0], z.shape[1])
    d = tl.where(c == y, 0.0, delta * z - tl.load(sample + y) * true_logit)
    log_weight = log_p0 + d
    peak = tl.max(log_weight, 0, keep_dims=True)
    weight = tl.exp(log_weight - peak)
    total = tl.sum(weight, 0, keep_dims=True)
    # A peak above 1 puts growth out of log1p's range either way; the cap avoids overflow.
    direct = weight * tl.exp(tl.minimum(peak, 1.0)) - p0
    excess = tl.where(tl.abs(d) < SERIES_RADIUS, p0 * (d + expm1_tail(d)), direct)
    growth = tl.sum(excess, 0, keep_dims=True)
    near = (growth >= -0.5) & (growth <= 1)
    loss_change = tl.where(near, log1p(growth), peak + tl.log(total))
    scale = 1 / tl.where(near, 1 + growth, total)
    return delta, loss_change, tl.where(near, (excess - p0 * growth) * scale, weight * scale - p0)


@triton.jit(do_not_specialize=["S"])
def class_gates_kernel(
    variant_logits: tl.tensor,
    state: tl.tensor,
    loss: tl.tensor,
    S: tl.tensor,
    C: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A program owns BLOCK gates, and writes deltas in loss's dtype. Its launch limits it."""
    _slopes, references, deltas = _fields(state, S, C, loss.dtype.element_ty)
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    exists = i < S.to(tl.int64) * C
    log_reference = log_gate(tl.load(variant_logits + i % C))
    log_ratio = log_gate(tl.load(variant_logits + i, exists, 0.0)) - log_reference
    tl.store(deltas + i, gate_change(log_reference, log_ratio), exists)
    tl.store(references + i, tl.exp(log_reference), i < C)


@triton.jit(do_not_specialize=["P", "S"])
def class_forward_kernel(
    logits: tl.tensor,
    target: tl.tensor,
    state: tl.tensor,
    partials: tl.tensor,
    loss: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    BP: tl.constexpr,
    BS: tl.constexpr,
) -> None:
    """Program (i, r) sums every R-th tile into row r of partials, for the i-th BS samples.

    An exp and a series per logit and sample limit it.
    """
    acc: tl.constexpr = loss.dtype.element_ty
    _slopes, references, deltas = _fields(state, S, C, acc)
    first = tl.program_id(0) * BS
    samples = first + tl.arange(0, BS)
    totals = tl.zeros([BS], tl.float64)
    for tile in range(tl.program_id(1), tl.cdiv(P, BP), tl.num_programs(1)):
        first_row = tl.cast(tile, tl.int64) * BP
        exists = first_row + tl.arange(0, BP)[None, :] < P
        rows, _residual = _load_rows(logits, target, references, first_row, P, C, CP, BP, acc)
        for s in range(first, tl.minimum(first + BS, S)):
            loss_change = _sample(deltas, s, rows, C)[1]
            total = tl.sum(tl.sum(tl.where(exists, loss_change, 0.0), 1), 0)
            totals += tl.where(samples == s, total.to(tl.float64), 0.0)
    tl.store(partials + tl.program_id(1).to(tl.int64) * S + samples, totals, samples < S)


@triton.jit(do_not_specialize=["P", "S", "R"])
def class_variance_kernel(
    partials: tl.tensor,
    state: tl.tensor,
    loss: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    R: tl.tensor,
    BR: tl.constexpr,
    BS: tl.constexpr,
) -> None:
    """One program takes the variance. partials has one more row for it; reading them limits it."""
    totals = partials + R.to(tl.int64) * S
    sum_partials(partials, totals, R, S, S, BR, BS)
    store_variance(totals, state, loss, P, S, BS)


@triton.jit(do_not_specialize=["P", "S"])
def class_backward_kernel(
    grad_loss: tl.tensor,
    logits: tl.tensor,
    target: tl.tensor,
    state: tl.tensor,
    grad_logits: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    C: tl.constexpr,
    CP: tl.constexpr,
    BP: tl.constexpr,
) -> None:
    """A program owns one tile and visits every sample. The same arithmetic limits it as forward.

    The samples' slopes sum to zero, so each multiplies only the derivative's change from sample 0.
    """
    acc: tl.constexpr = grad_loss.dtype.element_ty
    slopes, references, deltas = _fields(state, S, C, acc)
    first_row = tl.program_id(0).to(tl.int64) * BP
    rows, residual = _load_rows(logits, target, references, first_row, P, C, CP, BP, acc)
    reference = _load_tile(references, 0, BP, C, CP, BP).to(acc)
    scale = tl.load(grad_loss).to(tl.float64)
    total = tl.zeros([CP, BP], acc)
    for s in range(1, S):
        delta, _loss_change, p_change = _sample(deltas, s, rows, C)
        slope = (scale * tl.load(slopes + s)).to(acc)
        total += slope * (delta * residual + (reference + delta) * p_change)
    i = tl.arange(0, CP * BP)  # Flat, as in _load_tile.
    c, p = i // BP, first_row + i % BP
    tl.store(grad_logits + p * C + c, tl.reshape(total, [CP * BP]), (c < C) & (p < P))
