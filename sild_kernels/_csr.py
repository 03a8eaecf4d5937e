"""Edges sorted by row: the layout that every sparse kernel reads."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _backend
from ._checks import MAX_INDEX

PIECE: int = _backend.native.piece


class Csr(NamedTuple):
    """A row with more than `PIECE` edges is a hub. Its pieces are summed apart, then in order."""

    ptr: Tensor  # [rows + 1], where each row's edges start
    col: Tensor  # [E], counted from the start of the row's snapshot
    hubs: Tensor  # [2, hubs + 1], each hub's row (-1 is padding) and first piece
    pieces: Tensor  # [pieces], each piece's hub


class Reordered(NamedTuple):
    """A `Csr` of one block, whose rows are stored in the order in which to visit them."""

    ptr: Tensor
    col: Tensor
    hubs: Tensor
    pieces: Tensor
    order: Tensor  # [rows], which row of the matrix each stored one is


def from_tensors(*tensors: Tensor) -> Csr | Reordered:
    return (Csr if len(tensors) == len(Csr._fields) else Reordered)(*tensors)


def as_argument(csr: list[Tensor]) -> tuple:
    """The C++ `Csr` of a `Csr`'s tensors."""
    ptr, col, hubs, pieces, *_ = csr
    return (
        ptr,
        col,
        hubs,
        pieces,
        ptr.numel() - 1,
        col.numel(),
        hubs.numel() // 2 - 1,
        pieces.numel(),
    )


class _Plan(NamedTuple):
    """The C++ `PlanHubs`."""

    ptr: Tensor
    hubs: Tensor
    pieces: Tensor
    counter: Tensor | None
    num_rows: int
    num_hubs: int
    num_pieces: int

    @classmethod
    def blank(cls, ptr: Tensor, num_edges: int, on_gpu: bool) -> "_Plan":
        """With room for the most hubs and pieces that so many edges can make."""
        num_hubs = num_edges // (PIECE + 1)
        num_pieces = num_edges // PIECE + num_hubs
        hubs, pieces = ptr.new_empty(2, num_hubs + 1), ptr.new_empty(num_pieces)
        counter = ptr.new_empty(1, dtype=torch.int64) if on_gpu else None
        return cls(ptr, hubs, pieces, counter, ptr.shape[0] - 1, num_hubs, num_pieces)


def needs_host(like: Tensor) -> bool:
    """Whether no kernel serves the tensor's device, whose graphs the CPU then prepares."""
    return not like.is_cpu and _backend.sparse_path(like.device) == "reference"


def plan(ptr: Tensor, col: Tensor, padded: bool = False) -> Csr:
    """Cuts the hubs into pieces. `padded` keeps the worst case's sizes and does not synchronise."""
    rows = ptr.cpu() if needs_host(ptr) else ptr
    blank = _Plan.blank(rows, col.shape[0], _backend.runs_cuda(rows))
    _backend.launch("plan_hubs", rows, **blank._asdict())
    hubs, pieces = blank.hubs, blank.pieces
    if rows is not ptr:
        hubs, pieces = hubs.to(ptr.device), pieces.to(ptr.device)
    csr = Csr(ptr, col, hubs, pieces)
    return csr if padded else trimmed(csr)


def trimmed(csr: Csr) -> Csr:
    """Without the padding after its hubs and pieces. Synchronises."""
    row, first_piece = csr.hubs
    num_hubs, num_pieces = torch.stack([(row >= 0).sum(), first_piece.max()]).tolist()
    hubs, pieces = csr.hubs[:, : num_hubs + 1].contiguous(), csr.pieces[:num_pieces].clone()
    return csr._replace(hubs=hubs, pieces=pieces)


def rows_of(ptr: Tensor, num_edges: int) -> Tensor:
    """`[E]`: the row of each edge."""
    return torch.repeat_interleave(ptr.diff(), output_size=num_edges)


def pairs_of(csr: Csr | list[Tensor], blocks: int, columns: int) -> Tensor:
    """`[2, E]`: each edge's row and column in the block-diagonal matrix."""
    ptr, col, *_ = csr
    row = rows_of(ptr, col.shape[0])
    if len(csr) == len(Reordered._fields):
        row = Reordered(*csr).order[row]
    if blocks > 1:
        col = col + row // max((ptr.shape[0] - 1) // blocks, 1) * columns
    return torch.stack([row, col])


def edge_numbers(like: Tensor) -> Tensor:
    return torch.arange(like.shape[0], dtype=torch.int32, device=like.device)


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
        self.plan = _Plan.blank(self.keys.new_empty(num_rows + 1), edges, on_gpu=True)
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


def sort_edges(
    row: Tensor, col: Tensor, value: Tensor | None, num_rows: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts edges by row, stably. Returns `ptr`, `col` and the 4- or 8-byte `value`, if any."""
    if needs_host(row):
        ptr, col, value = sort_edges(
            row.cpu(), col.cpu(), None if value is None else value.cpu(), num_rows
        )
        return ptr.to(row.device), col.to(row.device), value.to(row.device)
    if _backend.runs_cuda(row):
        arranged = sort_on_gpu(row, col, value, num_rows)
        return arranged.csr.ptr, arranged.csr.col, arranged.value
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
    return ptr, sorted_col, sorted_value


def ids_argument(ids: Tensor) -> tuple[Tensor, bool]:
    """The C++ `Ids` of an int32 or int64 vector."""
    return ids.contiguous(), ids.dtype == torch.int64
