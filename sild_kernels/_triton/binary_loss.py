"""Kernels of the binary invariance loss.

The loss under a gate g is analytic in log g within pi / 2 of the real axis, whatever the logits.
So J Chebyshev nodes between the smallest and the largest gate can stand for all S gates. The
device chooses J. Where J would reach S, and in float64, the nodes are the gates themselves.

The reference g0 is the smallest gate, so delta >= 0. With a = |z| and q = sigmoid(-g0 a),
loss(g z) - loss(g0 z) = delta (relu(z) - y z) + log1p(q expm1(-delta a)).
"""

import math

import triton
import triton.language as tl

from .gates import gate_change, log_gate, store_variance, sum_partials
from .precise import SERIES_RADIUS, expm1, expm1_tail, log1p_tail

# The half-width of the strip that the error bound uses, a little inside the poles at pi / 2.
_STRIP = tl.constexpr(1.4)
# Interpolation adds a relative error of 1e-8, which is under float32's rounding.
_LOG_ACCURACY = tl.constexpr(math.log(1e8))
_HALF_PI = tl.constexpr(math.pi / 2)
# Stands for a zero that would be a divisor. Its square and their inverses are finite.
_TINY = tl.constexpr(1e-100)
# Stands for an infinite logit on the right side, which likewise loses nothing.
_CERTAIN = tl.constexpr(3e38)
_HEADER = tl.constexpr(2)


@triton.jit
def _fields(state: tl.tensor, S: tl.tensor) -> tl.tuple:
    """Return the four arrays of S values that follow the header, which holds J and g0.

    They are each node's delta, the variance's derivative by each node's summed loss, and the
    positions of the nodes and of the gates between the smallest (0) and the largest gate (1).
    """
    size = S.to(tl.int64)
    first = state + _HEADER
    return first, first + size, first + 2 * size, first + 3 * size


@triton.jit
def _header(state: tl.tensor) -> tl.tuple:
    return tl.load(state).to(tl.int32), tl.load(state + 1)


@triton.jit
def _load_pairs(
    logits: tl.tensor, target: tl.tensor, p: tl.tensor, P: tl.tensor, reference: tl.tensor
) -> tl.tuple:
    """Return |z|, sign(z), the loss's slope in g |z| once that is large, and q in float64."""
    y = tl.load(target + p, p < P, 0.0)
    z = tl.load(logits + p, p < P, 0.0).to(y.dtype)
    slope = tl.where(z < 0, y, 1 - y)
    size = tl.where((tl.abs(z) == float("inf")) & (slope == 0), _CERTAIN, tl.abs(z))
    q = 1 / (1 + tl.exp(reference * size.to(tl.float64)))
    return size, tl.where(z < 0, -1.0, 1.0), slope, q


