"""Sorts a graph's edges by target and gives each its STAMP or STAMP-mag weight."""

import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from . import _backend, _checks, _csr
from ._backend import dense
from ._stamp_edges import StampEdges

_DISTINCT_SHARE = 0.9  # Past this share of distinct times, nearly every bucket holds one edge.
_FEWEST_TO_WARN = 32  # A toy graph's times are often all distinct.


class Weighed(NamedTuple):
    ptr: Tensor  # [num_targets + 1]
    row: Tensor  # [E]
    col: Tensor  # [E]
    weight: Tensor  # [E]
    order: Tensor  # [E], the caller's number of each edge, if asked for
    distinct: int = 0  # times, which only STAMP counts


def _on_cpu(edges: StampEdges, dtype: torch.dtype, need_order: bool) -> Weighed:
    numbers = _csr.edge_numbers(edges.source) if need_order or edges.per_edge else None
    ptr, col, order = _csr.sort_edges(edges.target, edges.source, numbers, edges.num_targets)
    row, weight = torch.empty_like(col), col.new_empty(col.shape, dtype=dtype)
    distinct = col.new_empty((), dtype=torch.int64)
    _backend.launch(
        "stamp_weights",
        weight,
        ptr=ptr,
        num_rows=edges.num_targets,
        time=dense(edges.time),
        num_times=edges.time.shape[0],
        time_index=order if edges.per_edge else col,
        float_time=edges.time.is_floating_point(),
        target_time=None if edges.target_time is None else dense(edges.target_time),
        time_range=edges.time_range,
        row=row,
        weight=weight,
        distinct=distinct,
    )
    return Weighed(ptr, row, col, weight, order, int(distinct))


def _running(flags: Tensor) -> Tensor:
    """`[E + 1]`: how many flags are set before each position."""
    counts = flags.new_zeros(flags.shape[0] + 1, dtype=torch.int32)
    torch.cumsum(flags, 0, dtype=torch.int32, out=counts[1:])
    return counts


def _on_gpu(edges: StampEdges, dtype: torch.dtype) -> Weighed:
    """One radix sort on the narrowest key, then linear passes over integers: no atomics."""
    source = edges.source.int()
    if edges.target_time is None or edges.time_range is None:
        values, code = edges.time.unique(return_inverse=True)
        distinct = max(values.shape[0], 1)
        narrow = torch.int32 if distinct * edges.num_targets <= _checks.MAX_INDEX else torch.int64
        code = code.to(narrow) if edges.per_edge else code.to(narrow)[source]
        key, order = torch.sort(code.add_(edges.target.to(narrow), alpha=distinct), stable=True)
        row = (key // distinct).int()
        ptr = _csr.row_starts(row, edges.num_targets)
        opens_bucket = torch.ones_like(key, dtype=torch.bool)
        torch.ne(key[1:], key[:-1], out=opens_bucket[1:])
        opened = _running(opens_bucket)
        # Searches in a sorted array for its own values touch neighbouring memory.
        size = torch.searchsorted(key, key, right=True, out_int32=True)
        size -= torch.searchsorted(key, key, out_int32=True)
        weight = opened[ptr].diff().to(dtype)[row].mul_(size).reciprocal_()
        return Weighed(ptr, row, source[order], weight, order, distinct)
    row, order = torch.sort(edges.target.int(), stable=True)
    ptr, col = _csr.row_starts(row, edges.num_targets), source[order]
    own, (low, high) = edges.target_time, edges.time_range
    gap = edges.time[order if edges.per_edge else col].sub_(own[row]).abs_()
    single = (gap == 0) | (gap > torch.minimum(high - own, own - low)[row])
    total = ptr.diff().to(dtype) + _running(single)[ptr].diff()
    return Weighed(ptr, row, col, single.to(dtype).add_(1).div_(total[row]), order)


def weigh(edges: StampEdges, dtype: torch.dtype, need_order: bool = False) -> Weighed:
    on_cpu = _backend.sparse_path(edges.source.device) == "cpu"
    weighed = _on_cpu(edges, dtype, need_order) if on_cpu else _on_gpu(edges, dtype)
    times = edges.time.shape[0]
    if times >= _FEWEST_TO_WARN and weighed.distinct > _DISTINCT_SHARE * times:
        warnings.warn(
            f"nearly all values of {'edge_time' if edges.per_edge else 'node_time'} are distinct, "
            "so STAMP is only a mean: pass bin_width= to group them",
            stacklevel=1,
        )
    return weighed
