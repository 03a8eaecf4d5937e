"""Matrix products as exact as float32's, on tensor cores that read only TF32.

An operand is a tuple of parts. With PRECISION "tf32x3" they are what TF32 holds and the rest.
Cutting a value takes two instructions, where `tl.dot`'s own "tf32x3" takes seven on every use.

A thread loads four neighbouring columns, but a tensor core wants its inputs four apart and returns
pairs that are eight apart. So a product with weights renumbers each 16 columns, and the weights
to match: the result is the same, and no value has to move between threads.
"""

import triton
import triton.language as tl

_TF32_BITS = tl.constexpr(-(1 << 13))  # TF32 drops the last 13 bits of a float32.


@triton.jit
def parts(x: tl.tensor, PRECISION: tl.constexpr) -> tl.tuple:
    """Return x as an operand, largest part first."""
    if PRECISION == "tf32x3":
        high = (x.to(tl.int32, bitcast=True) & _TF32_BITS).to(tl.float32, bitcast=True)
        operand: tl.tuple = (high, x - high)
    else:
        operand = (x,)
    return operand


@triton.jit
def product(a: tl.tuple, b: tl.tuple, total: tl.tensor, PRECISION: tl.constexpr) -> tl.tensor:
    """Return total + a @ b, where total may be None. Zeros and ones need only one part.

    Tensor cores round their sums towards zero, so total must not be a long running sum.
    """
    inputs: tl.constexpr = "ieee" if PRECISION == "ieee" else "tf32"
    if len(a) > 1:
        total = tl.dot(a[1], b[0], total, inputs, out_dtype=a[0].dtype)
    if len(b) > 1:
        total = tl.dot(a[0], b[1], total, inputs, out_dtype=a[0].dtype)
    return tl.dot(a[0], b[0], total, inputs, out_dtype=a[0].dtype)


@triton.jit
def _swap(x: tl.tensor, OUTER: tl.constexpr, INNER: tl.constexpr) -> tl.tensor:
    """Return x with each 16 columns read as [OUTER, INNER, the rest], and the first two swapped."""
    blocks = tl.reshape(x, [x.shape[0], x.shape[1] // 16, OUTER, INNER, 16 // OUTER // INNER])
    return tl.reshape(tl.trans(blocks, 0, 1, 3, 2, 4), x.shape)


@triton.jit
def renumbered(x: tl.tensor) -> tl.tensor:
    """Return x as the left side of a product with weights."""
    return _swap(x, 4, 4)


@triton.jit
def restored(result: tl.tensor) -> tl.tensor:
    """Return the result of a product with weights, with its columns in order."""
    return _swap(result, 2, 4)


@triton.jit
def restored_pairs(result: tl.tensor) -> tl.tuple:
    """Return the even and the odd outputs of a product with weights made for PAIRS."""
    even, odd = tl.split(tl.reshape(result, [result.shape[0], result.shape[1] // 2, 2]))
    return renumbered(even), renumbered(odd)


@triton.jit
def _swapped(index: tl.tensor) -> tl.tensor:
    """Return which column renumbered puts at index."""
    return index // 16 * 16 + index % 4 * 4 + index // 4 % 4


@triton.jit
def weight_indices(
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, PAIRS: tl.constexpr = False
) -> tl.tuple:
    """Return which output and which input each entry of the weights' transpose belongs to."""
    n, k = tl.arange(0, OUTPUTS)[:, None], tl.arange(0, INPUTS)[None, :]
    pair = _swapped(n // 2) if PAIRS else n // 16 * 8 + n // 2 % 4 * 2 + n // 8 % 2
    # With n % 2, Triton would see runs of two, and store the tile so that it loads more slowly.
    return pair * 2 + (n & 1), _swapped(k)
