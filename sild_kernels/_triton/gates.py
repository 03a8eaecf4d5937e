"""What both forms of the invariance loss share: gates, and the variance of the S losses.

The losses are nearly equal, so every kernel works with a loss's change from a reference gate g0,
as a function of delta = g - g0. All arithmetic here is float64.
"""

import triton
import triton.language as tl

from .precise import expm1, log1p

# exp of this is zero in float64, and differences from it stay finite.
_LOG_ZERO = tl.constexpr(-750.0)


@triton.jit
def log_gate(variant_logit: tl.tensor) -> tl.tensor:
    """log(sigmoid(variant_logit)), to full relative precision however close the gate is to 1."""
    x = tl.where(variant_logit < _LOG_ZERO, _LOG_ZERO, variant_logit)
    return tl.where(x > 0, 0.0, x) - log1p(tl.exp(-tl.abs(x)))


@triton.jit
def gate_change(log_reference: tl.tensor, log_ratio: tl.tensor) -> tl.tensor:
    """g - g0 without cancellation or overflow, from log(g0) and log(g / g0)."""
    rising = log_ratio > 0
    larger = tl.exp(log_reference + tl.where(rising, log_ratio, 0.0))
    return tl.where(rising, -larger, larger) * expm1(-tl.abs(log_ratio))


@triton.jit
def sum_partials(
    partials: tl.tensor,
    totals: tl.tensor,
    R: tl.tensor,
    S: tl.tensor,
    count: tl.tensor,
    BR: tl.constexpr,
    BS: tl.constexpr,
) -> None:
    """Sum the first count columns of partials [R, S] into totals, which the program may read."""
    for first in range(0, count, BS):
        s = first + tl.arange(0, BS)
        total = tl.zeros([BR, BS], tl.float64)
        for first_row in range(0, R, BR):
            r = first_row + tl.arange(0, BR)[:, None]
            exists = (r < R) & (s[None, :] < count)
            total += tl.load(partials + r.to(tl.int64) * S + s[None, :], exists, 0.0)
        tl.store(totals + s, tl.sum(total, 0), s < count)
    tl.debug_barrier()


@triton.jit
def store_variance(
    totals: tl.tensor,
    slopes: tl.tensor,
    loss: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Write the variance of totals / P to loss, and its derivative by each total to slopes."""
    lane = tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float64)
    for first in range(0, S, BLOCK):
        total += tl.load(totals + first + lane, first + lane < S, 0.0)
    mean = tl.sum(total, 0) / S.to(tl.float64)
    scale = 1 / (P.to(tl.float64) * P.to(tl.float64) * (S - 1).to(tl.float64))
    squares = tl.zeros([BLOCK], tl.float64)
    for first in range(0, S, BLOCK):
        s = first + lane
        deviation = tl.where(s < S, tl.load(totals + s, s < S, 0.0) - mean, 0.0)
        squares += deviation * deviation
        tl.store(slopes + s, 2 * scale * deviation, s < S)
    tl.store(loss, tl.sum(squares, 0) * scale)
    tl.debug_barrier()
