"""The two-layer network that turns spectra into masks, shared by both filters.

A spectrum tile is [rows, 2 DP], one row per frequency and node, with real and imaginary parts
interleaved as in a complex tensor. DP and HP are D and the hidden width H padded to powers of two.
"""

import triton
import triton.language as tl

_TF32_BITS = tl.constexpr(-(1 << 13))  # TF32 drops the last 13 bits of a float32.


@triton.jit
def _w1_offsets(D: tl.constexpr, H: tl.constexpr, DP: tl.constexpr, HP: tl.constexpr) -> tl.tuple:
    """Where w1 [H, 2D] keeps each entry of an interleaved [2 DP, HP] tile, and which exist."""
    column = tl.arange(0, 2 * DP)[:, None]
    unit = tl.arange(0, HP)[None, :]
    return unit * (2 * D) + column % 2 * D + column // 2, (column < 2 * D) & (unit < H)


@triton.jit
def load_network(
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    inverse_tau: tl.tensor,
    D: tl.constexpr,
    H: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
) -> tl.tuple:
    """Return the parameters, padded with zeros, and 1 / tau in their dtype."""
    offsets, exists = _w1_offsets(D, H, DP, HP)
    unit = tl.arange(0, HP)
    return (
        tl.load(w1 + offsets, exists, 0.0),
        tl.load(b1 + unit, unit < H, 0.0),
        tl.load(w2 + unit, unit < H, 0.0),
        tl.load(b2),
        tl.full([], inverse_tau, w1.dtype.element_ty),
    )


@triton.jit
def masks(z: tl.tensor, network: tl.tuple, PRECISION: tl.constexpr) -> tl.tuple:
    """Return the invariant and variant masks [rows] and the hidden layer [rows, HP]."""
    w1, b1, w2, b2, inverse_tau = network
    hidden = tl.dot(z, w1, input_precision=PRECISION) + b1[None, :]
    hidden = tl.where(hidden < 0, 0.0, hidden)  # tl.maximum would drop NaN
    logit = (tl.sum(hidden * w2[None, :], 1) + b2) * inverse_tau
    odds = tl.exp(-tl.abs(logit))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    return tl.where(logit < 0, smaller, larger), tl.where(logit < 0, larger, smaller), hidden


@triton.jit
def _tf32_parts(x: tl.tensor) -> tl.tuple:
    """Return the part of float32 x that TF32 holds, and the rest."""
    high = (x.to(tl.int32, bitcast=True) & _TF32_BITS).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def _dot_with_flags(
    a: tl.tensor, b: tl.tensor, FLAGS_FIRST: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tensor:
    """Return a @ b, where one holds only 0 and 1. TF32 keeps those, so two products are enough."""
    if PRECISION != "tf32x3":
        product = tl.dot(a, b, input_precision=PRECISION)
    elif FLAGS_FIRST:
        high, low = _tf32_parts(b)
        product = tl.dot(a, high, tl.dot(a, low, input_precision="tf32"), input_precision="tf32")
    else:
        high, low = _tf32_parts(a)
        product = tl.dot(high, b, tl.dot(low, b, input_precision="tf32"), input_precision="tf32")
    return product


@triton.jit
def zero_sums(network: tl.tuple, ROWS: tl.constexpr) -> tl.tuple:
    """Return the running sums from which store_gradients derives every weight's gradient.

    With g the gradient of a row's logit and active its ReLU flags, they are the sums of
    g z active [2 DP, HP], g active [HP] and g [ROWS].
    """
    w1, b1 = network[0], network[1]
    return tl.zeros_like(w1), tl.zeros_like(b1), tl.zeros([ROWS], w1.dtype)


@triton.jit
def masked_backward(
    z: tl.tensor,
    grad: tl.tensor,
    network: tl.tuple,
    sums: tl.tuple,
    counted: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Given the gradient of mask(z) * z, return that of z, and sums with these rows if counted."""
    w1, _b1, w2, _b2, inverse_tau = network
    grad_mask = tl.sum(grad * z, 1)
    invariant, variant, hidden = masks(z, network, PRECISION)
    active = tl.where(hidden <= 0, 0.0, 1.0).to(z.dtype)
    grad_logit = grad_mask * invariant * variant * inverse_tau
    share = tl.where(counted, grad_logit, 0.0)
    sums = (
        sums[0] + _dot_with_flags(tl.trans(share[:, None] * z), active, False, PRECISION),
        sums[1] + tl.sum(share[:, None] * active, 0),
        sums[2] + share,
    )
    slope = _dot_with_flags(active, tl.trans(w1 * w2[None, :]), True, PRECISION)
    return grad_logit[:, None] * slope + invariant[:, None] * grad, sums


@triton.jit
def store_gradients(
    partials: tl.tensor, sums: tl.tuple, network: tl.tuple, D: tl.constexpr, H: tl.constexpr
) -> None:
    """Write this program's row of partials: w1, b1, w2 and b2, flattened."""
    w1, b1, w2, _b2, _inverse_tau = network
    row = partials + tl.program_id(0).to(tl.int64) * (2 * D * H + 2 * H + 1)
    offsets, exists = _w1_offsets(D, H, w1.shape[0] // 2, w1.shape[1])
    unit = tl.arange(0, w1.shape[1])
    tl.store(row + offsets, sums[0] * w2[None, :], exists)
    tl.store(row + 2 * D * H + unit, sums[1] * w2, unit < H)
    # The hidden layer is active * (z @ w1 + b1), so its sum needs no product of its own.
    tl.store(row + 2 * D * H + H + unit, tl.sum(sums[0] * w1, 0) + sums[1] * b1, unit < H)
    tl.store(row + 2 * D * H + 2 * H, tl.sum(sums[2], 0))


@triton.jit
def load_masked_gradient(
    grad_inv: tl.tensor, grad_var: tl.tensor, offsets: tl.tensor, exists: tl.tensor, acc: tl.dtype
) -> tl.tensor:
    """Return grad_inv - grad_var, since variant = input - invariant. One of them may be None."""
    if grad_var is None:
        grad = tl.load(grad_inv + offsets, exists, 0.0).to(acc)
    else:
        grad = -tl.load(grad_var + offsets, exists, 0.0).to(acc)
        if grad_inv is not None:
            grad += tl.load(grad_inv + offsets, exists, 0.0).to(acc)
    return grad


@triton.jit
def add_variant_gradient(
    grad: tl.tensor, grad_var: tl.tensor, offsets: tl.tensor, exists: tl.tensor
) -> tl.tensor:
    """Add the part of the input's gradient that bypasses the mask."""
    if grad_var is not None:
        grad += tl.load(grad_var + offsets, exists, 0.0).to(grad.dtype)
    return grad
