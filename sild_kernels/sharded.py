"""`stamp_aggregate` past one device's memory: over several ranks, or in column panels."""

import itertools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import _checks
from ._backend import accumulator
from .graph import StampGraph
from .stamp import stamp_aggregate, stamp_graph
from .weighted import weighted_graph


class _AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, send: list[int], receive: list[int], group: Any) -> Tensor:
        ctx.reverse = receive, send, group
        out = rows.new_empty(sum(receive), *rows.shape[1:])
        dist.all_to_all_single(out, rows.contiguous(), receive, send, group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple:
        return _AllToAll.apply(grad, *ctx.reverse), None, None, None


def all_to_all(rows: Tensor, send: list[int], receive: list[int], group: Any = None) -> Tensor:
    """Sends `send[r]` of the rows to each rank r and returns the `receive[r]` that come back.

    It is differentiable: the gradient makes the same trip in reverse.

    Args:
        rows: `[sum(send), ...]`, in the order of the ranks that they go to.
        send: How many rows go to each rank.
        receive: How many come from each rank.
        group: The process group; by default all ranks.

    Returns:
        `[sum(receive), ...]`.

    Examples:
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> all_to_all(torch.ones(2), [2], [2])
        tensor([1., 1.])
        >>> dist.destroy_process_group()
    """
    return _AllToAll.apply(rows, send, receive, group)


class ShardedStampGraph:
    """STAMP with each rank holding a range of the nodes, and the edges into them.

    Every rank must construct it, and call `aggregate` and its backward pass, together. A rank
    receives only the source rows that its edges read.

    Args:
        edge_index: `[2, E]`, the edges into this rank's nodes, with the whole graph's ids.
        node_time: `[N]`, for all nodes.
        bounds: R + 1 ascending numbers: rank r holds the nodes `bounds[r]` to `bounds[r + 1] - 1`.
        variant: `"stamp"` or `"mag"`.
        group: The process group; by default all ranks.
        **options: `bin_width` and `time_range`, as for `stamp_graph`.

    Examples:
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> graph = ShardedStampGraph(torch.tensor([[0], [1]]), torch.zeros(2), bounds=[0, 2])
        >>> graph.aggregate(torch.tensor([2.0, 4.0]))
        tensor([0., 2.])
        >>> dist.destroy_process_group()
    """

    def __init__(
        self,
        edge_index: Tensor,
        node_time: Tensor,
        bounds: list[int],
        variant: str = "stamp",
        *,
        group: Any = None,
        **options: Any,
    ) -> None:
        rank, world, nodes = dist.get_rank(group), dist.get_world_size(group), len(node_time)
        ordered = all(a <= b for a, b in itertools.pairwise(bounds))
        if len(bounds) != world + 1 or not ordered or (bounds[0], bounds[-1]) != (0, nodes):
            raise ValueError(
                f"bounds must be {world + 1} numbers from 0 up to {nodes}, got {bounds}"
            )
        first, last = bounds[rank : rank + 2]
        _checks.index_pairs("edge_index", edge_index)
        _checks.ids("edge_index", edge_index, nodes)
        target = edge_index[1].long() - first
        if (foreign := (target < 0) | (target >= last - first)).any():
            raise ValueError(
                f"edge_index has an edge into node {int(edge_index[1, foreign][0])}, but rank "
                f"{rank} holds the nodes {first} to {last - 1}"
            )
        needed, source = edge_index[0].long().unique(return_inverse=True)
        if variant == "mag" and options.get("time_range") is None:
            options["time_range"] = node_time.min().item(), node_time.max().item()
        own_time = node_time[first:last]
        edges = torch.stack([source, target])
        self.graph = stamp_graph(edges, node_time[needed], variant, target_time=own_time, **options)

        receive = torch.searchsorted(needed, needed.new_tensor(bounds)).diff()
        self.group, self.receive = group, receive.tolist()
        self.send = all_to_all(receive, [1] * world, [1] * world, group).tolist()
        wanted = all_to_all(needed, self.receive, self.send, group) - first
        lookups = torch.stack([wanted, torch.arange(len(wanted), device=wanted.device)])
        self.pick = weighted_graph(lookups, last - first, len(wanted))

    def aggregate(self, x: Tensor) -> Tensor:
        """From this rank's rows of `x` to its rows of `stamp_aggregate`."""
        rows = all_to_all(stamp_aggregate(x, self.pick), self.send, self.receive, self.group)
        return stamp_aggregate(rows, self.graph)


@torch.no_grad()
def stamp_aggregate_panels(x: Any, graph: StampGraph, out: Any, memory: int = 2**30) -> Any:
    """Writes `stamp_aggregate(x, graph)` into `out`, a few columns at a time, and returns `out`.

    Args:
        x: `[N, F]`, a tensor or an array such as `numpy.load(path, mmap_mode="r")`. Each panel is
            one pass over the file unless it is stored by columns.
        graph: From `stamp_graph`, on the device that is to do the work.
        out: `[num_targets, F]`, a tensor or an array such as `numpy.lib.format.open_memmap`'s.
        memory: Bytes for one panel of `x` and of `out` together.

    Examples:
        >>> graph = stamp_graph(torch.tensor([[0], [1]]), torch.zeros(2))
        >>> stamp_aggregate_panels(torch.ones(2, 3), graph, torch.empty(2, 3), memory=16)
        tensor([[0., 0., 0.],
                [1., 1., 1.]])
    """
    if len(x.shape) != 2 or x.shape[0] < graph.num_sources:
        raise ValueError(f"x must have shape [{graph.num_sources}, F], got {list(x.shape)}")
    if tuple(out.shape) != (expected := (graph.num_targets, x.shape[1])):
        raise ValueError(f"out must have shape {list(expected)}, got {list(out.shape)}")

    def read(columns: slice) -> Tensor:
        part = x[:, columns]
        return (part if isinstance(part, Tensor) else torch.from_numpy(part.copy("C"))).to(
            graph.device
        )

    column_bytes = (x.shape[0] + graph.num_targets) * accumulator(read(slice(0)).dtype).itemsize
    if memory < column_bytes:
        raise ValueError(
            f"memory must be at least {column_bytes} bytes for one column, got {memory}"
        )
    width = memory // max(column_bytes, 1)
    for start in range(0, x.shape[1], width):
        columns = slice(start, start + width)
        result = stamp_aggregate(read(columns), graph)
        out[:, columns] = result if isinstance(out, Tensor) else result.cpu().numpy()
        del result  # Or it would stay beside the next panel's two.
    return out
