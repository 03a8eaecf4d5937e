"""Sorts edges by row into a `Csr`, stably."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _backend, _csr
from ._checks import MAX_INDEX
from ._csr import Csr, Plan, ids_argument


class Arranged(NamedTuple):
    csr: Csr  # padded
    row: Tensor  # [E]
    value: Tensor  # [E], or empty
    order: Tensor | None  # [E], the caller's number of each edge; None if none has moved


class GpuSort:
    """A kernel fills `keys`, and `arrange` does the rest. Neither synchronises."""

    def __init__(self, row: Tensor, num_rows: int) -> None:
        edges = row.shape[0]
        self.keys = row.new_empty(edges, dtype=torch.int32)
        self.plan = Plan.blank(self.keys.new_empty(num_rows + 1), edges, on_gpu=True)
        # The C++ `EdgeKeys`.
        self.arguments = {
            "row": ids_argument(row),
            "num_edges": edges,
            "keys": self.keys,
            "plan": self.plan,
        }

    def arrange(
        self, col: Tensor, value: Tensor | None, num_columns: int, in_order: bool = False
    ) -> Arranged:
        row, order = (self.keys, None) if in_order else torch.sort(self.keys, stable=True)
        sorted_col = torch.empty_like(row)
        sorted_value = col.new_empty(0) if value is None else value.new_empty(row.shape)
        _backend.launch(
            "arrange_edges",
            row,
            keys=row,
            order=order,
            col=ids_argument(col),
            value=None if value is None else _backend.dense(value),
            value_bytes=0 if value is None else value.element_size(),
            num_edges=row.shape[0],
            num_columns=num_columns,
            sorted_col=sorted_col,
            sorted_value=sorted_value,
            plan=self.plan,
        )
        csr = Csr(self.plan.ptr, sorted_col, self.plan.hubs, self.plan.pieces)
        return Arranged(csr, row, sorted_value, order)


def sort_on_gpu(
    row: Tensor, col: Tensor, value: Tensor | None, num_rows: int, num_columns: int = MAX_INDEX
) -> Arranged:
    """Sorts and plans in three launches. An id that is out of range is clamped."""
    sort = GpuSort(row, num_rows)
    _backend.launch("edge_keys", row, **sort.arguments)
    return sort.arrange(col, value, num_columns)


def sort_edges(row: Tensor, col: Tensor, value: Tensor | None, num_rows: int) -> tuple[Csr, Tensor]:
    """The padded `Csr`, and the 4- or 8-byte `value`, if any, in its order."""
    if _csr.needs_host(row):
        csr, value = sort_edges(
            row.cpu(), col.cpu(), None if value is None else value.cpu(), num_rows
        )
        return Csr(*(each.to(row.device) for each in csr)), value.to(row.device)
    if _backend.runs_cuda(row):
        arranged = sort_on_gpu(row, col, value, num_rows)
        return arranged.csr, arranged.value
    edges = row.shape[0]
    size = 0 if value is None else value.element_size()
    ptr = row.new_empty(num_rows + 1, dtype=torch.int32)
    sorted_col = ptr.new_empty(edges)
    sorted_value = col.new_empty(0) if value is None else value.new_empty(edges)
    _backend.launch(
        "sort_edges",
        row,
        row=ids_argument(row),
        col=ids_argument(col),
        value=None if value is None else _backend.dense(value),
        value_bytes=size,
        num_edges=edges,
        num_rows=num_rows,
        scratch=row.new_empty(edges * (8 + size), dtype=torch.uint8),
        ptr=ptr,
        sorted_col=sorted_col,
        sorted_value=sorted_value,
    )
    return _csr.plan(ptr, sorted_col, padded=True), sorted_value
