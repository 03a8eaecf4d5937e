"""Narrow linear maps of many rows, in one pass each way. Memory limits both kernels.

cuBLAS pads such a product to its own tiles, and gives a weight's gradient, a sum over all the
rows, to a few multiprocessors. A tile here is [BM, DP]: BM rows of x, with their D columns padded.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from . import tiles
from .launch import OPTIONS, ceil_div, dot_precision, multiprocessors, padded
from .products import parts, product

_MOST_WEIGHTS = 1024  # padded. A warp keeps them and their sums in registers; twice as many spill.


def fits(dtype: torch.dtype, width: int, outputs: list[int]) -> bool:
    """Whether the kernels take these maps. In half precision cuBLAS is at its best."""
    columns = 0
    for size in outputs:
        columns += padded(size, tiles.WARP_ROWS) if size else 0
    return dtype == torch.float32 and columns * padded(width, tiles.WARP_ROWS) <= _MOST_WEIGHTS


@triton.jit
def _place(first: tl.tensor, rows: tl.tensor, ROWS: tl.constexpr, D: tl.constexpr) -> tl.tuple:
    """Return offsets and a mask for ROWS rows of a [rows, D] array, from row `first` on."""
    row = first + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, _padded(D))[None, :]
    return row * D + column, (row < rows) & (column < D)


@triton.constexpr_function
def _padded(size: int) -> int:
    return max(1 << (size - 1).bit_length(), tiles.WARP_ROWS)


@triton.jit
def _read(x: tl.tensor, place: tl.tuple) -> tl.tensor:
    return tl.load(x + place[0], place[1], 0.0).to(tl.float32)


@triton.jit
def _weights(weight: tl.tensor, OUTPUTS: tl.constexpr, D: tl.constexpr) -> tl.tensor:
    return _read(weight, _place(0, OUTPUTS, _padded(OUTPUTS), D))


@triton.jit(do_not_specialize=["rows"])
def project_forward_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    base: tl.tensor,
    out_first: tl.tensor,
    out_second: tl.tensor,
    rows: tl.tensor,
    D: tl.constexpr,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    RELU: tl.constexpr,
    BM: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program loads the weights once, then owns every num_programs-th tile."""
    first = parts(tl.trans(_weights(weight, FIRST, D)), PRECISION)
    if SECOND > 0:
        second = parts(tl.trans(_weights(weight + FIRST * D, SECOND, D)), PRECISION)
    for tile in range(tl.program_id(0), tl.cdiv(rows, BM), tl.num_programs(0)):
        row = tl.cast(tile, tl.int64) * BM
        inputs = parts(_read(x, _place(row, rows, BM, D)), PRECISION)
        place = _place(row, rows, BM, FIRST)
        out = product(inputs, first, None, PRECISION)
        if bias is not None:
            out += _read(bias, _place(0, 1, 1, FIRST))
        if base is not None:
            out += _read(base, place)
        if RELU:
            out = tl.maximum(out, 0.0, tl.PropagateNan.ALL)
        tl.store(out_first + place[0], out, place[1])
        if SECOND > 0:
            offsets, exists = _place(row, rows, BM, SECOND)
            tl.store(out_second + offsets, product(inputs, second, None, PRECISION), exists)


