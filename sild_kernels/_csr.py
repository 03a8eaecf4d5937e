"""Edges sorted by row: the layout that every sparse kernel reads."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _backend

PIECE: int = _backend.native.piece


class Csr(NamedTuple):
    """A row with more than `PIECE` edges is a hub. Its pieces are summed apart, then in order."""

    ptr: Tensor  # [rows + 1], where each row's edges start
    col: Tensor  # [E], counted from the start of the row's snapshot
    hubs: Tensor  # [2, hubs + 1], each hub's row (-1 is padding) and first piece
    pieces: Tensor  # [pieces], each piece's hub


def as_argument(csr: list[Tensor]) -> tuple:
    """The C++ `Csr` of a `Csr`'s tensors."""
    ptr, col, hubs, pieces = csr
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


def plan(ptr: Tensor, col: Tensor, padded: bool = False) -> Csr:
    """Cuts the hubs into pieces. `padded` keeps the worst case's sizes and does not synchronise."""
    num_hubs = col.shape[0] // (PIECE + 1)
    num_pieces = col.shape[0] // PIECE + num_hubs
    hubs = ptr.new_empty(2, num_hubs + 1)
    if _backend.sparse_path(ptr.device) == "cpu":
        pieces = ptr.new_empty(num_pieces)
        sizes = {"num_rows": ptr.shape[0] - 1, "num_hubs": num_hubs, "num_pieces": num_pieces}
        _backend.launch("plan_hubs", ptr, ptr=ptr, hubs=hubs, pieces=pieces, **sizes)
    else:
        extra = ptr.diff().sub_(1).div_(PIECE, rounding_mode="trunc")  # pieces after the first
        row, first = hubs.zero_()
        row.copy_(torch.nonzero_static(extra, size=num_hubs + 1).view(-1))
        end = torch.cumsum(extra[row[:-1]].add_(1) * (row[:-1] >= 0), 0, out=first[1:])
        piece = torch.arange(num_pieces, dtype=torch.int32, device=ptr.device)
        pieces = torch.searchsorted(end, piece, right=True, out_int32=True)
    if padded:
        return Csr(ptr, col, hubs, pieces)
    num_hubs, num_pieces = torch.stack([(hubs[0] >= 0).sum(), hubs[1, -1]]).tolist()
    return Csr(ptr, col, hubs[:, : num_hubs + 1].contiguous(), pieces[:num_pieces].clone())


def row_starts(sorted_row: Tensor, num_rows: int) -> Tensor:
    rows = torch.arange(num_rows + 1, dtype=sorted_row.dtype, device=sorted_row.device)
    return torch.searchsorted(sorted_row, rows, out_int32=True)


def rows_of(ptr: Tensor, num_edges: int) -> Tensor:
    """`[E]`: the row of each edge."""
    return torch.repeat_interleave(ptr.diff(), output_size=num_edges)


def pairs_of(csr: Csr | list[Tensor], blocks: int, columns: int) -> Tensor:
    """`[2, E]`: each edge's row and column in the block-diagonal matrix."""
    ptr, col = csr[:2]
    row = rows_of(ptr, col.shape[0])
    if blocks > 1:
        col = col + row // max((ptr.shape[0] - 1) // blocks, 1) * columns
    return torch.stack([row, col])


def edge_numbers(like: Tensor) -> Tensor:
    return torch.arange(like.shape[0], dtype=torch.int32, device=like.device)


def sort_edges(
    row: Tensor, col: Tensor, value: Tensor | None, num_rows: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts edges by row, stably. Returns `ptr`, `col` and the 4- or 8-byte `value`, if any."""
    edges = row.shape[0]
    if _backend.sparse_path(row.device) != "cpu":
        row, order = torch.sort(row.int(), stable=True)
        value = col.new_empty(0) if value is None else value[order]
        return row_starts(row, num_rows), col.int()[order], value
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
