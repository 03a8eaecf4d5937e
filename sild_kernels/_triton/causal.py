"""Kernels of the causal filter, whose output at t is the last sample of a filtered window.

A tile is [BN, DP]: one snapshot of BN nodes. Windows are short, so the transform is multiply-adds
on tiles read through the cache, and only the network uses tensor cores. Nothing after t is loaded.

With no basis, the frequencies are unrolled, their cosines and sines are constants, and the factor
1 / sqrt(W) is left to the network's weights. That saves a quarter of the instructions, but only a
small tile has the registers for it.
"""

import math

import triton
import triton.language as tl

from .mask_network import (
    Network,
    Sums,
    add_variant_gradient,
    load_masked_gradient,
    load_network,
    mask_backward,
    masks,
    store_gradients,
    zero_sums,
)


@triton.jit
def _nodes(
    block: tl.tensor, N: tl.tensor, D: tl.constexpr, BN: tl.constexpr, DP: tl.constexpr
) -> tl.tuple:
    """Return offsets and a mask in one [N, D] snapshot."""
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
def _load_folded(
    now: tl.tensor,
    exists: tl.tensor,
    stride: tl.tensor,
    t: tl.tensor,
    acc: tl.dtype,
    W: tl.constexpr,
) -> tl.tuple:
    """Return the window x that ends at the pointers now, in snapshot t.

    Cosines are even and sines odd, so j holds x[j] + x[W - j], and W - j their difference.
    """
    x: tl.tuple = ()
    for lag in tl.static_range(W - 1, -1, -1):
        x += (tl.load(now - lag * stride, tl.where(t >= lag, exists, False), 0.0).to(acc),)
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
def _last_sample(z: tl.tuple, basis: tl.tensor, k: tl.tensor, W: tl.constexpr) -> tl.tensor:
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
    folded: tl.tuple, basis: tl.tensor, k: tl.tensor, network: Network, PRECISION: tl.constexpr
) -> tl.tensor:
    """Return frequency k's share of the invariant part."""
    W: tl.constexpr = len(folded)
    z = _spectrum(folded, basis, k)
    invariant, _variant, _hidden = masks(z, network, PRECISION)
    return _gain(invariant, basis, k, W)[:, None] * _last_sample(z, basis, k, W)


@triton.jit
def _frequency_backward(
    folded: tl.tuple,
    basis: tl.tensor,
    k: tl.tensor,
    network: Network,
    grad: tl.tensor,
    pending: tl.tuple,
    sums: Sums,
    counted: tl.tensor,
    PRECISION: tl.constexpr,
) -> tl.tuple:
    """Given the invariant part's gradient, add frequency k's share to the window's and to sums."""
    W: tl.constexpr = len(folded)
    z = _spectrum(folded, basis, k)
    grad_mask = _gain(tl.sum(grad * _last_sample(z, basis, k, W), 1), basis, k, W)
    mask, through_mask, sums = mask_backward(z, grad_mask, network, sums, counted, PRECISION)
    for side in tl.static_range(len(z)):
        gain = _times_wave(_gain(mask, basis, k, W), basis, k, side, W - 1, W)
        grad_z = through_mask[side] + gain[:, None] * grad
        updated: tl.tuple = ()
        for j in tl.static_range(W):
            if side == 1 and 2 * j % W == 0:  # Every sine is zero here.
                updated += (pending[j],)
            else:
                updated += (pending[j] + _times_wave(grad_z, basis, k, side, j, W),)
        pending = updated
    return pending, sums


