"""expm1 and log1p without cancellation, since the interpreter has no libdevice."""

import math

import triton
import triton.language as tl

# Past this, exp(x) - 1 loses less than two bits to cancellation.
SERIES_RADIUS = tl.constexpr(0.35)
# Each series stops where its next term falls under the dtype's rounding.
_EXPM1_TERMS_32 = tl.constexpr(7)
_EXPM1_TERMS_64 = tl.constexpr(13)
_LOG1P_TERMS_32 = tl.constexpr(7)
_LOG1P_TERMS_64 = tl.constexpr(16)


@triton.constexpr_function
def _inverse_factorial(n: int) -> float:
    return 1 / math.factorial(n)


@triton.jit
def expm1_tail(x: tl.tensor) -> tl.tensor:
    """exp(x) - 1 - x for |x| up to SERIES_RADIUS."""
    TERMS: tl.constexpr = _EXPM1_TERMS_64 if x.dtype == tl.float64 else _EXPM1_TERMS_32
    series = x * _inverse_factorial(TERMS)
    for n in tl.static_range(TERMS - 1, 1, -1):
        series = (series + _inverse_factorial(n)) * x
    return series * x


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    """exp(x) - 1."""
    return tl.where(tl.abs(x) < SERIES_RADIUS, x + expm1_tail(x), tl.exp(x) - 1)


@triton.jit
def log1p_tail(x: tl.tensor) -> tl.tensor:
    """log(1 + x) - x for x from -1/2 to 1, by the series of 2 atanh(x / (2 + x))."""
    TERMS: tl.constexpr = _LOG1P_TERMS_64 if x.dtype == tl.float64 else _LOG1P_TERMS_32
    ratio = x / (2 + x)
    square = ratio * ratio
    series = tl.zeros_like(x)
    for n in tl.static_range(TERMS - 1, 0, -1):
        series = series * square + 2 / (2 * n + 1)
    return ratio * (series * square - x)


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """log(1 + x) for x from -1/2 to 1."""
    return x + log1p_tail(x)
