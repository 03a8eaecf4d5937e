"""Kernels of the causal filter, whose output at t is the last sample of a filtered window.

A tile is [BN, DP]: one snapshot of BN nodes. A window's tiles are read through the cache, and
nothing after t is loaded.
"""

import triton
import triton.language as tl

from .mask_network import add_variant_gradient, load_masked_gradient, load_network, zero_sums
from .window import (
    fold,
    last_sample,
    last_sample_backward,
    rows_of_tile,
    store_partials,
    zero_gate_sums,
)


@triton.jit
def _load_folded(
    now: tl.tensor,
    exists: tl.tensor,
    stride: tl.tensor,
    t: tl.tensor,
    acc: tl.dtype,
    W: tl.constexpr,
) -> tl.tuple:
    """Return the folded window that ends at the pointers now, in snapshot t."""
    x: tl.tuple = ()
    for lag in tl.static_range(W - 1, -1, -1):
        x += (tl.load(now - lag * stride, tl.where(t >= lag, exists, False), 0.0).to(acc),)
    return fold(x)


@triton.jit(do_not_specialize=["T", "N"])
def window_forward_kernel(
    h: tl.tensor,
    basis: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    gate: tl.tensor,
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
        offsets, exists = rows_of_tile(tile // T, N, D, BN, DP)
        offsets += t * stride
        folded = _load_folded(h + offsets, exists, stride, t, acc, W)
        filtered = last_sample(folded, basis, network, gate, PRECISION)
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
    gate: tl.tensor,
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
    sums, gate_sums = zero_sums(BN, DP, HP, 1, acc), zero_gate_sums(BN, W, acc)
    stride = N.to(tl.int64) * D
    spans = tl.cdiv(T, span)
    for item in range(tl.program_id(0), tl.cdiv(N, BN) * spans, tl.num_programs(0)):
        nodes, exists = rows_of_tile(item // spans, N, D, BN, DP)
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
            pending, sums, gate_sums = last_sample_backward(
                folded, basis, network, gate, grad, (pending, sums, gate_sums), owned, PRECISION
            )
            tl.store(grad_h + offsets, pending[W - 1], tl.where(owned, exists, False))
            pending = (tl.zeros([BN, DP], acc),) + pending[: W - 1]  # noqa: RUF005
    store_partials(partials, w1, network, gate, sums, gate_sums, SCALE, D, H, W, DP)
