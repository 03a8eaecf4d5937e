"""The last sample of one filtered window, and its derivative.

A window is a tuple of W tiles [BN, DP], oldest first. Windows are short, so the transform is
multiply-adds on tiles, and only the network uses tensor cores.

With no basis, the frequencies are unrolled, their cosines and sines are constants, and the factor
1 / sqrt(W) is left to the network's weights. That saves a quarter of the instructions, but only a
small tile has the registers for it.
"""

import math

import triton
import triton.language as tl

from .mask_network import Network, Sums, mask_backward, masks, own_partials, store_gradients


@triton.jit
def rows_of_tile(
    block: tl.tensor, N: tl.tensor, D: tl.constexpr, BN: tl.constexpr, DP: tl.constexpr
) -> tl.tuple:
    """Return offsets and a mask in an [N, D] array."""
    node = tl.cast(block, tl.int64) * BN + tl.arange(0, BN)[:, None]
    channel = tl.arange(0, DP)[None, :]
    return node * D + channel, (node < N) & (channel < D)


@triton.constexpr_function
def _constant_wave(k: int, side: int, j: int, W: int) -> float:
    angle = 2 * math.pi * (k * j % W) / W
    return round(-math.sin(angle) if side else math.cos(angle), 15)  # 0 and 1 come out exact.


