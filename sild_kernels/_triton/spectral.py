"""Tile sizes and launches for the spectral ops.

Kernels are compiled per dtype, D, hidden width and window, which a model fixes, and per power of
two of K. N and T are run-time values.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .._basis import fourier_basis
from . import causal, sequence
from .launch import OPTIONS, WARP, ceil_div, dot_precision, multiprocessors, padded

# No side of a tl.dot may be shorter.
_MIN_DOT = 16
# The rows of one Hopper warp-group product. More only cost registers.
_MAX_ROWS = 64
# One warp group, or two where a tile or w1 would overflow the registers of one.
_MIN_WARPS, _MAX_WARPS = 4, 8
# Values of one tile per thread, as high as ptxas goes with few or no spills on sm_90. The backward
# kernels keep twice as many tiles alive.
_FORWARD_VALUES, _BACKWARD_VALUES = 32, 16
# The same limits over all the snapshots of a window, which stay in registers.
_FORWARD_WINDOW_VALUES, _BACKWARD_WINDOW_VALUES = 96, 24
# A window is unrolled, so code size and registers grow with it.
_MAX_WINDOW = 32
# Registers let one, two or four programs run at once, so this many finish in whole rounds.
_PROGRAMS_PER_MULTIPROCESSOR = 4
# Reductions across warps, and alignment.
_SHARED_SLACK = 2048


def _tile(T: int, D: int, hidden: int, window: int, backward: bool) -> dict[str, int]:
    """Return the padded sizes, the nodes per tile and the warps. A window's KP is 1."""
    KP = 1 if window else padded(T // 2 + 1, _MIN_DOT)
    DP = padded(D, _MIN_DOT // 2)
    HP = padded(hidden, _MIN_DOT) if hidden else 0
    width = max(2 * DP, HP)
    per_warp = WARP * (_BACKWARD_VALUES if backward else _FORWARD_VALUES)
    rows = min(_MIN_WARPS * per_warp // width, _MAX_ROWS)
    largest = max(2 * DP * HP, max(KP, _MIN_DOT) * width)
    warps = _MIN_WARPS if largest <= _MIN_WARPS * per_warp else _MAX_WARPS
    window_values = _BACKWARD_WINDOW_VALUES if backward else _FORWARD_WINDOW_VALUES
    while rows * DP * window > window_values * WARP * warps:
        rows //= 2
    BN = max(max(rows, KP, _MIN_DOT) // KP, _MIN_DOT // DP)
    return {"KP": KP, "DP": DP, "HP": HP, "BN": BN, "num_warps": warps}


# For launches only: Dynamo, which traces fits, warns about cached functions.
_cached_tile = functools.lru_cache(maxsize=64)(_tile)


def _shared_bytes(T: int, D: int, hidden: int, window: int, itemsize: int, backward: bool) -> int:
    """Return an upper bound on a kernel's shared memory."""
    tile = _tile(T, D, hidden, window, backward)
    KP, DP, HP = tile["KP"], tile["DP"], tile["HP"]
    # The basis and w1, backward transposed too, stay for the whole kernel at 8 bytes a value:
    # float64, or float32 in two TF32 parts. Operands and changes of layout come and go.
    resident = 2 * KP * KP + (2 if backward else 1) * 2 * DP * HP
    passing = KP * tile["BN"] * (3 * 2 * DP + (2 * HP if backward else HP))
    return 8 * resident + itemsize * passing + _SHARED_SLACK


def fits(T: int, D: int, hidden: int, window: int, itemsize: int, shared_bytes: int) -> bool:
    """Whether the kernels take this input both ways. A hidden width of 0 means the mask kernels."""
    forward = _shared_bytes(T, D, hidden, window, itemsize, False)
    backward = _shared_bytes(T, D, hidden, window, itemsize, True)
    return window <= _MAX_WINDOW and max(forward, backward) <= shared_bytes


def _constants(
    h: Tensor, hidden: int, window: int, acc: torch.dtype, backward: bool
) -> dict[str, Any]:
    """Return the sizes and compiler options that the kernels take by keyword."""
    T, N, D = h.shape
    constants: dict[str, Any] = {"T": T, "N": N, "D": D, "PRECISION": dot_precision(acc)}
    constants |= _cached_tile(T, D, hidden, window, backward) | OPTIONS
    if hidden:
        constants["H"] = hidden
    else:
        del constants["HP"]
    if window:
        constants["W"] = window
        del constants["KP"]
    return constants


def _program_limit(device: torch.device) -> int:
    return _PROGRAMS_PER_MULTIPROCESSOR * multiprocessors(device)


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
    constants = _constants(h, w1.shape[0], window, w1.dtype, backward=False)
    basis = fourier_basis(window or T, w1.dtype, h.device)
    arguments = (h, basis, w1, b1, w2, b2, out_inv, out_var, 1.0 / tau)
    tiles = ceil_div(N, constants["BN"]) * (T if window else 1)
    grid = (min(tiles, _program_limit(h.device)),)
    if window:
        causal.window_forward_kernel[grid](*arguments, **constants)
    else:
        sequence.filter_forward_kernel[grid](*arguments, SPLIT=split, **constants)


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
    constants = _constants(h, hidden, window, w1.dtype, backward=True)
    basis = fourier_basis(window or T, w1.dtype, h.device)
    blocks = ceil_div(N, constants["BN"])
    limit = _program_limit(h.device)
    # Time is cut only to fill the device, and never so finely that recomputing dominates.
    span = max(ceil_div(T, max(limit // blocks, 1)), window) if window else T
    programs = min(blocks * ceil_div(T, span), limit)
    partials = torch.empty(programs, w1.numel() + 2 * hidden + 1, dtype=w1.dtype, device=h.device)
    arguments = (h, basis, w1, b1, w2, b2, grad_inv, grad_var, grad_h, partials, 1.0 / tau)
    if window:
        causal.window_backward_kernel[(programs,)](*arguments, span=span, **constants)
    else:
        sequence.filter_backward_kernel[(programs,)](*arguments, SPLIT=split, **constants)
    return partials


def mask_forward(h: Tensor, mask: Tensor, out: Tensor) -> None:
    """Write irfft(mask * rfft(h)). The [K, N, D] mask may have any strides."""
    T, N, _ = h.shape
    constants = _constants(h, 0, 0, mask.dtype, backward=False)
    basis = fourier_basis(T, mask.dtype, h.device)
    grid = (ceil_div(N, constants["BN"]),)
    sequence.mask_forward_kernel[grid](h, basis, mask, out, *mask.stride(), **constants)


def mask_gradient(g: Tensor, h: Tensor, out: Tensor) -> None:
    """Write the mask's gradient given the output's, g. An out of [K, N, 1] sums over D."""
    T, N, D = h.shape
    constants = _constants(h, 0, 0, out.dtype, backward=True)
    basis = fourier_basis(T, out.dtype, h.device)
    grid = (ceil_div(N, constants["BN"]),)
    sequence.mask_gradient_kernel[grid](
        g, h, basis, out, SUM_CHANNELS=out.shape[2] != D, **constants
    )
