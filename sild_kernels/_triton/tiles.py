"""How the kernels cut their work, and what fits in a device's shared memory.

Kernels are compiled per dtype, D, hidden width and window, which a model fixes, and per power of
two of K. N and T are run-time values. `python -m bench tune` sweeps the public constants.
"""

from typing import NamedTuple

from .launch import WARP, padded

# The rows of one warp's product. No sum in a tl.dot may be shorter, either.
WARP_ROWS = 16
_MOST_WARPS = 8
# Code and registers grow with the window.
_LONGEST_WINDOW = 32
# Reductions across warps, and alignment.
_SHARED_SLACK = 2048

# A sequence's rows (frequencies x nodes) in a tile: those of one Hopper warp-group product.
ROWS = 64
# Up to this DP x HP, a warp has the registers to run the whole network on its own rows.
SMALL_NETWORK = 512
# For a larger one. Two warps repeat less of each other's work, but spill at D = 32.
LEAST_BACKWARD_WARPS = 4
# The registers that a thread may give to a window and the weights, if the window is unrolled and
# if it is not. They are about as high as ptxas goes with few spills or none.
UNROLLED_REGISTERS, LOOPED_REGISTERS = 176, 128
# Past this length, unrolling a window makes more code than the instruction cache holds.
_LONGEST_UNROLLED = 8
# A thread's values in a tile of the caller's mask.
MASK_VALUES = 8
# Registers let 8 or 16 warps run on a multiprocessor at once, so this many end in whole rounds.
WARPS_PER_MULTIPROCESSOR = 16
# The projection's warps: in a program, and on a multiprocessor.
PROJECTION_WARPS, PROJECTION_WARPS_PER_MULTIPROCESSOR = 4, 16


class Tile(NamedTuple):
    KP: int  # K, D and the hidden width, padded. A window takes one frequency at a time.
    DP: int
    HP: int
    BN: int  # nodes
    warps: int
    groups: int = 1  # of rows, each with its own sums of the weights' gradients
    unrolled: bool = False


def _window_tile(DP: int, HP: int, window: int, itemsize: int, backward: bool) -> Tile:
    """One warp, which then needs no barrier, unless it lacks the registers."""
    copies = 2 if backward else 1  # The gradients' window and the transposed weights come too.
    values = copies * (window * WARP_ROWS * DP + 4 * DP * HP) + backward * 2 * DP * HP
    registers = values * itemsize // 4 // WARP
    if registers <= UNROLLED_REGISTERS and window <= _LONGEST_UNROLLED:
        return Tile(1, DP, HP, WARP_ROWS, warps=1, unrolled=True)
    warps = padded(-(-registers // LOOPED_REGISTERS))
    # A warp takes at least 8 of the 2 DP columns; more warps would only repeat the others' work.
    return Tile(1, DP, HP, WARP_ROWS, min(warps, 2 * DP // 8, _MOST_WARPS))


def _sequence_tile(KP: int, DP: int, HP: int, backward: bool) -> Tile:
    """Warps share out the rows for a small network, and one node's columns for a large one."""
    warps = min(max(ROWS, KP) // WARP_ROWS, _MOST_WARPS)
    if DP * HP <= SMALL_NETWORK:
        return Tile(KP, DP, HP, max(ROWS // KP, 1), warps, groups=warps)
    if KP == WARP_ROWS:  # With more rows than that, Triton deals out only rows.
        least = LEAST_BACKWARD_WARPS if backward else 1
        warps = min(max(DP * HP // SMALL_NETWORK, least), _MOST_WARPS)
    return Tile(KP, DP, HP, 1, warps)


def _mask_tile(KP: int, D: int) -> Tile:
    DP, warps = padded(D, WARP_ROWS // 2), ROWS // WARP_ROWS
    values = MASK_VALUES * WARP * warps
    BN = max(values // (KP * DP), WARP_ROWS // DP, 1)
    return Tile(KP, DP, 0, BN, warps if 2 * values >= KP * DP else _MOST_WARPS)


def choose(T: int, D: int, hidden: int, window: int, itemsize: int, backward: bool) -> Tile:
    """A hidden width of 0 means the mask kernels, and a window of 0 the whole sequence."""
    KP, DP, HP = (padded(size, WARP_ROWS) for size in (T // 2 + 1, D, hidden))
    if window:
        return _window_tile(DP, HP, window, itemsize, backward)
    return _sequence_tile(KP, DP, HP, backward) if hidden else _mask_tile(KP, D)


def _shared_bytes(tile: Tile, itemsize: int) -> int:
    """Return an upper bound on the shared memory of the backward kernel, which takes more."""
    # The basis and w1, transposed too, stay for the whole kernel at 8 bytes a value: float64, or
    # float32 in two TF32 parts. Operands and changes of layout come and go.
    resident = 2 * tile.KP * tile.KP + 4 * tile.DP * tile.HP
    passing = tile.KP * tile.BN * (6 * tile.DP + 2 * tile.HP)
    return 8 * resident + itemsize * passing + _SHARED_SLACK


def fits(T: int, D: int, hidden: int, window: int, itemsize: int, shared_bytes: int) -> bool:
    """Whether the kernels take this input, forward and backward."""
    tile = choose(T, D, hidden, window, itemsize, True)
    return window <= _LONGEST_WINDOW and _shared_bytes(tile, itemsize) <= shared_bytes