@triton.jit
def _times_wave(
    x: tl.tensor,
    basis: tl.tensor,
    k: tl.tensor,
    side: tl.constexpr,
    j: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    """Return x times position j's weight in the real (0) or imaginary (1) side of frequency k."""
    if basis is None:
        x *= _constant_wave(k, side, j, W)
    else:
        x *= tl.load(basis + (side * (W // 2 + 1) + k) * W + j)
    return x


@triton.jit
def fold(x: tl.tuple) -> tl.tuple:
    """Cosines are even and sines odd, so j holds x[j] + x[W - j], and W - j their difference."""
    W: tl.constexpr = len(x)
    folded: tl.tuple = x[:1]
    for j in tl.static_range(1, W):
        folded += (x[j] if 2 * j == W else x[j] + x[W - j] if 2 * j < W else x[W - j] - x[j],)
    return folded


@triton.jit
def _transform(folded: tl.tuple, basis: tl.tensor, k: tl.tensor, side: tl.constexpr) -> tl.tensor:
    """Return one side of frequency k, from the even or the odd half of a window."""
    W: tl.constexpr = len(folded)
    total = _times_wave(folded[W - 1 if side else 0], basis, k, side, side, W)
    for j in tl.static_range(side + 1, (W - side) // 2 + 1):
        total += _times_wave(folded[W - j if side else j], basis, k, side, j, W)
    return total


@triton.jit
def _spectrum(folded: tl.tuple, basis: tl.tensor, k: tl.tensor) -> tl.tuple:
    z: tl.tuple = (_transform(folded, basis, k, 0),)
    if len(folded) > 2 and (basis is not None or 2 * k % len(folded) > 0):
        z += (_transform(folded, basis, k, 1),)
    return z


@triton.jit
def _in_last_sample(z: tl.tuple, basis: tl.tensor, k: tl.tensor, W: tl.constexpr) -> tl.tensor:
    """Return what frequency k adds to the window's last sample, before _gain."""
    total = _times_wave(z[0], basis, k, 0, W - 1, W)
    if len(z) > 1:
        total += _times_wave(z[1], basis, k, 1, W - 1, W)
    return total


@triton.jit
def _gain(x: tl.tensor, basis: tl.tensor, k: tl.tensor, W: tl.constexpr) -> tl.tensor:
    """Return x times the factor that the inverse transform gives frequency k."""
    return x * (1 / W if basis is None else 1.0) * tl.where(2 * k % W == 0, 1.0, 2.0)


@triton.jit
def _frequency_forward(
    folded: tl.tuple,
    basis: tl.tensor,
    k: tl.tensor,
    network: Network,
    gate: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Return frequency k's share of the invariant part."""
    W: tl.constexpr = len(folded)
    z = _spectrum(folded, basis, k)
    invariant, _variant, _hidden = masks(z, network, PRECISION)
    if gate is not None:
        invariant *= tl.load(gate + k)
    return _gain(invariant, basis, k, W)[:, None] * _in_last_sample(z, basis, k, W)


@triton.jit
def _frequency_backward(
    folded: tl.tuple,
    basis: tl.tensor,
    k: tl.tensor,
    network: Network,
    gate: tl.tensor,
    grad: tl.tensor,
    totals: tl.tuple,
    counted: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Return totals with frequency k's share."""
    W: tl.constexpr = len(folded)
    pending, sums, gate_sums = totals
    z = _spectrum(folded, basis, k)
    grad_mask = _gain(tl.sum(grad * _in_last_sample(z, basis, k, W), 1), basis, k, W)
    factor = 1.0 if gate is None else tl.load(gate + k)
    mask, through_mask, sums = mask_backward(
        z, factor * grad_mask, network, sums, counted, PRECISION
    )
    if gate is not None:
        own = tl.arange(0, gate_sums.shape[1])[None, :] == k
        gate_sums += tl.where(own, tl.where(counted, grad_mask * mask, 0.0)[:, None], 0.0)
    for side in tl.static_range(len(z)):
        gain = _times_wave(_gain(factor * mask, basis, k, W), basis, k, side, W - 1, W)
        grad_z = through_mask[side] + gain[:, None] * grad
        updated: tl.tuple = ()
        for j in tl.static_range(W):
            if side == 1 and 2 * j % W == 0:  # Every sine is zero here.
                updated += (pending[j],)
            else:
                updated += (pending[j] + _times_wave(grad_z, basis, k, side, j, W),)
        pending = updated
    return pending, sums, gate_sums


@triton.jit
def last_sample(
    folded: tl.tuple, basis: tl.tensor, network: Network, gate: tl.tensor, PRECISION: tl.constexpr
) -> tl.tensor:
    """Return the invariant part of the window's newest tile."""
    W: tl.constexpr = len(folded)
    filtered = tl.zeros_like(folded[0])
    if basis is None:
        for k in tl.static_range(W // 2 + 1):
            filtered += _frequency_forward(folded, basis, k, network, gate, PRECISION)
    else:
        for k in range(W // 2 + 1):
            filtered += _frequency_forward(folded, basis, k, network, gate, PRECISION)
    return filtered


@triton.jit
def zero_gate_sums(BN: tl.constexpr, W: tl.constexpr, acc: tl.dtype) -> tl.tensor:
    """Return the terms of the gate's gradient, by window and frequency."""
    return tl.zeros([BN, triton.next_power_of_2(W // 2 + 1)], acc)


@triton.jit
def last_sample_backward(
    folded: tl.tuple,
    basis: tl.tensor,
    network: Network,
    gate: tl.tensor,
    grad: tl.tensor,
    totals: tl.tuple,
    counted: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Given the invariant part's gradient, return totals with this window's share.

    They are the window's gradient and, if it is counted, the network's sums and the gate's.
    """
    W: tl.constexpr = len(folded)
    if basis is None:
        for k in tl.static_range(W // 2 + 1):
            totals = _frequency_backward(
                folded, basis, k, network, gate, grad, totals, counted, PRECISION
            )
    else:
        for k in range(W // 2 + 1):
            totals = _frequency_backward(
                folded, basis, k, network, gate, grad, totals, counted, PRECISION
            )
    return totals


@triton.jit
def store_partials(
    partials: tl.tensor,
    w1: tl.tensor,
    network: Network,
    gate: tl.tensor,
    sums: Sums,
    gate_sums: tl.tensor,
    SCALE: tl.constexpr,
    D: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    DP: tl.constexpr,
) -> None:
    """Write this program's row of partials."""
    row, gate_row = own_partials(partials, gate, W // 2 + 1, D, H)
    store_gradients(row, w1, sums, network, SCALE, D, H, DP)
    if gate is not None:
        k = tl.arange(0, gate_sums.shape[1])
        tl.store(gate_row + k, tl.sum(gate_sums, 0), 2 * k <= W)