@triton.jit
def _barycentric(nodes: tl.tensor, j: tl.tensor, J: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Return [gates, nodes] weights that interpolate once each row is scaled to sum to 1."""
    weight = tl.where(j % 2 == 0, 1.0, -1.0) * tl.where((j == 0) | (j == J - 1), 0.5, 1.0)
    weight = tl.where(j < J, weight, 0.0)
    distance = position[:, None] - tl.load(nodes + j, j < J, 0.0)[None, :]
    return weight[None, :] / tl.where(tl.abs(distance) < _TINY, _TINY, distance)


@triton.jit(do_not_specialize=["S"])
def binary_nodes_kernel(
    variant_logits: tl.tensor,
    state: tl.tensor,
    S: tl.tensor,
    INTERPOLATE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program chooses the nodes. Its launch costs more than its work."""
    deltas, _slopes, nodes, positions = _fields(state, S)
    lane = tl.arange(0, BLOCK)
    lowest = tl.full([BLOCK], float("inf"), tl.float64)
    highest = -lowest
    for first in range(0, S, BLOCK):
        value = tl.load(variant_logits + tl.minimum(first + lane, S - 1))
        lowest = tl.where(value < lowest, value, lowest)
        highest = tl.where(value > highest, value, highest)
    log_reference = log_gate(tl.min(lowest, 0))
    width = log_gate(tl.max(highest, 0)) - log_reference
    width = tl.where(width > _TINY, width, _TINY)
    J = S
    if INTERPOLATE:
        minor = 2 * _STRIP / width  # of the Bernstein ellipse, whose foci are -1 and 1
        needed = _LOG_ACCURACY / tl.log(minor + tl.sqrt(1 + minor * minor))
        J = tl.minimum(needed.to(tl.int32) + 3, S)
    tl.store(state, J.to(tl.float64))
    tl.store(state + 1, tl.exp(log_reference))
    for first in range(0, S, BLOCK):
        s = first + lane
        log_ratio = log_gate(tl.load(variant_logits + s, s < S, 0.0)) - log_reference
        if J < S:
            sine = tl.sin(s.to(tl.float64) * _HALF_PI / (J - 1).to(tl.float64))
            tl.store(nodes + s, sine * sine, s < J)
            tl.store(positions + s, log_ratio / width, s < S)
            log_ratio = sine * sine * width
        tl.store(deltas + s, gate_change(log_reference, log_ratio), s < J)


@triton.jit(do_not_specialize=["P", "S"])
def binary_forward_kernel(
    logits: tl.tensor,
    target: tl.tensor,
    state: tl.tensor,
    partials: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    BJ: tl.constexpr,
    BP: tl.constexpr,
) -> None:
    """Program (r, i) sums every R-th tile of pairs into row r of partials, for its node blocks.

    The two series per pair and node limit it. Small steps' first-order terms can cancel almost
    wholly across the pairs, so those are summed apart, in float64 and once for all BJ nodes.
    """
    acc: tl.constexpr = target.dtype.element_ty
    J, reference = _header(state)
    deltas = _fields(state, S)[0]
    row = partials + tl.program_id(0).to(tl.int64) * S
    for first in range(tl.program_id(1) * BJ, J, tl.num_programs(1) * BJ):
        j = first + tl.arange(0, BJ)
        delta = tl.load(deltas + j, j < J, 0.0).to(acc)
        total = tl.zeros([BJ, BP], acc)
        linear = tl.zeros([1, BP], tl.float64)
        largest = tl.max(delta, 0)
        for tile in range(tl.program_id(0), tl.cdiv(P, BP), tl.num_programs(0)):
            p = tl.cast(tile, tl.int64) * BP + tl.arange(0, BP)[None, :]
            size, _sign, slope, q = _load_pairs(logits, target, p, P, reference)
            small = size * largest < SERIES_RADIUS
            linear += tl.where(small, size.to(tl.float64) * (slope.to(tl.float64) - q), 0.0)
            step = delta[:, None] * size
            shrink = q.to(acc) * expm1(-step)
            rest = tl.where(small, q.to(acc) * expm1_tail(-step), step * slope + shrink)
            total += rest + log1p_tail(shrink)
        change = tl.sum(total.to(tl.float64), 1) + delta.to(tl.float64) * tl.sum(linear)
        tl.store(row + j, change, j < J)


@triton.jit(do_not_specialize=["P", "S", "R"])
def binary_variance_kernel(
    partials: tl.tensor,
    state: tl.tensor,
    loss: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    R: tl.tensor,
    BS: tl.constexpr,
    BJ: tl.constexpr,
) -> None:
    """One program interpolates the S losses, takes their variance and weighs the nodes.

    partials has three more rows for its use. Its 2 S J float64 divisions limit it.
    """
    J = _header(state)[0]
    _deltas, slopes, nodes, positions = _fields(state, S)
    node_totals = partials + R.to(tl.int64) * S
    totals = node_totals + S
    scales = totals + S
    sum_partials(partials, node_totals, R, S, J, BS, BJ)
    if J == S:
        store_variance(node_totals, slopes, loss, P, S, BS)
    else:
        for first in range(0, S, BS):
            s = first + tl.arange(0, BS)
            position = tl.load(positions + s, s < S, 0.0)
            weighted = tl.zeros([BS, BJ], tl.float64)
            weights = tl.zeros([BS, BJ], tl.float64)
            for first_node in range(0, J, BJ):
                j = first_node + tl.arange(0, BJ)
                weight = _barycentric(nodes, j, J, position)
                weighted += weight * tl.load(node_totals + j, j < J, 0.0)[None, :]
                weights += weight
            scale = 1 / tl.sum(weights, 1)
            tl.store(scales + s, scale, s < S)
            tl.store(totals + s, tl.sum(weighted, 1) * scale, s < S)
        tl.debug_barrier()
        gate_slopes = partials  # The partial sums have been read.
        store_variance(totals, gate_slopes, loss, P, S, BS)
        for first_node in range(0, J, BJ):
            j = first_node + tl.arange(0, BJ)
            weighted = tl.zeros([BS, BJ], tl.float64)
            for first in range(0, S, BS):
                s = first + tl.arange(0, BS)
                slope = tl.load(gate_slopes + s, s < S, 0.0) * tl.load(scales + s, s < S, 0.0)
                position = tl.load(positions + s, s < S, 0.0)
                weighted += slope[:, None] * _barycentric(nodes, j, J, position)
            tl.store(slopes + j, tl.sum(weighted, 0), j < J)


@triton.jit(do_not_specialize=["P", "S"])
def binary_backward_kernel(
    grad_loss: tl.tensor,
    logits: tl.tensor,
    target: tl.tensor,
    state: tl.tensor,
    grad_logits: tl.tensor,
    P: tl.tensor,
    S: tl.tensor,
    BP: tl.constexpr,
) -> None:
    """A program owns BP pairs and visits every node. The series per pair and node limits it.

    The nodes' slopes sum to zero, so each multiplies only the derivative's change from g0.
    """
    acc: tl.constexpr = target.dtype.element_ty
    J, reference = _header(state)
    deltas, slopes, _nodes, _positions = _fields(state, S)
    p = tl.program_id(0).to(tl.int64) * BP + tl.arange(0, BP)
    size, sign, slope, q = _load_pairs(logits, target, p, P, reference)
    q = q.to(acc)
    scale = tl.load(grad_loss).to(tl.float64)
    total = tl.zeros([BP], tl.float64)
    for j in range(J):
        delta = tl.load(deltas + j).to(acc)
        shrink = q * expm1(-delta * size)
        q_change = (1 - q) * shrink / (1 + shrink)
        change = delta * (slope - q) - (reference.to(acc) + delta) * q_change
        total += tl.load(slopes + j) * change.to(tl.float64)
    tl.store(grad_logits + p, (scale * total).to(acc) * sign, p < P)
