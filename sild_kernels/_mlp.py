"""The parameters of the spectrum mask, as the kernels take them."""

from typing import NamedTuple

from torch import Tensor


class Mlp(NamedTuple):
    """All are in the accumulator's dtype. Their gradients come back in one row, in this order."""

    w1: Tensor  # [hidden, 2D]
    b1: Tensor  # [hidden]
    w2: Tensor  # [1, hidden]
    b2: Tensor  # [1]
    gate: Tensor | None  # [K]

    @property
    def size(self) -> int:
        return sum(each.numel() for each in self if each is not None)

    def gradients(self, row: Tensor) -> list[Tensor | None]:
        """Cuts `[size]` into the shapes of the parameters."""
        parts = row.split([0 if each is None else each.numel() for each in self])
        pairs = zip(parts, self, strict=True)
        return [None if each is None else part.view_as(each) for part, each in pairs]
