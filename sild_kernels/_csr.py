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


class Plan(NamedTuple):
    """The C++ `PlanHubs`."""

    ptr: Tensor
    hubs: Tensor
    pieces: Tensor
    counter: Tensor | None
    num_rows: int
    num_hubs: int
    num_pieces: int

    @classmethod
    def blank(cls, ptr: Tensor, num_edges: int, on_gpu: bool) -> "Plan":
        """With room for the most hubs and pieces that so many edges can make."""
        num_hubs = num_edges // (PIECE + 1)
        num_pieces = num_edges // PIECE + num_hubs
        hubs, pieces = ptr.new_empty(2, num_hubs + 1), ptr.new_empty(num_pieces)
        counter = ptr.new_empty(1, dtype=torch.int64) if on_gpu else None
        return cls(ptr, hubs, pieces, counter, ptr.shape[0] - 1, num_hubs, num_pieces)


def needs_host(like: Tensor) -> bool:
    """Whether no kernel serves the tensor's device, whose graphs the CPU then prepares."""
    return not like.is_cpu and _backend.sparse_path(like.device) == "reference"


def home(device: torch.device) -> torch.device:
    """Where a graph's float64 weights are worked out, since MPS has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def plan(ptr: Tensor, col: Tensor, padded: bool = False) -> Csr:
    """Cuts the hubs into pieces. `padded` keeps the worst case's sizes and does not synchronise."""
    rows = ptr.cpu() if needs_host(ptr) else ptr
    blank = Plan.blank(rows, col.shape[0], _backend.runs_cuda(rows))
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


def edges_of(ptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The `ptr` of these rows alone, and the places of their edges."""
    begin = ptr[rows]
    lengths = ptr[rows + 1] - begin
    own = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
    shift = (begin - own[:-1]).repeat_interleave(lengths)
    return own, shift.add_(edge_numbers(shift))


def ids_argument(ids: Tensor) -> tuple[Tensor, bool]:
    """The C++ `Ids` of an int32 or int64 vector."""
    return ids.contiguous(), ids.dtype == torch.int64
