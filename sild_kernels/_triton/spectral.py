"""Launches the spectral kernels, with the same functions as `_cpu_tiles` has."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._basis import fourier_basis
from .._mlp import Mlp
from . import causal, indexed, sequence, tiles
from .launch import OPTIONS, ceil_div, dot_precision, multiprocessors
from .tiles import Tile
from .tiles import fits as fits

# Left to itself, ptxas gives a kernel that needs more than this only 32, and spills everything.
_MOST_REGISTERS = 255
# For launches only: Dynamo, which traces `fits`, warns about cached functions.
choose_tile = functools.lru_cache(maxsize=64)(tiles.choose)


def _constants(shape: Sequence[int], tile: Tile, like: Tensor) -> dict[str, Any]:
    """Return the sizes and compiler options that every kernel takes by keyword."""
    _, N, D = shape
    sizes = {"N": N, "D": D, "BN": tile.BN, "DP": tile.DP, "num_warps": tile.warps}
    return sizes | OPTIONS | {"PRECISION": dot_precision(like.dtype, like.device)}


def _plan_filter(
    shape: Sequence[int], mlp: Mlp, window: int, backward: bool
) -> tuple[Tile, Tensor | None, dict[str, Any]]:
    """Return the tile, the basis and the keywords that the filters share."""
    (T, _, D), w1 = shape, mlp.w1
    tile = choose_tile(T, D, w1.shape[0], window, w1.dtype.itemsize, backward)
    basis = None if tile.unrolled else fourier_basis(window or T, w1.dtype, w1.device)
    constants = _constants(shape, tile, w1) | {"H": w1.shape[0], "HP": tile.HP}
    return tile, basis, constants | ({"maxnreg": _MOST_REGISTERS} if backward else {})


def _most_programs(tile: Tile, device: torch.device) -> int:
    return max(tiles.WARPS_PER_MULTIPROCESSOR // tile.warps, 1) * multiprocessors(device)


def filter_forward(
    h: Tensor,  # [T, N, D]
    mlp: Mlp,
    tau: float,
    window: int,
    split: bool,
    out_inv: Tensor,  # [T, N, D], or [K, N, D, 2] if split
    out_var: Tensor,  # as out_inv
) -> None:
    """Write the invariant and variant parts of h. A window of 0 is the whole sequence."""
    T, N, _ = h.shape
    tile, basis, constants = _plan_filter(h.shape, mlp, window, backward=False)
    arguments = (h, basis, *mlp, out_inv, out_var, 1.0 / tau, T)
    count = ceil_div(N, tile.BN) * (T if window else 1)
    grid = (min(count, _most_programs(tile, h.device)),)
    if window:
        causal.window_forward_kernel[grid](*arguments, W=window, **constants)
    else:
        sequence.filter_forward_kernel[grid](*arguments, KP=tile.KP, SPLIT=split, **constants)


def filter_backward(
    h: Tensor,
    mlp: Mlp,
    tau: float,
    window: int,
    split: bool,
    grad_inv: Tensor | None,  # as filter_forward's out_inv
    grad_var: Tensor | None,  # as filter_forward's out_var
    grad_h: Tensor,  # [T, N, D]
) -> Tensor:
    """Write grad_h and return rows that sum to the flattened gradients of the mlp."""
    T, N, _ = h.shape
    tile, basis, constants = _plan_filter(h.shape, mlp, window, backward=True)
    blocks, limit = ceil_div(N, tile.BN), _most_programs(tile, h.device)
    # Time is cut only to fill the device, and never so finely that recomputing dominates.
    span = max(ceil_div(T, max(limit // blocks, 1)), window) if window else T
    programs = min(blocks * ceil_div(T, span), limit)
    partials = mlp.w1.new_empty(programs, mlp.size)
    arguments = (h, basis, *mlp, grad_inv, grad_var, grad_h, partials, 1.0 / tau, T)
    if window:
        causal.window_backward_kernel[(programs,)](*arguments, span=span, W=window, **constants)
    else:
        constants |= {"KP": tile.KP, "GROUPS": tile.groups, "SPLIT": split}
        sequence.filter_backward_kernel[(programs,)](*arguments, **constants)
    return partials


def _plan_indexed(
    h: Tensor, index: Tensor, mlp: Mlp, backward: bool
) -> tuple[int, Tensor | None, dict[str, Any]]:
    """Return the number of programs, the basis and the keywords."""
    (R, D), (W, Q) = h.shape, index.shape
    tile, basis, constants = _plan_filter((W, Q, D), mlp, W, backward)
    programs = min(ceil_div(Q, tile.BN), _most_programs(tile, h.device))
    return programs, basis, constants | {"R": R, "W": W}


def indexed_forward(
    h: Tensor,  # [R, D]
    index: Tensor,  # [W, Q]
    mlp: Mlp,
    tau: float,
    out_inv: Tensor,  # [Q, D]
    out_var: Tensor,  # [Q, D]
) -> None:
    """Write the invariant and variant parts of each window's newest row."""
    programs, basis, constants = _plan_indexed(h, index, mlp, backward=False)
    arguments = (h, index, basis, *mlp, out_inv, out_var, 1.0 / tau)
    indexed.indexed_forward_kernel[(programs,)](*arguments, **constants)


def indexed_backward(
    h: Tensor,
    index: Tensor,
    mlp: Mlp,
    tau: float,
    grad_inv: Tensor | None,  # [Q, D]
    grad_var: Tensor | None,  # [Q, D]
    grad_windows: Tensor,  # [W, Q, D], in the mlp's dtype
) -> Tensor:
    """Write grad_windows and return rows that sum to the flattened gradients of the mlp."""
    programs, basis, constants = _plan_indexed(h, index, mlp, backward=True)
    partials = mlp.w1.new_empty(programs, mlp.size)
    arguments = (h, index, basis, *mlp, grad_inv, grad_var, grad_windows, partials, 1.0 / tau)
    indexed.indexed_backward_kernel[(programs,)](*arguments, **constants)
    return partials


def _plan_mask(h: Tensor, mask: Tensor) -> tuple[tuple[int], Tensor, dict[str, Any]]:
    """Return the grid, the basis and the keywords that the mask's kernels share."""
    T, N, D = h.shape
    tile = choose_tile(T, D, 0, 0, mask.dtype.itemsize, False)
    constants = _constants(h.shape, tile, mask) | {"T": T, "KP": tile.KP}
    return (ceil_div(N, tile.BN),), fourier_basis(T, mask.dtype, h.device), constants


def mask_forward(h: Tensor, mask: Tensor, out: Tensor) -> None:
    """Write irfft(mask * rfft(h)). The [K, N, D] mask may have any strides."""
    grid, basis, constants = _plan_mask(h, mask)
    sequence.mask_forward_kernel[grid](h, basis, mask, out, *mask.stride(), **constants)


def mask_gradient(g: Tensor, h: Tensor, out: Tensor) -> None:
    """Write the mask's gradient given the output's, g. An out of [K, N, 1] sums over D."""
    grid, basis, constants = _plan_mask(h, out)
    summed = out.shape[2] != h.shape[2]
    sequence.mask_gradient_kernel[grid](g, h, basis, out, SUM_CHANNELS=summed, **constants)
