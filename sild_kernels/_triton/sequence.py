"""Kernels that transform a whole sequence: the filter, the split and the caller's mask.

A tile is [KP, BN * DP]: every frequency of BN nodes, with K and D padded to KP and DP. Cosines are
even in time and sines odd, so snapshots t and T - t are folded together first. The transform is
then two symmetric K x K matrices, half the work of K x T, and the inverse uses the same two.
Nodes never share a column or a row of a product, so a NaN stays in its node.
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
def _load_basis(basis: tl.tensor, T: tl.tensor, KP: tl.constexpr) -> tl.tuple:
    """Return the first K columns of the cosine and sine tables."""
    K = T // 2 + 1
    k = tl.arange(0, KP)[:, None]
    t = tl.arange(0, KP)[None, :]
    exists = (k < K) & (t < K)
    return tl.load(basis + k * T + t, exists, 0.0), tl.load(basis + (K + k) * T + t, exists, 0.0)


@triton.jit
def _has_mirror(index: tl.tensor, T: tl.tensor) -> tl.tensor:
    """Whether T - index is another snapshot, or another frequency that rfft leaves out."""
    return (index > 0) & (2 * index < T)


@triton.jit
def _multiplicity(k: tl.tensor, T: tl.tensor) -> tl.tensor:
    """How often irfft counts frequency k."""
    return tl.where(_has_mirror(k, T), 2.0, 1.0)


@triton.jit
def _columns(tile: tl.tensor, BN: tl.constexpr, DP: tl.constexpr) -> tl.tuple:
    """Return the node and the channel of each column."""
    column = tl.arange(0, BN * DP)[None, :]
    return tl.cast(tile, tl.int64) * BN + column // DP, column % DP


@triton.jit
def _snapshots(
    tile: tl.tensor,
    T: tl.tensor,
    N: tl.tensor,
    D: tl.constexpr,
    KP: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
) -> tl.tuple:
    """Return offsets and masks in [T, N, D] for snapshots t < K, then for their mirrors T - t."""
    node, channel = _columns(tile, BN, DP)
    t = tl.arange(0, KP)[:, None]
    exists = (node < N) & (channel < D)
    column = node * D + channel
    return (
        t.to(tl.int64) * N * D + column,
        exists & (2 * t <= T),
        (T - t).to(tl.int64) * N * D + column,
        exists & _has_mirror(t, T),
    )


@triton.jit
def _spectrum_rows(
    tile: tl.tensor,
    T: tl.tensor,
    N: tl.tensor,
    D: tl.constexpr,
    KP: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
) -> tl.tuple:
    """Return offsets and a mask in [K, N, D, 2] for the network's [KP * BN, 2 DP] tile."""
    row = tl.arange(0, KP * BN)[:, None]
    column = tl.arange(0, 2 * DP)[None, :]
    k = row // BN
    node = tl.cast(tile, tl.int64) * BN + row % BN
    offsets = (k.to(tl.int64) * N + node) * (2 * D) + column
    return offsets, (2 * k <= T) & (node < N) & (column < 2 * D)


@triton.jit
def _load_halves(x: tl.tensor, snapshots: tl.tuple, acc: tl.dtype) -> tl.tuple:
    early = tl.load(x + snapshots[0], snapshots[1], 0.0)
    late = tl.load(x + snapshots[2], snapshots[3], 0.0)
    return early.to(acc), late.to(acc)


@triton.jit
def _store_halves(x: tl.tensor, snapshots: tl.tuple, early: tl.tensor, late: tl.tensor) -> None:
    tl.store(x + snapshots[0], early, snapshots[1])
    tl.store(x + snapshots[2], late, snapshots[3])


