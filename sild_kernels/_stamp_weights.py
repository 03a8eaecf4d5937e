"""Checks a graph's edges, sorts them by target and gives each its STAMP or STAMP-mag weight."""

import math
import struct
import sys
import warnings
from typing import NamedTuple

import torch
from torch import Tensor

from . import _backend, _csr
from ._sort import GpuSort, sort_edges
from ._stamp_edges import StampEdges, check_values

_DISTINCT_SHARE = 0.9  # Past this share of distinct times, nearly every bucket holds one edge.
_FEWEST_TO_WARN = 32  # A toy graph's times are often all distinct.


class Weighed(NamedTuple):
    csr: _csr.Csr  # padded
    row: Tensor  # [E]
    weight: Tensor  # [E]
    order: Tensor | None = None  # [E], the caller's number of each edge, if asked for and moved
    distinct: int = 0  # times, which only STAMP counts


class Report(NamedTuple):
    """What a GPU found in its pass over the edges. The defaults are safe to assume unread."""

    faulty: int = False
    unsorted: int = True
    distinct: int = 0


def _on_cpu(edges: StampEdges, dtype: torch.dtype, need_order: bool) -> Weighed:
    check_values(edges)
    source, target = edges.edge_index.unbind()
    numbers = _csr.edge_numbers(source) if need_order or edges.per_edge else None
    csr, order = sort_edges(target, source, numbers, edges.num_targets)
    ptr, col = csr.ptr, csr.col
    row, weight = torch.empty_like(col), col.new_empty(col.shape, dtype=dtype)
    distinct = col.new_empty((), dtype=torch.int64)
    _backend.launch(
        "stamp_weights",
        weight,
        ptr=ptr,
        num_rows=edges.num_targets,
        time=edges.time,
        num_times=edges.time.shape[0],
        time_index=order if edges.per_edge else col,
        float_time=edges.time.is_floating_point(),
        target_time=edges.target_time,
        time_range=edges.range_argument(),
        row=row,
        weight=weight,
        distinct=distinct,
    )
    return Weighed(csr, row, weight, order if need_order else None, int(distinct))


def _checked_times(edges: StampEdges, *names: str) -> tuple:
    """The C++ `CheckedTimes` of whichever of these arguments was given."""
    time = next((edges.given[name] for name in names if name in edges.given), None)
    if time is None:
        return None, 0, False, 0, 0
    limits = edges.time_range and edges.time_range.limits
    if time.is_floating_point():
        ends = limits or (-sys.float_info.max, sys.float_info.max)
        low, high = struct.unpack("2q", struct.pack("2d", *ends))
    else:
        least, most = torch.iinfo(torch.int64).min, torch.iinfo(torch.int64).max
        low, high = limits or (least, most)
        low, high = max(math.ceil(low), least), min(math.floor(high), most)
    return time, time.shape[0], time.is_floating_point(), low, high


def _on_gpu(edges: StampEdges, dtype: torch.dtype, validate: bool) -> Weighed:
    source, target = edges.edge_index.unbind()
    count, is_mag = source.shape[0], edges.target_time is not None
    if count and 0 in (edges.num_sources, edges.num_targets):  # No id to clamp the others to.
        check_values(edges)
    sort, num_codes = GpuSort(target, edges.num_targets), 0 if is_mag else len(edges.time)
    sizes = len(Report._fields), edges.num_targets, 2 * num_codes
    report, totals, table = sort.keys.new_zeros(sum(sizes)).split(sizes)
    codes = sort.keys.new_empty(num_codes)
    _backend.launch(
        "stamp_survey",
        source,
        keys=tuple(sort.arguments.values()),
        source=_csr.ids_argument(source),
        num_sources=edges.num_sources,
        given=_checked_times(edges, "node_time", "edge_time"),
        given_target=_checked_times(edges, "target_time"),
        time=edges.time,
        float_time=edges.time.is_floating_point(),
        num_codes=num_codes,
        table=table,
        codes=codes,
        report=report,
    )
    found = Report(*report.tolist()) if validate else Report()
    if found.faulty:
        check_values(edges)
    csr, row, _, order = sort.arrange(source, None, edges.num_sources, not found.unsorted)
    weight = row.new_empty(count, dtype=dtype)
    _backend.launch(
        "stamp_balance",
        weight,
        ptr=csr.ptr,
        row=row,
        col=csr.col,
        order=order,
        num_edges=count,
        per_edge=edges.per_edge,
        codes=None if is_mag else codes,
        buckets=None if is_mag else row.new_zeros(count + count // 4, 2),
        time=edges.time,
        target_time=edges.target_time,
        float_time=edges.time.is_floating_point(),
        time_range=edges.range_argument(),
        kinds=torch.empty_like(row),
        totals=totals,
        report=report,
        weight=weight,
    )
    return Weighed(csr, row, weight, order, found.distinct)


def weigh(
    edges: StampEdges, dtype: torch.dtype, *, need_order: bool = False, validate: bool = True
) -> Weighed:
    if _backend.runs_cuda(edges.edge_index):
        weighed = _on_gpu(edges, dtype, validate)
    else:
        weighed = _on_cpu(edges, dtype, need_order)
    times = edges.time.shape[0]
    if times >= _FEWEST_TO_WARN and weighed.distinct > _DISTINCT_SHARE * times:
        warnings.warn(
            f"nearly all values of {'edge_time' if edges.per_edge else 'node_time'} are distinct, "
            "so STAMP is only a mean: pass bin_width= to group them",
            stacklevel=1,
        )
    return weighed
