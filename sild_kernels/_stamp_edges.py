"""Reads STAMP's arguments into edges and comparable times, and checks their values."""

import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _checks
from ._backend import dense

_TIME_DTYPES = (*_checks.FLOATS, *_checks.INDICES, torch.int16, torch.int8, torch.uint8)


class TimeRange(NamedTuple):
    stated: tuple[float, float]
    limits: list[float]  # the same, in the times' precision
    binned: Tensor  # [2], on the CPU


class StampEdges(NamedTuple):
    edge_index: Tensor  # [2, E]
    num_sources: int
    num_targets: int
    open_sources: bool
    same_nodes: bool
    two_sets: bool  # The targets' count was given, so the two rows have their own limits.
    given: dict[str, Tensor]  # the times by argument, in int64 or float64, before any binning
    time: Tensor  # binned, [E] if `per_edge` and else [num_sources]
    # For STAMP-mag only. The targets' times and the binned ends have the dtype of `time`.
    target_time: Tensor | None = None  # [num_targets]
    time_range: TimeRange | None = None  # None for the extremes of `time`

    @property
    def per_edge(self) -> bool:
        return "edge_time" in self.given

    def range_argument(self) -> tuple[Tensor | None, int, int]:
        """The C++ `TimeRange`. Stated ends go by value, since copying them would synchronise."""
        if self.time_range is not None:
            low, high = self.time_range.binned.view(torch.int64).tolist()
            return None, low, high
        if self.target_time is None or self.time.numel() == 0:
            return None, 0, 0
        ends = self.time.new_empty(2)
        torch.aminmax(self.time, out=ends.unbind())
        return ends, 0, 0


def _read_time(name: str, time: Any, size: int | None, edge_index: Tensor) -> Tensor:
    _checks.tensor(name, time, _TIME_DTYPES)
    _checks.device(name, time, "edge_index", edge_index.device)
    time = time.detach()
    if time.dim() == 2 and time.shape[1] == 1:
        time = time[:, 0]
    _checks.shape(name, time, "N" if size is None else size)
    return time


def _widen(time: Tensor) -> Tensor:
    return dense(time.double() if time.is_floating_point() else time.long())


def _bin(time: Tensor, bin_width: float | None) -> Tensor:
    if bin_width is None:
        return time
    if not time.is_floating_point() and bin_width == int(bin_width):
        return time // int(bin_width)
    return (time.double() / bin_width).floor()


def _read_range(time_range: Any, times: dict[str, Tensor], bin_width: float | None) -> TimeRange:
    ends = [end.item() if hasattr(end, "item") else end for end in time_range]
    if len(ends) != 2 or not all(isinstance(end, numbers.Real) for end in ends):
        raise ValueError(f"time_range must be (t_min, t_max), got {time_range!r}")
    if not -float("inf") < ends[0] <= ends[1] < float("inf"):
        raise ValueError(f"time_range must be finite and in order, got {tuple(ends)}")
    floats = [time.dtype for time in times.values() if time.is_floating_point()]
    whole = all(end == int(end) for end in ends)
    # A bound such as 0.1 means the times' own nearest value, in their precision.
    dtype = torch.int64 if whole else floats[0] if floats else torch.float64
    limits = torch.tensor([int(end) for end in ends] if whole else ends, dtype=dtype, device="cpu")
    return TimeRange(tuple(ends), limits.tolist(), _bin(_widen(limits), bin_width))


def check_values(edges: StampEdges) -> None:
    """Raises on the first id or time that is out of range. Synchronises several times."""
    for name, time in edges.given.items():
        _checks.finite(name, time)
    if edges.two_sets:
        _checks.ids("edge_index[0]", edges.edge_index[0], edges.num_sources)
        _checks.ids("edge_index[1]", edges.edge_index[1], edges.num_targets)
    else:
        _checks.ids("edge_index", edges.edge_index, edges.num_sources)
    if edges.time_range is None:
        return
    (low, high), stated = edges.time_range.limits, edges.time_range.stated
    for name, time in edges.given.items():
        for value in torch.stack(time.aminmax()).tolist() if time.numel() else ():
            if not low <= value <= high:
                raise ValueError(f"{name} holds {value}, outside time_range={stated}")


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
    """Reads no tensor's values, unless only the ids can tell how many sources there are."""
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

    open_sources, two_sets = num_sources is None, num_targets is not None
    if num_sources is None:
        where, ids = ("edge_index[0]", edge_index[0]) if two_sets else ("edge_index", edge_index)
        num_sources = _checks.ids(where, ids, _checks.MAX_INDEX)
    num_targets = num_sources if num_targets is None else num_targets
    given = {argument: _widen(time) for argument, time in times.items()}
    sets = edge_index, num_sources, num_targets, open_sources, same_nodes, two_sets, given

    if name is None:  # One bucket for all sources is the plain mean.
        return StampEdges(*sets, edge_index.new_zeros(num_sources, dtype=torch.int64))
    time, per_edge = _bin(given[name], bin_width), name == "edge_time"
    if variant == "stamp":
        return StampEdges(*sets, time)

    if target_time is None and (per_edge or not same_nodes):
        raise ValueError("variant='mag' needs target_time beside num_targets or edge_time")
    if time_range is None and not same_nodes:
        raise ValueError(
            "variant='mag' needs time_range=(t_min, t_max) of the whole graph when targets differ "
            "from sources: the extremes of a batch would give other weights"
        )
    own = time if target_time is None else _bin(given["target_time"], bin_width)
    if time_range is None:
        return StampEdges(*sets, time, own)
    ends = _read_range(time_range, times, bin_width)
    if not time.dtype == own.dtype == ends.binned.dtype:
        time, own, ends = time.double(), own.double(), ends._replace(binned=ends.binned.double())
    return StampEdges(*sets, time, own, ends)