@triton.jit
def _by_warp(x: tl.tensor, WARPS: tl.constexpr) -> tl.tensor:
    return tl.reshape(x, [WARPS, x.shape[0] // WARPS, x.shape[1]])


@triton.jit
def _add_products(
    total: tl.tensor, grad: tl.tensor, x: tl.tensor, PRECISION: tl.constexpr
) -> tl.tensor:
    """Return total + grad.T @ x. Each warp adds its own rows to its own sums."""
    across = tl.trans(_by_warp(grad, total.shape[0]), 0, 2, 1)
    inputs = _by_warp(x, total.shape[0])
    return total + product(parts(across, PRECISION), parts(inputs, PRECISION), None, PRECISION)


@triton.jit
def _store_sums(to: tl.tensor, sums: tl.tensor, OUTPUTS: tl.constexpr, D: tl.constexpr) -> None:
    offsets, exists = _place(0, OUTPUTS, _padded(OUTPUTS), D)
    tl.store(to + offsets, tl.sum(sums, 0), exists)


@triton.jit(do_not_specialize=["rows"])
def project_backward_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    grad_first: tl.tensor,
    grad_second: tl.tensor,
    rectified: tl.tensor,
    grad_x: tl.tensor,
    grad_base: tl.tensor,
    partials: tl.tensor,
    rows: tl.tensor,
    D: tl.constexpr,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    BM: tl.constexpr,
    GROUPS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program owns every num_programs-th tile, and one row of partial gradients."""
    first = parts(_weights(weight, FIRST, D), PRECISION)
    first_sums = tl.zeros([GROUPS, _padded(FIRST), _padded(D)], tl.float32)
    bias_sums = tl.zeros([BM, _padded(FIRST)], tl.float32)
    if SECOND > 0:
        second = parts(_weights(weight + FIRST * D, SECOND, D), PRECISION)
        second_sums = tl.zeros([GROUPS, _padded(SECOND), _padded(D)], tl.float32)
    for tile in range(tl.program_id(0), tl.cdiv(rows, BM), tl.num_programs(0)):
        row = tl.cast(tile, tl.int64) * BM
        own, place = _place(row, rows, BM, D), _place(row, rows, BM, FIRST)
        inputs, grad = _read(x, own), _read(grad_first, place)
        if SECOND > 0:
            other = _read(grad_second, _place(row, rows, BM, SECOND))
        if rectified is not None:
            grad = tl.where(_read(rectified, place) <= 0, 0.0, grad)
        if grad_base is not None:
            tl.store(grad_base + place[0], grad, place[1])
        bias_sums += grad
        first_sums = _add_products(first_sums, grad, inputs, PRECISION)
        if SECOND > 0:
            second_sums = _add_products(second_sums, other, inputs, PRECISION)
        if grad_x is not None:
            back = product(parts(grad, PRECISION), first, None, PRECISION)
            if SECOND > 0:
                back = product(parts(other, PRECISION), second, back, PRECISION)
            tl.store(grad_x + own[0], back, own[1])
    partials += tl.program_id(0) * ((FIRST + SECOND) * D + FIRST)
    _store_sums(partials, first_sums, FIRST, D)
    if SECOND > 0:
        _store_sums(partials + FIRST * D, second_sums, SECOND, D)
    offsets, exists = _place(0, 1, 1, FIRST)
    tl.store(partials + (FIRST + SECOND) * D + offsets, tl.sum(bias_sums, 0)[None, :], exists)


def _plan(x: Tensor, weight: Tensor, first: int) -> tuple[int, dict[str, Any]]:
    """Return the number of programs, and the keywords that the kernels share."""
    outputs, width = weight.shape
    rows, warps = x.numel() // width, tiles.PROJECTION_WARPS
    block = tiles.WARP_ROWS * warps
    most = tiles.PROJECTION_WARPS_PER_MULTIPROCESSOR // warps * multiprocessors(x.device)
    sizes = {"rows": rows, "D": width, "FIRST": first, "SECOND": outputs - first, "BM": block}
    options = OPTIONS | {"PRECISION": dot_precision(torch.float32, x.device), "num_warps": warps}
    return min(ceil_div(rows, block), most), sizes | options


def project(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    base: Tensor | None,
    relu: bool,
    out_first: Tensor,
    out_second: Tensor,
) -> None:
    """As `_cpu_projection.project`."""
    programs, constants = _plan(x, weight, out_first.shape[-1])
    arguments = x, weight, bias, base, out_first, out_second
    project_forward_kernel[(programs,)](*arguments, RELU=relu, **constants)


def project_backward(
    x: Tensor,
    weight: Tensor,
    grad_first: Tensor,
    grad_second: Tensor,
    rectified: Tensor | None,
    grad_x: Tensor | None,
    grad_base: Tensor | None,
) -> Tensor:
    """As `_cpu_projection.project_backward`."""
    programs, constants = _plan(x, weight, first := grad_first.shape[-1])
    partials = weight.new_empty(programs, weight.numel() + first)
    arguments = x, weight, grad_first, grad_second, rectified, grad_x, grad_base, partials
    project_backward_kernel[(programs,)](*arguments, GROUPS=constants["num_warps"], **constants)
    return partials
