"""Launches the CPU's linear maps. Every tensor is dense."""

from typing import NamedTuple

from torch import Tensor

from ._backend import launch

_ROWS_IN_A_PART, _MOST_PARTS = 1024, 256  # The parts fix the order of the gradient's sum.
_ROWS_FOR_AN_OUTPUT = 4  # in a part, which keeps the parts' sums well under the size of x


class _Projection(NamedTuple):
    """The C++ `Projection`."""

    x: Tensor
    weight: Tensor
    rows: int
    width: int
    first: int
    second: int
    parts: int


def _projection(x: Tensor, weight: Tensor, first: int) -> _Projection:
    (outputs, width), rows = weight.shape, x.numel() // x.shape[-1]
    parts = min(-(-rows // max(_ROWS_IN_A_PART, _ROWS_FOR_AN_OUTPUT * outputs)), _MOST_PARTS)
    return _Projection(x, weight, rows, width, first, outputs - first, parts)


def project(
    x: Tensor,  # [..., D]
    weight: Tensor,  # [first + second, D], float32
    bias: Tensor | None,  # [first], float32
    base: Tensor | None,  # [..., first], in place of a bias
    relu: bool,
    out_first: Tensor,
    out_second: Tensor,
) -> None:
    """Writes both maps of x. Only the first adds a term or has a ReLU."""
    terms = {"bias": bias, "base": base, "relu": relu}
    projection = _projection(x, weight, out_first.shape[-1])
    launch("project", x, projection=projection, **terms, out_first=out_first, out_second=out_second)


def project_backward(
    x: Tensor,
    weight: Tensor,
    grad_first: Tensor,
    grad_second: Tensor,
    rectified: Tensor | None,  # the first output, if it passed a ReLU
    grad_x: Tensor | None,
    grad_base: Tensor | None,  # only with `rectified`
) -> Tensor:
    """Writes the gradients given. Returns rows that sum to those of the weight and the bias."""
    projection = _projection(x, weight, grad_first.shape[-1])
    partial = weight.new_empty(projection.parts, weight.numel() + projection.first)
    launch(
        "project_backward",
        x,
        projection=projection,
        grad_first=grad_first,
        grad_second=grad_second,
        rectified=rectified,
        grad_x=grad_x,
        grad_base=grad_base,
        partial=partial,
    )
    return partial
