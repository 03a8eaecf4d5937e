"""Kernels of the filter that reads N windows from a table [R, D], through an index [W, N].

A tile is [BN, DP]: one step of BN windows.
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
def _load_rows(
    index: tl.tensor, block: tl.tensor, step: tl.constexpr, N: tl.tensor, BN: tl.constexpr
) -> tl.tensor:
    """Return the table's row [BN, 1] for one step of each window."""
    window = tl.cast(block, tl.int64) * BN + tl.arange(0, BN)[:, None]
    return tl.load(index + step * N.to(tl.int64) + window, window < N, -1).to(tl.int64)


@triton.jit
def _load_windows(
    h: tl.tensor,
    index: tl.tensor,
    block: tl.tensor,
    R: tl.tensor,
    N: tl.tensor,
    acc: tl.dtype,
    D: tl.constexpr,
    W: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
) -> tl.tuple:
    """A negative row reads as zeros, and one past the table as NaN."""
    channel = tl.arange(0, DP)[None, :]
    x: tl.tuple = ()
    for step in tl.static_range(W):
        row = _load_rows(index, block, step, N, BN)
        found = tl.load(h + row * D + channel, (row >= 0) & (row < R) & (channel < D), 0.0)
        x += (tl.where(row < R, found.to(acc), float("nan")),)
    return x


@triton.jit(do_not_specialize=["R", "N"])
def indexed_forward_kernel(
    h: tl.tensor,
    index: tl.tensor,
    basis: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    gate: tl.tensor,
    out_inv: tl.tensor,
    out_var: tl.tensor,
    inverse_tau: tl.float64,
    R: tl.tensor,
    N: tl.tensor,
    D: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns every num_programs-th tile of windows.

    The scattered reads and one network product per frequency limit it.
    """
    acc: tl.constexpr = w1.dtype.element_ty
    SCALE: tl.constexpr = W**-0.5 if basis is None else 1.0
    network = load_network(w1, b1, w2, b2, inverse_tau, SCALE, D, H, DP, HP, PRECISION)
    for block in range(tl.program_id(0), tl.cdiv(N, BN), tl.num_programs(0)):
        x = _load_windows(h, index, block, R, N, acc, D, W, BN, DP)
        filtered = last_sample(fold(x), basis, network, gate, PRECISION)
        offsets, exists = rows_of_tile(block, N, D, BN, DP)
        tl.store(out_inv + offsets, filtered, exists)
        tl.store(out_var + offsets, x[W - 1] - filtered, exists)


@triton.jit(do_not_specialize=["R", "N"])
def indexed_backward_kernel(
    h: tl.tensor,
    index: tl.tensor,
    basis: tl.tensor,
    w1: tl.tensor,
    b1: tl.tensor,
    w2: tl.tensor,
    b2: tl.tensor,
    gate: tl.tensor,
    grad_inv: tl.tensor,
    grad_var: tl.tensor,
    grad_windows: tl.tensor,
    partials: tl.tensor,
    inverse_tau: tl.float64,
    R: tl.tensor,
    N: tl.tensor,
    D: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns every num_programs-th tile of windows, and one row of partial gradients.

    Windows share rows, so each writes its own gradient [W, N, D], for a gather to sum with no
    atomics; it is zero where the index names no row. Those writes and three dependent network
    products per frequency limit it.
    """
    acc: tl.constexpr = w1.dtype.element_ty
    SCALE: tl.constexpr = W**-0.5 if basis is None else 1.0
    network = load_network(w1, b1, w2, b2, inverse_tau, SCALE, D, H, DP, HP, PRECISION)
    sums, gate_sums = zero_sums(BN, DP, HP, 1, acc), zero_gate_sums(BN, W, acc)
    for block in range(tl.program_id(0), tl.cdiv(N, BN), tl.num_programs(0)):
        folded = fold(_load_windows(h, index, block, R, N, acc, D, W, BN, DP))
        offsets, exists = rows_of_tile(block, N, D, BN, DP)
        grad = load_masked_gradient(grad_inv, grad_var, offsets, exists, acc)
        zeros = tl.zeros([BN, DP], acc)
        newest = add_variant_gradient(zeros, grad_var, offsets, exists)
        window = (zeros,) * (W - 1) + (newest,)
        window, sums, gate_sums = last_sample_backward(
            folded, basis, network, gate, grad, (window, sums, gate_sums), True, PRECISION
        )
        for step in tl.static_range(W):
            row = _load_rows(index, block, step, N, BN)
            kept = tl.where((row >= 0) & (row < R), window[step], 0.0)
            tl.store(grad_windows + step * N.to(tl.int64) * D + offsets, kept, exists)
    store_partials(partials, w1, network, gate, sums, gate_sums, SCALE, D, H, W, DP)
