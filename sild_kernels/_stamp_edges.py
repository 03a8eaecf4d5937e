"""Reads STAMP's arguments into checked edges and comparable times."""

import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _checks

_TIME_DTYPES = (*_checks.FLOATS, *_checks.INDICES, torch.int16, torch.int8, torch.uint8)


class StampEdges(NamedTuple):
    source: Tensor  # [E]
    target: Tensor  # [E]
    num_sources: int
    num_targets: int
    open_sources: bool
    same_nodes: bool
    time: Tensor  # int64 or float64, [E] if `per_edge` and else [num_sources]
    per_edge: bool
    # For STAMP-mag only, in the dtype of `time`: [num_targets], and the [2] ends of the range.
    target_time: Tensor | None = None
    time_range: Tensor | None = None


def _read_time(name: str, time: Any, size: int | None, edge_index: Tensor) -> Tensor:
    _checks.tensor(name, time, _TIME_DTYPES)
    _checks.device(name, time, "edge_index", edge_index.device)
    time = time.detach()
    if time.dim() == 2 and time.shape[1] == 1:
        time = time[:, 0]
    _checks.shape(name, time, "N" if size is None else size)
    _checks.finite(name, time)
    return time


def _widen(time: Tensor, bin_width: float | None) -> Tensor:
    time = time.double() if time.is_floating_point() else time.long()
    if bin_width is not None:
        if not time.is_floating_point() and bin_width == int(bin_width):
            return time // int(bin_width)
        time = (time.double() / bin_width).floor()
    return time + 0.0 if time.is_floating_point() else time  # -0.0 is the same time as 0.0


def _read_range(time_range: Any, times: dict[str, Tensor]) -> Tensor:
    """The two ends as a tensor, checked to hold every time."""
    present = {name: torch.stack(time.aminmax()) for name, time in times.items() if time.numel()}
    if time_range is None:
        return present.get("node_time", times["node_time"].new_zeros(2))
    ends = [end.item() if hasattr(end, "item") else end for end in time_range]
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) for end in ends):
        raise ValueError(f"time_range must be (t_min, t_max), got {time_range!r}")
    if not -float("inf") < ends[0] <= ends[1] < float("inf"):
        raise ValueError(f"time_range must be finite and in order, got {tuple(ends)}")
    floats = [time.dtype for time in times.values() if time.is_floating_point()]
    whole = all(end == int(end) for end in ends)
    # A bound such as 0.1 means the times' own nearest value, in their precision.
    dtype = torch.int64 if whole else floats[0] if floats else torch.float64
    bounds = torch.tensor([int(end) for end in ends] if whole else ends, dtype=dtype)
    low, high = bounds.tolist()
    for name, extremes in present.items():
        for value in extremes.tolist():
            if not low <= value <= high:
                raise ValueError(f"{name} holds {value}, outside time_range={tuple(ends)}")
    return bounds


def read_edges(
    edge_index: Tensor,
    node_time: Tensor | None,
    variant: str,
    num_sources: int | None = None,
    num_targets: int | None = None,
    target_time: Tensor | None = None,
    edge_time: Tensor | None = None,
    bin_width: float | None = None,
    time_range: tuple[float, float] | None = None,
) -> StampEdges:
    _checks.variant(variant)
    if bin_width is not None:
        _checks.positive("bin_width", bin_width)
    if node_time is not None and edge_time is not None:
        raise ValueError("give node_time or edge_time, not both; targets' times go in target_time")
    same_nodes = num_targets is None and target_time is None
    if node_time is None and edge_time is None and same_nodes:
        raise ValueError(
            "node_time or edge_time is needed; sources with no time at all need num_targets"
        )
    if num_sources is not None:
        num_sources = _checks.count("num_sources", num_sources)
    if num_targets is not None:
        num_targets = _checks.count("num_targets", num_targets)

    times = {}
    if node_time is not None:
        times["node_time"] = _read_time("node_time", node_time, num_sources, edge_index)
        num_sources = node_time.shape[0]
    if edge_time is not None:
        times["edge_time"] = _read_time("edge_time", edge_time, edge_index.shape[1], edge_index)
    name = next(iter(times), None)
    if target_time is not None:
        times["target_time"] = _read_time("target_time", target_time, num_targets, edge_index)
        num_targets = target_time.shape[0]

    source, target = edge_index.unbind()
    open_sources = num_sources is None
    limit = _checks.MAX_INDEX if num_sources is None else num_sources
    if num_targets is None:
        used = _checks.ids("edge_index", edge_index, limit)
    else:
        used = _checks.ids("edge_index[0]", source, limit)
        _checks.ids("edge_index[1]", target, num_targets)
    num_sources = used if num_sources is None else num_sources
    num_targets = num_sources if num_targets is None else num_targets
    sets = source, target, num_sources, num_targets, open_sources, same_nodes

    if name is None:  # One bucket for all sources is the plain mean.
        return StampEdges(*sets, source.new_zeros(num_sources, dtype=torch.int64), False)
    time, per_edge = _widen(times[name], bin_width), name == "edge_time"
    if variant == "stamp":
        return StampEdges(*sets, time, per_edge)

    if target_time is None and (per_edge or not same_nodes):
        raise ValueError("variant='mag' needs target_time beside num_targets or edge_time")
    if time_range is None and not same_nodes:
        raise ValueError(
            "variant='mag' needs time_range=(t_min, t_max) of the whole graph when targets differ "
            "from sources: the extremes of a batch would give other weights"
        )
    bounds = _widen(_read_range(time_range, times).to(time.device), bin_width)
    own = time if target_time is None else _widen(times["target_time"], bin_width)
    if not time.dtype == own.dtype == bounds.dtype:
        time, own, bounds = time.double(), own.double(), bounds.double()
    low, high = bounds.tolist()
    if not time.is_floating_point() and high - low >= 2**63:
        raise ValueError(f"the times span {low} to {high}, more than int64 holds: pass bin_width=")
    return StampEdges(*sets, time, per_edge, own, bounds)