@triton.jit
def _product(wave: tl.tensor, x: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Return wave @ x.

    Triton lays operands out by their origin (a 16-bit load, a join), and keeps a copy of the basis
    in shared memory for each layout. The sum over one element costs nothing and hides the origin.
    """
    x = tl.sum(tl.reshape(x, [x.shape[0], x.shape[1], 1]), 2)
    return tl.dot(wave, x, input_precision=PRECISION)


@triton.jit
def _transform(
    early: tl.tensor, late: tl.tensor, waves: tl.tuple, PRECISION: tl.constexpr
) -> tl.tuple:
    """Return the real and imaginary parts of rfft."""
    return _product(waves[0], early + late, PRECISION), _product(waves[1], early - late, PRECISION)


@triton.jit
def _adjoint(
    real: tl.tensor, imag: tl.tensor, waves: tl.tuple, PRECISION: tl.constexpr
) -> tl.tuple:
    """Apply the transpose of _transform. After scaling by _multiplicity this is irfft."""
    even = _product(waves[0], real, PRECISION)
    odd = _product(waves[1], imag, PRECISION)
    return even + odd, even - odd


@triton.jit
def _to_rows(real: tl.tensor, imag: tl.tensor, BN: tl.constexpr) -> tl.tensor:
    return tl.reshape(tl.join(real, imag), [real.shape[0] * BN, 2 * real.shape[1] // BN])


@triton.jit
def _from_rows(z: tl.tensor, BN: tl.constexpr) -> tl.tuple:
    return tl.split(tl.reshape(z, [z.shape[0] // BN, z.shape[1] * BN // 2, 2]))


@triton.jit(do_not_specialize=["T", "N"])
def filter_forward_kernel(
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
    KP: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    SPLIT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program loads the basis and the network once, then owns every num_programs-th tile.

    Memory sees one read and two writes. The products, padded and tripled for float32, and the
    changes of layout between them cost about as much.
    """
    acc: tl.constexpr = basis.dtype.element_ty
    waves = _load_basis(basis, T, KP)
    network = load_network(w1, b1, w2, b2, inverse_tau, D, H, DP, HP)
    for tile in range(tl.program_id(0), tl.cdiv(N, BN), tl.num_programs(0)):
        snapshots = _snapshots(tile, T, N, D, KP, BN, DP)
        early, late = _load_halves(h, snapshots, acc)
        real, imag = _transform(early, late, waves, PRECISION)
        z = _to_rows(real, imag, BN)
        invariant, variant, _hidden = masks(z, network, PRECISION)
        if SPLIT:
            offsets, exists = _spectrum_rows(tile, T, N, D, KP, BN, DP)
            tl.store(out_inv + offsets, invariant[:, None] * z, exists)
            tl.store(out_var + offsets, variant[:, None] * z, exists)
        else:
            gain = invariant * _multiplicity(tl.arange(0, KP * BN) // BN, T)
            real, imag = _from_rows(gain[:, None] * z, BN)
            early_inv, late_inv = _adjoint(real, imag, waves, PRECISION)
            _store_halves(out_inv, snapshots, early_inv, late_inv)
            _store_halves(out_var, snapshots, early - early_inv, late - late_inv)


@triton.jit(do_not_specialize=["T", "N"])
def filter_backward_kernel(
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
    D: tl.constexpr,
    H: tl.constexpr,
    KP: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    HP: tl.constexpr,
    SPLIT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns every num_programs-th tile and one row of partial weight gradients.

    It recomputes the spectrum and the hidden layer. Three transforms and three network products
    per tile limit it, and their registers leave room for few programs on a multiprocessor.
    """
    acc: tl.constexpr = basis.dtype.element_ty
    waves = _load_basis(basis, T, KP)
    network = load_network(w1, b1, w2, b2, inverse_tau, D, H, DP, HP)
    sums = zero_sums(network, KP * BN)
    for tile in range(tl.program_id(0), tl.cdiv(N, BN), tl.num_programs(0)):
        snapshots = _snapshots(tile, T, N, D, KP, BN, DP)
        early, late = _load_halves(h, snapshots, acc)
        real, imag = _transform(early, late, waves, PRECISION)
        z = _to_rows(real, imag, BN)
        if SPLIT:
            offsets, exists = _spectrum_rows(tile, T, N, D, KP, BN, DP)
            grad = load_masked_gradient(grad_inv, grad_var, offsets, exists, acc)
        else:
            early = load_masked_gradient(grad_inv, grad_var, snapshots[0], snapshots[1], acc)
            late = load_masked_gradient(grad_inv, grad_var, snapshots[2], snapshots[3], acc)
            real, imag = _transform(early, late, waves, PRECISION)
            multiplicity = _multiplicity(tl.arange(0, KP)[:, None], T)
            grad = _to_rows(multiplicity * real, multiplicity * imag, BN)
        grad_z, sums = masked_backward(z, grad, network, sums, True, PRECISION)
        if SPLIT:
            grad_z = add_variant_gradient(grad_z, grad_var, offsets, exists)
        real, imag = _from_rows(grad_z, BN)
        early, late = _adjoint(real, imag, waves, PRECISION)
        if not SPLIT:
            early = add_variant_gradient(early, grad_var, snapshots[0], snapshots[1])
            late = add_variant_gradient(late, grad_var, snapshots[2], snapshots[3])
        _store_halves(grad_h, snapshots, early, late)
    store_gradients(partials, sums, network, D, H)


@triton.jit(do_not_specialize=["stride_k", "stride_n", "T", "N"])
def mask_forward_kernel(
    h: tl.tensor,
    basis: tl.tensor,
    mask: tl.tensor,
    out: tl.tensor,
    stride_k: tl.tensor,
    stride_n: tl.tensor,
    stride_d: tl.tensor,
    T: tl.tensor,
    N: tl.tensor,
    D: tl.constexpr,
    KP: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns one tile of irfft(mask * rfft(h)). Memory limits it."""
    waves = _load_basis(basis, T, KP)
    snapshots = _snapshots(tl.program_id(0), T, N, D, KP, BN, DP)
    early, late = _load_halves(h, snapshots, basis.dtype.element_ty)
    real, imag = _transform(early, late, waves, PRECISION)
    node, channel = _columns(tl.program_id(0), BN, DP)
    k = tl.arange(0, KP)[:, None]
    offsets = k.to(tl.int64) * stride_k + node * stride_n + channel.to(tl.int64) * stride_d
    gain = tl.load(mask + offsets, snapshots[1], 0.0) * _multiplicity(k, T)
    early, late = _adjoint(gain * real, gain * imag, waves, PRECISION)
    _store_halves(out, snapshots, early, late)


@triton.jit(do_not_specialize=["T", "N"])
def mask_gradient_kernel(
    g: tl.tensor,
    h: tl.tensor,
    basis: tl.tensor,
    out: tl.tensor,
    T: tl.tensor,
    N: tl.tensor,
    D: tl.constexpr,
    KP: tl.constexpr,
    BN: tl.constexpr,
    DP: tl.constexpr,
    SUM_CHANNELS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns one tile of the mask's gradient. Memory limits it."""
    acc: tl.constexpr = basis.dtype.element_ty
    waves = _load_basis(basis, T, KP)
    snapshots = _snapshots(tl.program_id(0), T, N, D, KP, BN, DP)
    early, late = _load_halves(h, snapshots, acc)
    real, imag = _transform(early, late, waves, PRECISION)
    early, late = _load_halves(g, snapshots, acc)
    grad_real, grad_imag = _transform(early, late, waves, PRECISION)
    k = tl.arange(0, KP)[:, None]
    grad = (real * grad_real + imag * grad_imag) * _multiplicity(k, T)
    if SUM_CHANNELS:
        node = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)[None, :]
        total = tl.sum(tl.reshape(grad, [KP, BN, DP]), 2)
        tl.store(out + k.to(tl.int64) * N + node, total, (2 * k <= T) & (node < N))
    else:
        tl.store(out + snapshots[0], grad, snapshots[1])
