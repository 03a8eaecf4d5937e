"""The two-layer network that turns spectra into masks, shared by both filters.

A spectrum is a tuple of [rows, DP] tiles, one row per frequency and node: the real side, then the
imaginary side unless that is zero. DP and HP are D and the hidden width H padded to powers of two.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from .products import parts, product, renumbered, restored, restored_pairs, weight_indices

_LOG2_E = tl.constexpr(math.log2(math.e))


class Network(NamedTuple):
    """The parameters, padded with zeros."""

    w1: tl.tuple  # an operand [DP, HP] for each side
    slopes: tl.tuple  # an operand [HP, 2 DP]: the logit's derivative through each active unit
    b1: tl.tensor
    w2: tl.tensor
    b2: tl.tensor
    inverse_tau: tl.tensor


class Sums(NamedTuple):
    """What every weight's gradient derives from, with g the gradient of a row's logit."""

    inputs: tl.tuple  # g z active [DP, HP] or [GROUPS, DP, HP], for each side
    units: tl.tensor  # g active [rows, HP]
    logits: tl.tensor  # g [rows]


@triton.jit
def _in_w1(
    unit: tl.tensor, side: tl.tensor, channel: tl.tensor, D: tl.constexpr, H: tl.constexpr
) -> tl.tuple:
    """Return offsets and a mask in w1 [H, 2D]."""
    return unit * (2 * D) + side * D + channel, (unit < H) & (channel < D)


@triton.jit
def load_network(
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    inverse_tau: tl.tensor,
    SCALE: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> Network:
    """Return the network for spectra that SCALE would make orthonormal."""
    first: tl.tuple = ()
    for side in tl.static_range(2):
        unit, channel = weight_indices(DP, HP)
        offsets, exists = _in_w1(unit, side, channel, D, H)
        first += (parts(tl.trans(tl.load(w1 + offsets, exists, 0.0) * SCALE), PRECISION),)
    # Both sides in one product, which is then wide enough for several warps to share.
    column, unit = weight_indices(HP, 2 * DP, PAIRS=True)
    offsets, exists = _in_w1(unit, column & 1, column >> 1, D, H)
    both = tl.load(w1 + offsets, exists, 0.0) * SCALE * tl.load(w2 + unit, unit < H, 0.0)
    slopes = parts(tl.trans(both), PRECISION)
    unit = tl.arange(0, HP)
    return Network(
        first,
        slopes,
        tl.load(b1 + unit, unit < H, 0.0),
        tl.load(w2 + unit, unit < H, 0.0),
        tl.load(b2),
        tl.full([], inverse_tau, w1.dtype.element_ty),
    )


@triton.jit
def masks(z: tl.tuple, network: Network, PRECISION: tl.constexpr) -> tl.tuple:
    """Return the invariant and variant masks [rows] and the hidden layer [rows, HP]."""
    hidden = None
    for side in tl.static_range(len(z)):
        hidden = product(parts(renumbered(z[side]), PRECISION), network.w1[side], hidden, PRECISION)
    hidden = tl.maximum(restored(hidden) + network.b1[None, :], 0.0, tl.PropagateNan.ALL)
    logit = (tl.sum(hidden * network.w2[None, :], 1) + network.b2) * network.inverse_tau
    # exp and a division would each spend more instructions on ranges that cannot matter here.
    odds = tl.exp2(-tl.abs(logit) * _LOG2_E)
    root = tl.rsqrt(1 + odds)
    larger = root * root
    smaller = odds * larger
    return tl.where(logit < 0, smaller, larger), tl.where(logit < 0, larger, smaller), hidden


@triton.jit
def zero_sums(
    ROWS: tl.constexpr, DP: tl.constexpr, HP: tl.constexpr, GROUPS: tl.constexpr, acc: tl.dtype
) -> Sums:
    """With a group for each warp, a warp multiplies only its own rows into its own sums."""
    inputs = tl.zeros([GROUPS, DP, HP] if GROUPS > 1 else [DP, HP], acc)
    return Sums((inputs, inputs), tl.zeros([ROWS, HP], acc), tl.zeros([ROWS], acc))


@triton.jit
def _add_rows(
    total: tl.tensor, z: tl.tensor, active: tl.tensor, PRECISION: tl.constexpr
) -> tl.tensor:
    """Return total + z.T @ active, by groups of rows if total has them."""
    if len(total.shape) == 3:
        GROUPS: tl.constexpr = total.shape[0]
        z = tl.reshape(z, [GROUPS, z.shape[0] // GROUPS, z.shape[1]])
        active = tl.reshape(active, [GROUPS, active.shape[0] // GROUPS, active.shape[1]])
        across = tl.trans(z, 0, 2, 1)
    else:
        across = tl.trans(z)
    return total + product(parts(across, PRECISION), (active,), None, PRECISION)


@triton.jit
def mask_backward(
    z: tl.tuple,
    grad_mask: tl.tensor,
    network: Network,
    sums: Sums,
    counted: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Return the invariant mask, z's gradient through it, and sums with these rows if counted."""
    invariant, variant, hidden = masks(z, network, PRECISION)
    active = tl.where(hidden <= 0, 0.0, 1.0).to(hidden.dtype)
    grad_logit = grad_mask * invariant * variant * network.inverse_tau
    share = tl.where(counted, grad_logit, 0.0)
    slopes = restored_pairs(product((renumbered(active),), network.slopes, None, PRECISION))
    inputs: tl.tuple = ()
    grad_z: tl.tuple = ()
    for side in tl.static_range(len(z)):
        inputs += (_add_rows(sums.inputs[side], share[:, None] * z[side], active, PRECISION),)
        grad_z += (grad_logit[:, None] * slopes[side],)
    inputs += sums.inputs[len(z) :]
    sums = Sums(inputs, sums.units + share[:, None] * active, sums.logits + share)
    return invariant, grad_z, sums


@triton.jit
def own_partials(
    partials: tl.tensor, gate: tl.tensor, K: tl.tensor, D: tl.constexpr, H: tl.constexpr
) -> tl.tuple:
    """Return this program's row of partials, and where the gate's K values follow the network's."""
    WEIGHTS: tl.constexpr = 2 * D * H + 2 * H + 1
    row = partials + tl.program_id(0).to(tl.int64) * (WEIGHTS if gate is None else WEIGHTS + K)
    return row, row + WEIGHTS


@triton.jit
def store_gradients(
    row: tl.tensor,
    w1: tl.tensor,
    sums: Sums,
    network: Network,
    SCALE: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    DP: tl.constexpr,
) -> None:
    """Write the start of a row of partials: w1, b1, w2 and b2, flattened."""
    channel, unit = tl.arange(0, DP), tl.arange(0, sums.units.shape[1])
    units = tl.sum(sums.units, 0)
    # The hidden layer is active * (z @ w1 + b1), so its sum needs no product of its own.
    hidden = units * network.b1
    for side in tl.static_range(2):
        inputs = sums.inputs[side] * SCALE
        if len(inputs.shape) == 3:
            inputs = tl.sum(inputs, 0)
        offsets, exists = _in_w1(unit[None, :], side, channel[:, None], D, H)
        tl.store(row + offsets, inputs * network.w2[None, :], exists)
        hidden += tl.sum(inputs * tl.load(w1 + offsets, exists, 0.0), 0)
    tl.store(row + 2 * D * H + unit, units * network.w2, unit < H)
    tl.store(row + 2 * D * H + H + unit, hidden, unit < H)
    tl.store(row + 2 * D * H + 2 * H, tl.sum(sums.logits, 0))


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
