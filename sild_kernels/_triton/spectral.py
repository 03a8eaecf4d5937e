"""Launches the spectral kernels, with the same functions as `_cpu_tiles` has."""

import functools
from typing import Any

import torch
from torch import Tensor

from .._basis import fourier_basis
from . import causal, sequence, tiles
from .launch import OPTIONS, ceil_div, dot_precision, multiprocessors
from .tiles import Tile
from .tiles import fits as fits

# Left to itself, ptxas gives a kernel that needs more than this only 32, and spills everything.
_MOST_REGISTERS = 255
# For launches only: Dynamo, which traces `fits`, warns about cached functions.
choose_tile = functools.lru_cache(maxsize=64)(tiles.choose)


def _constants(h: Tensor, tile: Tile, acc: torch.dtype) -> dict[str, Any]:
    """Return the sizes and compiler options that every kernel takes by keyword."""
    T, N, D = h.shape
    sizes = {"T": T, "N": N, "D": D, "BN": tile.BN, "DP": tile.DP}
    return sizes | OPTIONS | {"PRECISION": dot_precision(acc, h.device), "num_warps": tile.warps}


def _plan_filter(
    h: Tensor, w1: Tensor, window: int, backward: bool
) -> tuple[Tile, Tensor | None, dict[str, Any]]:
    """Return the tile, the basis and the keywords that the filters share."""
    (T, _, D), hidden = h.shape, w1.shape[0]
    tile = choose_tile(T, D, hidden, window, w1.dtype.itemsize, backward)
    basis = None if tile.unrolled else fourier_basis(window or T, w1.dtype, h.device)
    return tile, basis, _constants(h, tile, w1.dtype) | {"H": hidden, "HP": tile.HP}


def _most_programs(tile: Tile, device: torch.device) -> int:
    return max(tiles.WARPS_PER_MULTIPROCESSOR // tile.warps, 1) * multiprocessors(device)


def filter_forward(
    h: Tensor,  # [T, N, D]
    w1: Tensor,  # [hidden, 2D]
    b1: Tensor,  # [hidden]
    w2: Tensor,  # [1, hidden]
    b2: Tensor,  # [1]
    tau: float,
    window: int,
    split: bool,
    out_inv: Tensor,  # [T, N, D], or [K, N, D, 2] if split
    out_var: Tensor,  # as out_inv
) -> None:
    """Write the invariant and variant parts of h. A window of 0 is the whole sequence."""
    T, N, _ = h.shape
    tile, basis, constants = _plan_filter(h, w1, window, backward=False)
    arguments = (h, basis, w1, b1, w2, b2, out_inv, out_var, 1.0 / tau)
    count = ceil_div(N, tile.BN) * (T if window else 1)
    grid = (min(count, _most_programs(tile, h.device)),)
    if window:
        causal.window_forward_kernel[grid](*arguments, W=window, **constants)
    else:
        sequence.filter_forward_kernel[grid](*arguments, KP=tile.KP, SPLIT=split, **constants)


def filter_backward(
    h: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    tau: float,
    window: int,
    split: bool,
    grad_inv: Tensor | None,  # as filter_forward's out_inv
    grad_var: Tensor | None,  # as filter_forward's out_var
    grad_h: Tensor,  # [T, N, D]
) -> Tensor:
    """Write grad_h and return rows that sum to the flattened gradients of w1, b1, w2 and b2."""
    T, N, _ = h.shape
    hidden = w1.shape[0]
    tile, basis, constants = _plan_filter(h, w1, window, backward=True)
    constants["maxnreg"] = _MOST_REGISTERS
    blocks, limit = ceil_div(N, tile.BN), _most_programs(tile, h.device)
    # Time is cut only to fill the device, and never so finely that recomputing dominates.
    span = max(ceil_div(T, max(limit // blocks, 1)), window) if window else T
    programs = min(blocks * ceil_div(T, span), limit)
    partials = torch.empty(programs, w1.numel() + 2 * hidden + 1, dtype=w1.dtype, device=h.device)
    arguments = (h, basis, w1, b1, w2, b2, grad_inv, grad_var, grad_h, partials, 1.0 / tau)
    if window:
        causal.window_backward_kernel[(programs,)](*arguments, span=span, W=window, **constants)
    else:
        constants |= {"KP": tile.KP, "GROUPS": tile.groups, "SPLIT": split}
        sequence.filter_backward_kernel[(programs,)](*arguments, **constants)
    return partials


def _plan_mask(h: Tensor, acc: torch.dtype) -> tuple[tuple[int], Tensor, dict[str, Any]]:
    """Return the grid, the basis and the keywords that the mask's kernels share."""
    T, N, D = h.shape
    tile = choose_tile(T, D, 0, 0, acc.itemsize, False)
    constants = _constants(h, tile, acc) | {"KP": tile.KP}
    return (ceil_div(N, tile.BN),), fourier_basis(T, acc, h.device), constants


def mask_forward(h: Tensor, mask: Tensor, out: Tensor) -> None:
    """Write irfft(mask * rfft(h)). The [K, N, D] mask may have any strides."""
    grid, basis, constants = _plan_mask(h, mask.dtype)
    sequence.mask_forward_kernel[grid](h, basis, mask, out, *mask.stride(), **constants)


def mask_gradient(g: Tensor, h: Tensor, out: Tensor) -> None:
    """Write the mask's gradient given the output's, g. An out of [K, N, 1] sums over D."""
    grid, basis, constants = _plan_mask(h, out.dtype)
    summed = out.shape[2] != h.shape[2]
    sequence.mask_gradient_kernel[grid](g, h, basis, out, SUM_CHANNELS=summed, **constants)
