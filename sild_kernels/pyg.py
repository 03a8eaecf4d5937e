"""PyG's containers as prepared graphs, and STAMP as a transform. Needs `torch_geometric`."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.transforms import BaseTransform

from . import _checks
from .graph import SnapshotGraph, StampGraph
from .nn.stamp import check_variant, unpack_edges
from .snapshot import snapshot_graph
from .stamp import stamp_graph, stamp_weights

__all__ = ["StampWeights", "snapshot_graph_from", "stamp_graph_from"]

_NODE_TIMES = ("node_time", "time", "node_year", "year")
_EDGE_TIMES = ("edge_time", "time", "t")
_MOST_UNCUT = 1024  # More snapshots than this from raw times are surely unbinned timestamps.


def _unpack(graph: Any) -> tuple[Tensor, Tensor | None, tuple[int | None, int | None]]:
    """`unpack_edges`, also for the containers."""
    if isinstance(graph, HeteroData):
        raise TypeError("pass one relation's edge_index and its times, or use StampWeights")
    if isinstance(graph, TemporalData):
        return torch.stack([graph.src, graph.dst]), None, (graph.num_nodes,) * 2
    if not isinstance(graph, Data):
        return unpack_edges(graph)
    if "edge_index" not in graph and "adj_t" not in graph:
        raise ValueError(f"the graph has neither edge_index nor adj_t: {graph}")
    edges, values, _ = unpack_edges(graph["edge_index" if "edge_index" in graph else "adj_t"])
    return edges, graph.edge_weight if values is None else values, (graph.num_nodes,) * 2


def _first(store: Any, names: Iterable[str]) -> str | None:
    return next((name for name in names if name in store), None)


def _times(data: Data | TemporalData, time_attr: str | None) -> dict[str, Tensor]:
    """The times of a homogeneous graph as `node_time=` or `edge_time=`, told apart by length."""
    names = [time_attr] if time_attr else list(dict.fromkeys(_NODE_TIMES + _EDGE_TIMES))
    if (name := _first(data, names)) is None:
        raise ValueError(
            f"the graph has no {' or '.join(names)}: pass time_attr=, one of {sorted(data.keys())}"
        )
    per_edge = isinstance(data, TemporalData) or "edge" in name or len(data[name]) != data.num_nodes
    return {"edge_time" if per_edge else "node_time": data[name]}


class StampWeights(BaseTransform):
    """Writes STAMP's weights to `edge_weight`, on a whole graph or on each batch of a loader.

    Each target's weights sum to 1, so the layer that takes them should sum and not normalise.
    On `HeteroData` each relation is weighed alone; one with no times at all gets a mean.

    Args:
        time_attr: The attribute with the times of nodes or edges. By default the first of
            `node_time`, `time`, `node_year`, `year`, `edge_time` and `t`.
        variant, bin_width: As for `stamp_graph`.
        time_range: `(t_min, t_max)` of the whole graph, which `"mag"` requires.
        attr: The attribute to write.

    >>> data = Data(edge_index=torch.tensor([[0, 1, 2], [3, 3, 3]]), num_nodes=4)
    >>> data.year = torch.tensor([2019, 2020, 2020, 2020])
    >>> StampWeights()(data).edge_weight
    tensor([0.5000, 0.2500, 0.2500])
    """

    def __init__(
        self,
        time_attr: str | None = None,
        variant: str = "stamp",
        *,
        time_range: tuple[float, float] | None = None,
        bin_width: float | None = None,
        attr: str = "edge_weight",
    ) -> None:
        check_variant(variant, time_range)
        self.time_attr, self.variant, self.attr = time_attr, variant, attr
        self.time_range, self.bin_width = time_range, bin_width

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        if not isinstance(data, HeteroData):
            nodes = data.num_nodes
            self._write(data, self.variant, nodes, nodes, **_times(data, self.time_attr))
            return data
        node_names = [self.time_attr] if self.time_attr else _NODE_TIMES
        edge_names = [self.time_attr] if self.time_attr else _EDGE_TIMES
        node_times = {k: s[n] for k, s in data.node_items() if (n := _first(s, node_names))}
        edge_times = {k: s[n] for k, s in data.edge_items() if (n := _first(s, edge_names))}
        if not node_times and not edge_times:
            raise ValueError(f"no node or edge type has {' or '.join(node_names)}: pass time_attr=")
        for relation, store in data.edge_items():
            source, _, target = relation
            self._write(
                store,
                # STAMP-mag measures gaps from the target's time; without one, STAMP serves.
                self.variant if target in node_times else "stamp",
                data[source].num_nodes,
                data[target].num_nodes,
                node_time=node_times.get(source),
                edge_time=None if source in node_times else edge_times.get(relation),
                target_time=node_times.get(target),
            )
        return data

    def _write(self, store: Any, variant: str, sources: int, targets: int, **times: Any) -> None:
        if "edge_index" not in store:
            raise ValueError("StampWeights needs edge_index: apply it before ToSparseTensor")
        times.setdefault("target_time", times.get("node_time"))
        store[self.attr] = stamp_weights(
            unpack_edges(store["edge_index"])[0],
            variant=variant,
            num_sources=sources,
            num_targets=targets,
            bin_width=self.bin_width,
            time_range=self.time_range,
            **times,
        )

    def __repr__(self) -> str:
        return f"StampWeights({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


def stamp_graph_from(
    graph: Any,
    node_time: Tensor | None = None,
    variant: str = "stamp",
    *,
    time_attr: str | None = None,
    **options: Any,
) -> StampGraph:
    """`stamp_graph` of a `Data`, `TemporalData`, `EdgeIndex` or sparse `adj_t`.

    Containers bring their own times, found as by `StampWeights`, unless some are passed.
    """
    edges, _, (sources, targets) = _unpack(graph)
    defaults: dict[str, Any] = {"node_time": node_time}
    if node_time is None and "edge_time" not in options and not isinstance(graph, Tensor):
        defaults = _times(graph, time_attr) if isinstance(graph, Data | TemporalData) else defaults
    if None not in (sources, targets) and sources != targets:
        defaults |= {"num_sources": sources, "num_targets": targets}
    elif node_time is None:  # An EdgeIndex may know too few nodes, so times give the count.
        defaults["num_sources"] = sources
    return stamp_graph(edges, variant=variant, **(defaults | options))


def _cut(time: Tensor, bin_width: float | None) -> Tensor:
    """Snapshot numbers: bins counted from the first event's, or the ranks of the times."""
    _checks.finite("the edges' time", time)
    time = time.reshape(-1)
    if bin_width is not None:
        _checks.positive("bin_width", bin_width)
        exact = not time.is_floating_point() and bin_width == int(bin_width)
        bins = (time // int(bin_width) if exact else time.double() // bin_width).long()
        return bins - bins.min() if bins.numel() else bins
    values, rank = time.unique(return_inverse=True)
    if len(values) > _MOST_UNCUT:
        raise ValueError(
            f"{len(values)} distinct times would each be a snapshot: pass bin_width=, "
            f"such as {(values[-1] - values[0]).item() / 30:.3g} for about 30"
        )
    return rank


def snapshot_graph_from(
    graphs: Any,
    num_nodes: int | None = None,
    *,
    time_attr: str | None = None,
    bin_width: float | None = None,
    weighted: bool = True,
    norm: str | None = None,
    self_loops: bool = False,
) -> SnapshotGraph:
    """`snapshot_graph` of PyG's containers.

    Args:
        graphs: A list or dataset of snapshots (`Data`, `edge_index`, `EdgeIndex` or sparse
            `adj_t`); a sparse `[T, N, N]` stack of `adj_t`; or one `TemporalData` or `Data`
            whose edges have times.
        num_nodes: N. By default the most that any snapshot has.
        time_attr: The edges' times, by default `edge_time`, `time` or `t`.
        bin_width: The span of a snapshot. By default each distinct time is one.
        weighted: Use `edge_weight`, or a sparse tensor's values, where there are any.
        norm, self_loops: As for `snapshot_graph`.
    """
    timed = isinstance(graphs, Data | TemporalData | HeteroData)
    if isinstance(graphs, Tensor) and graphs.dim() != 3:
        raise ValueError(f"graphs must be a list of snapshots, got shape {list(graphs.shape)}")
    if not timed and (time_attr is not None or bin_width is not None):
        raise ValueError("time_attr and bin_width go with one graph, not with a list of snapshots")
    parts = [_unpack(graph) for graph in ([graphs] if timed else graphs)]
    if num_nodes is None:
        sizes = [size or 0 for *_, pair in parts for size in pair]
        num_nodes = max([0, *sizes, *(int(e.max()) + 1 for e, *_ in parts if e.numel())])
    edges, weights = [part[0] for part in parts], None
    if weighted and any(part[1] is not None for part in parts):
        weights = [e.new_ones(e.shape[1]) if w is None else w for e, w, _ in parts]
        weights = [w.long() if w.dtype == torch.bool else w for w in weights]
    if not timed:
        return snapshot_graph(edges, num_nodes, weights, norm, self_loops)
    time = _times(graphs, time_attr or _first(graphs, _EDGE_TIMES))
    (values,) = time.values()
    if len(values) != edges[0].shape[1]:
        raise ValueError(
            f"snapshots need a time for each of {edges[0].shape[1]} edges, got {len(values)}: "
            "set data.edge_time, for instance to data.time[data.edge_index].amax(0)"
        )
    weight = None if weights is None else weights[0]
    snapshot = _cut(values, bin_width)
    return snapshot_graph(edges[0], num_nodes, weight, norm, self_loops, snapshot=snapshot)
