"""Kernels of the causal filter, whose output at t is the last sample of a filtered window.

A tile is [BN, DP]: one snapshot of BN nodes. Windows are short, so a frequency is W multiply-adds
on tiles read through the cache, and only the network uses tl.dot. Nothing after t is loaded.
"""

import triton
import triton.language as tl

from .mask_network import (
    add_variant_gradient,
    load_masked_gradient,
    load_network,
    masked_backward,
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


@triton.jit
def _wave(basis: tl.tensor, k: tl.tensor, j: tl.constexpr, W: tl.constexpr) -> tl.tuple:
    """Return the cosine and sine of frequency k at position j of the window."""
    return tl.load(basis + k * W + j), tl.load(basis + (W // 2 + 1 + k) * W + j)


@triton.jit
def _last_sample(basis: tl.tensor, k: tl.tensor, W: tl.constexpr) -> tl.tuple:
    """Return the weights of frequency k's real and imaginary parts in irfft's last sample."""
    cos, sin = _wave(basis, k, W - 1, W)
    multiplicity = tl.where((k > 0) & (2 * k < W), 2.0, 1.0)
    return multiplicity * cos, multiplicity * sin


@triton.jit
def _frequency(
    now: tl.tensor,
    exists: tl.tensor,
    stride: tl.tensor,
    t: tl.tensor,
    basis: tl.tensor,
    k: tl.tensor,
    W: tl.constexpr,
) -> tl.tuple:
    """Return frequency k of the window that ends at the pointers now, in snapshot t."""
    real = tl.zeros(now.shape, basis.dtype.element_ty)
    imag = tl.zeros_like(real)
    for lag in tl.static_range(W):
        x = tl.load(now - lag * stride, tl.where(t >= lag, exists, False), 0.0).to(real.dtype)
        cos, sin = _wave(basis, k, W - 1 - lag, W)
        real += cos * x
        imag += sin * x
    return real, imag


@triton.jit
def _interleave(real: tl.tensor, imag: tl.tensor) -> tl.tensor:
    return tl.reshape(tl.join(real, imag), [real.shape[0], 2 * real.shape[1]])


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
    acc: tl.constexpr = basis.dtype.element_ty
    network = load_network(w1, b1, w2, b2, inverse_tau, D, H, DP, HP)
    stride = N.to(tl.int64) * D
    tiles = tl.cdiv(N, BN).to(tl.int64) * T
    first = tiles * tl.program_id(0) // tl.num_programs(0)
    end = tiles * (tl.program_id(0) + 1) // tl.num_programs(0)
    for tile in range(first, end):
        t = (tl.cast(tile, tl.int64) % T).to(tl.int32)
        offsets, exists = _nodes(tile // T, N, D, BN, DP)
        offsets += t * stride
        filtered = tl.zeros([BN, DP], acc)
        for k in range(W // 2 + 1):
            real, imag = _frequency(h + offsets, exists, stride, t, basis, k, W)
            invariant, _variant, _hidden = masks(_interleave(real, imag), network, PRECISION)
            cos, sin = _last_sample(basis, k, W)
            filtered += invariant[:, None] * (cos * real + sin * imag)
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
    acc: tl.constexpr = basis.dtype.element_ty
    network = load_network(w1, b1, w2, b2, inverse_tau, D, H, DP, HP)
    sums = zero_sums(network, BN)
    stride = N.to(tl.int64) * D
    spans = tl.cdiv(T, span)
    for item in range(tl.program_id(0), tl.cdiv(N, BN) * spans, tl.num_programs(0)):
        nodes, exists = _nodes(item // spans, N, D, BN, DP)
        first = item % spans * span
        last = tl.minimum(first + span + W - 1, T) - 1
        pending = (tl.zeros([BN, DP], acc),) * W  # pending[lag] belongs to snapshot t - lag
        for step in range(last - first + 1):
            t = last - step
            owned = t < first + span
            offsets = nodes + t * stride
            grad = load_masked_gradient(grad_inv, grad_var, offsets, exists, acc)
            for k in range(W // 2 + 1):
                real, imag = _frequency(h + offsets, exists, stride, t, basis, k, W)
                cos, sin = _last_sample(basis, k, W)
                z = _interleave(real, imag)
                grad_masked = _interleave(cos * grad, sin * grad)
                grad_z, sums = masked_backward(z, grad_masked, network, sums, owned, PRECISION)
                real, imag = tl.split(tl.reshape(grad_z, [BN, DP, 2]))
                updated = pending[:0]
                for lag in tl.static_range(W):
                    cos, sin = _wave(basis, k, W - 1 - lag, W)
                    updated += (pending[lag] + cos * real + sin * imag,)
                pending = updated
            if owned:
                complete = add_variant_gradient(pending[0], grad_var, offsets, exists)
                tl.store(grad_h + offsets, complete, exists)
            pending = pending[1:] + (tl.zeros([BN, DP], acc),)  # noqa: RUF005 (Triton has no *)
    store_gradients(partials, sums, network, D, H)
