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
    mask_backward,
    masks,
    own_partials,
    store_gradients,
    zero_sums,
)
from .products import parts, product


@triton.jit
def _load_basis(
    basis: tl.tensor, T: tl.tensor, KP: tl.constexpr, PRECISION: tl.constexpr
) -> tl.tuple:
    """Return the first K columns of the cosine and sine tables, as operands."""
    K = T // 2 + 1
    k = tl.arange(0, KP)[:, None]
    t = tl.arange(0, KP)[None, :]
    exists = (k < K) & (t < K)
    cos = tl.load(basis + k * T + t, exists, 0.0)
    sin = tl.load(basis + (K + k) * T + t, exists, 0.0)
    return parts(cos, PRECISION), parts(sin, PRECISION)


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
    """Return offsets and a mask in [K, N, D, 2] for the two sides of a spectrum, interleaved."""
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
def _product(wave: tl.tuple, x: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Return wave @ x.

    Triton lays operands out by their origin (a 16-bit load, a join), and keeps a copy of the basis
    in shared memory for each layout. The sum over one element costs nothing and hides the origin.
    """
    x = tl.sum(tl.reshape(x, [x.shape[0], x.shape[1], 1]), 2)
    return product(wave, parts(x, PRECISION), None, PRECISION)


@triton.jit
def _fold(pair: tl.tuple) -> tl.tuple:
    """Return the even and odd parts of early and late snapshots, or the other way round."""
    return pair[0] + pair[1], pair[0] - pair[1]


@triton.jit
def _products(waves: tl.tuple, sides: tl.tuple, PRECISION: tl.constexpr) -> tl.tuple:
    """Return rfft of a folded signal. The same products are also that transform's transpose."""
    return _product(waves[0], sides[0], PRECISION), _product(waves[1], sides[1], PRECISION)


@triton.jit
def _to_rows(sides: tl.tuple, BN: tl.constexpr) -> tl.tuple:
    """Return a transform as the network's spectrum."""
    shape: tl.constexpr = (sides[0].shape[0] * BN, sides[0].shape[1] // BN)
    return tl.reshape(sides[0], shape), tl.reshape(sides[1], shape)


@triton.jit
def _from_rows(z: tl.tuple, BN: tl.constexpr) -> tl.tuple:
    shape: tl.constexpr = (z[0].shape[0] // BN, z[0].shape[1] * BN)
    return tl.reshape(z[0], shape), tl.reshape(z[1], shape)


@triton.jit
def _scaled(gain: tl.tensor, z: tl.tuple) -> tl.tuple:
    return gain[:, None] * z[0], gain[:, None] * z[1]


@triton.jit
def _gate_of_rows(gate: tl.tensor, T: tl.tensor, KP: tl.constexpr, BN: tl.constexpr) -> tl.tensor:
    k = tl.arange(0, KP * BN) // BN
    return tl.load(gate + k, 2 * k <= T, 0.0)


@triton.jit
def _interleaved(z: tl.tuple) -> tl.tensor:
    return tl.interleave(z[0], z[1])


@triton.jit
def _sides(interleaved: tl.tensor) -> tl.tuple:
    return tl.split(tl.reshape(interleaved, [interleaved.shape[0], interleaved.shape[1] // 2, 2]))


@triton.jit(do_not_specialize=["T", "N"])
def filter_forward_kernel(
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
    waves = _load_basis(basis, T, KP, PRECISION)
    network = load_network(w1, b1, w2, b2, inverse_tau, 1.0, D, H, DP, HP, PRECISION)
    for tile in range(tl.program_id(0), tl.cdiv(N, BN), tl.num_programs(0)):
        snapshots = _snapshots(tile, T, N, D, KP, BN, DP)
        early, late = _load_halves(h, snapshots, acc)
        z = _to_rows(_products(waves, _fold((early, late)), PRECISION), BN)
        invariant, variant, _hidden = masks(z, network, PRECISION)
        if gate is not None:
            factor = _gate_of_rows(gate, T, KP, BN)
            invariant, variant = factor * invariant, factor * variant + (1 - factor)
        if SPLIT:
            offsets, exists = _spectrum_rows(tile, T, N, D, KP, BN, DP)
            tl.store(out_inv + offsets, _interleaved(_scaled(invariant, z)), exists)
            tl.store(out_var + offsets, _interleaved(_scaled(variant, z)), exists)
        else:
            gain = invariant * _multiplicity(tl.arange(0, KP * BN) // BN, T)
            masked = _from_rows(_scaled(gain, z), BN)
            early_inv, late_inv = _fold(_products(waves, masked, PRECISION))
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
    gate: tl.tensor,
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
    GROUPS: tl.constexpr,
    SPLIT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns every num_programs-th tile and one row of partial weight gradients.

    It recomputes the spectrum and the hidden layer. Three transforms and three network products
    per tile limit it, and their registers leave room for few programs on a multiprocessor. A tile's
    gradient is transformed back in the next round, so that each half of the basis is in registers
    for three products in a row, and not across the network.
    """
    acc: tl.constexpr = basis.dtype.element_ty
    waves = _load_basis(basis, T, KP, PRECISION)
    network = load_network(w1, b1, w2, b2, inverse_tau, 1.0, D, H, DP, HP, PRECISION)
    sums = zero_sums(KP * BN, DP, HP, GROUPS, acc)
    grad_gate = tl.zeros([KP * BN], acc)
    multiplicity = _multiplicity(tl.arange(0, KP)[:, None], T)
    tiles, programs = tl.cdiv(N, BN), tl.num_programs(0)
    previous, grad_z = tiles, (tl.zeros([KP * BN, DP], acc),) * 2  # a tile with no nodes
    for tile in range(tl.program_id(0), tiles + programs, programs):
        snapshots = _snapshots(tile, T, N, D, KP, BN, DP)
        folded = _fold(_load_halves(h, snapshots, acc))
        if not SPLIT:
            early = load_masked_gradient(grad_inv, grad_var, snapshots[0], snapshots[1], acc)
            late = load_masked_gradient(grad_inv, grad_var, snapshots[2], snapshots[3], acc)
            folded_grad = _fold((early, late))
        returned: tl.tuple = ()
        z: tl.tuple = ()
        grad: tl.tuple = ()
        for side in tl.static_range(2):
            returned += (_product(waves[side], _from_rows(grad_z, BN)[side], PRECISION),)
            z += (_product(waves[side], folded[side], PRECISION),)
            if not SPLIT:
                grad += (multiplicity * _product(waves[side], folded_grad[side], PRECISION),)

        behind = _snapshots(previous, T, N, D, KP, BN, DP)
        early, late = _fold(returned)
        if not SPLIT:
            early = add_variant_gradient(early, grad_var, behind[0], behind[1])
            late = add_variant_gradient(late, grad_var, behind[2], behind[3])
        _store_halves(grad_h, behind, early, late)

        z = _to_rows(z, BN)
        if SPLIT:
            offsets, exists = _spectrum_rows(tile, T, N, D, KP, BN, DP)
            grad = _sides(load_masked_gradient(grad_inv, grad_var, offsets, exists, acc))
        else:
            grad = _to_rows(grad, BN)
        grad_mask = tl.sum(grad[0] * z[0] + grad[1] * z[1], 1)
        factor = 1.0 if gate is None else _gate_of_rows(gate, T, KP, BN)
        mask, through_mask, sums = mask_backward(
            z, factor * grad_mask, network, sums, True, PRECISION
        )
        if gate is not None:
            grad_gate += grad_mask * mask
        direct = _scaled(factor * mask, grad)
        grad_z = (through_mask[0] + direct[0], through_mask[1] + direct[1])
        if SPLIT and grad_var is not None:
            grad_z = _sides(add_variant_gradient(_interleaved(grad_z), grad_var, offsets, exists))
        previous = tile
    row, gate_row = own_partials(partials, gate, T // 2 + 1, D, H)
    store_gradients(row, w1, sums, network, 1.0, D, H, DP)
    if gate is not None:
        k = tl.arange(0, KP)
        tl.store(gate_row + k, tl.sum(tl.reshape(grad_gate, [KP, BN]), 1), 2 * k <= T)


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
    waves = _load_basis(basis, T, KP, PRECISION)
    snapshots = _snapshots(tl.program_id(0), T, N, D, KP, BN, DP)
    halves = _load_halves(h, snapshots, basis.dtype.element_ty)
    real, imag = _products(waves, _fold(halves), PRECISION)
    node, channel = _columns(tl.program_id(0), BN, DP)
    k = tl.arange(0, KP)[:, None]
    offsets = k.to(tl.int64) * stride_k + node * stride_n + channel.to(tl.int64) * stride_d
    gain = tl.load(mask + offsets, snapshots[1], 0.0) * _multiplicity(k, T)
    early, late = _fold(_products(waves, (gain * real, gain * imag), PRECISION))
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
    waves = _load_basis(basis, T, KP, PRECISION)
    snapshots = _snapshots(tl.program_id(0), T, N, D, KP, BN, DP)
    real, imag = _products(waves, _fold(_load_halves(h, snapshots, acc)), PRECISION)
    grad_real, grad_imag = _products(waves, _fold(_load_halves(g, snapshots, acc)), PRECISION)
    k = tl.arange(0, KP)[:, None]
    grad = (real * grad_real + imag * grad_imag) * _multiplicity(k, T)
    if SUM_CHANNELS:
        node = tl.program_id(0).to(tl.int64) * BN + tl.arange(0, BN)[None, :]
        total = tl.sum(tl.reshape(grad, [KP, BN, DP]), 2)
        tl.store(out + k.to(tl.int64) * N + node, total, (2 * k <= T) & (node < N))
    else:
        tl.store(out + snapshots[0], grad, snapshots[1])