@triton.jit(do_not_specialize=["T", "N"])
def window_forward_kernel(
    h: tl.tensor,
    basis: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    out_inv: tl.tensor,
    out_var: tl.tensor,
    inverse_tau: tl.float64,
    T: tl.tensor,
    N: tl.tensor,
    D: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns a run of consecutive tiles, time first, so that its windows stay in cache.

    One network product per frequency limits it.
    """
    acc: tl.constexpr = w1.dtype.element_ty
    SCALE: tl.constexpr = W**-0.5 if basis is None else 1.0
    network = load_network(w1, b1, w2, b2, inverse_tau, SCALE, D, H, DP, HP, PRECISION)
    stride = N.to(tl.int64) * D
    tiles = tl.cdiv(N, BN).to(tl.int64) * T
    first = tiles * tl.program_id(0) // tl.num_programs(0)
    end = tiles * (tl.program_id(0) + 1) // tl.num_programs(0)
    for tile in range(first, end):
        t = (tl.cast(tile, tl.int64) % T).to(tl.int32)
        offsets, exists = _nodes(tile // T, N, D, BN, DP)
        offsets += t * stride
        folded = _load_folded(h + offsets, exists, stride, t, acc, W)
        filtered = tl.zeros([BN, DP], acc)
        if basis is None:
            for k in tl.static_range(W // 2 + 1):
                filtered += _frequency_forward(folded, basis, k, network, PRECISION)
        else:
            for k in range(W // 2 + 1):
                filtered += _frequency_forward(folded, basis, k, network, PRECISION)
        tl.store(out_inv + offsets, filtered, exists)
        tl.store(out_var + offsets, tl.load(h + offsets, exists, 0.0).to(acc) - filtered, exists)


@triton.jit(do_not_specialize=["T", "N", "span"])
def window_backward_kernel(
    h: tl.tensor,
    basis: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    grad_inv: tl.tensor,
    grad_var: tl.tensor,
    grad_h: tl.tensor,
    partials: tl.tensor,
    inverse_tau: tl.float64,
    T: tl.tensor,
    N: tl.tensor,
    span: tl.tensor,
    D: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns span snapshots of BN nodes at a time, and one row of partial gradients.

    It walks back in time with the gradients of the window's W snapshots in registers. Snapshot t
    is complete after window t, so it is written once and needs no atomics. The W - 1 windows after
    the span reach into it and are recomputed, without counting towards the weights' gradients.
    Three dependent network products per frequency limit it.
    """
    acc: tl.constexpr = w1.dtype.element_ty
    SCALE: tl.constexpr = W**-0.5 if basis is None else 1.0
    network = load_network(w1, b1, w2, b2, inverse_tau, SCALE, D, H, DP, HP, PRECISION)
    sums = zero_sums(BN, DP, HP, 1, acc)
    stride = N.to(tl.int64) * D
    spans = tl.cdiv(T, span)
    for item in range(tl.program_id(0), tl.cdiv(N, BN) * spans, tl.num_programs(0)):
        nodes, exists = _nodes(item // spans, N, D, BN, DP)
        first = item % spans * span
        last = tl.minimum(first + span + W - 1, T) - 1
        pending = (tl.zeros([BN, DP], acc),) * W  # the window that ends at t, oldest first
        for step in range(last - first + 1):
            t = last - step
            owned = t < first + span
            offsets = nodes + t * stride
            grad = load_masked_gradient(grad_inv, grad_var, offsets, exists, acc)
            newest = add_variant_gradient(pending[W - 1], grad_var, offsets, exists)
            pending = pending[: W - 1] + (newest,)  # noqa: RUF005 (Triton has no *)
            folded = _load_folded(h + offsets, exists, stride, t, acc, W)
            if basis is None:
                for k in tl.static_range(W // 2 + 1):
                    pending, sums = _frequency_backward(
                        folded, basis, k, network, grad, pending, sums, owned, PRECISION
                    )
            else:
                for k in range(W // 2 + 1):
                    pending, sums = _frequency_backward(
                        folded, basis, k, network, grad, pending, sums, owned, PRECISION
                    )
            tl.store(grad_h + offsets, pending[W - 1], tl.where(owned, exists, False))
            pending = (tl.zeros([BN, DP], acc),) + pending[: W - 1]  # noqa: RUF005
    store_gradients(partials, w1, sums, network, SCALE, D, H, DP)
