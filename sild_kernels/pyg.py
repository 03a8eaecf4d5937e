"""PyG's containers as prepared graphs, and STAMP as a transform. Needs `torch_geometric`."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.transforms import BaseTransform

from . import _checks
from ._edges import Edges, unpack_edges
from .graph import SnapshotGraph, StampGraph
from .nn.stamp import check_variant
from .snapshot import snapshot_graph
from .stamp import stamp_graph, stamp_weights

__all__ = ["StampWeights", "snapshot_graph_from", "stamp_graph_from"]

_NODE_TIMES = ("node_time", "time", "node_year", "year")
_EDGE_TIMES = ("edge_time", "time", "t")
_MOST_UNCUT = 1024  # More snapshots than this from raw times are surely unbinned timestamps.


def _unpack(graph: Any) -> Edges:
    """`unpack_edges`, also for the containers."""
    if isinstance(graph, HeteroData):
        raise TypeError("pass one relation's edge_index and its times, or use StampWeights")
    if isinstance(graph, TemporalData):
        return Edges(torch.stack([graph.src, graph.dst]), None, graph.num_nodes, graph.num_nodes)
    if not isinstance(graph, Data):
        return unpack_edges(graph)
    if "edge_index" not in graph and "adj_t" not in graph:
        raise ValueError(f"the graph has neither edge_index nor adj_t: {graph}")
    edges = unpack_edges(graph["edge_index" if "edge_index" in graph else "adj_t"])
    return edges._replace(num_sources=graph.num_nodes, num_targets=graph.num_nodes)


def _weights(graph: Any, edges: Edges) -> Tensor | None:
    """A matrix's values, else `edge_weight`, else an `edge_attr` of one number for each edge."""
    weight = edges.values
    if weight is None and isinstance(graph, Data):
        weight, attr = graph.edge_weight, graph.edge_attr
        if weight is None and attr is not None and attr.shape[1:] in ((), (1,)):
            weight = attr.flatten()
    return weight.long() if weight is not None and weight.dtype == torch.bool else weight


def _first(store: Any, names: Iterable[str]) -> str | None:
    return next((name for name in names if name in store), None)


def _time_name(data: Data | TemporalData, time_attr: str | None) -> str:
    names = [time_attr] if time_attr else list(dict.fromkeys(_NODE_TIMES + _EDGE_TIMES))
    if (name := _first(data, names)) is None:
        raise ValueError(
            f"the graph has no {' or '.join(names)}: pass time_attr=, one of {sorted(data.keys())}"
        )
    return name


def _level(data: Data | TemporalData, name: str, edges: Edges) -> str | None:
    """Whether an attribute is per "node" or per "edge": by its name, else by its length."""
    if isinstance(data, TemporalData) or "edge" in name:
        return "edge"
    if "node" in name:
        return "node"
    if len(data[name]) != data.num_nodes:
        return "edge"
    return None if edges.edge_index.shape[1] == data.num_nodes else "node"


def _level_in_a_sample(data: Data, name: str) -> str | None:
    """A sampled batch has as many edges as nodes by chance, which should not end an epoch."""
    if "n_id" not in data or name in _EDGE_TIMES:
        return None
    warnings.warn(
        f"a batch has as many edges as nodes, and its {name} was taken to be the nodes': "
        "pass per='node' or per='edge'",
        stacklevel=1,
    )
    return "node"


def _times(data: Data | TemporalData, name: str, level: str | None) -> dict[str, Tensor]:
    """The times of a homogeneous graph as `node_time=` or `edge_time=`."""
    if level is None:
        raise ValueError(
            f"the graph has {data.num_nodes} nodes and as many edges, so {name} could belong to "
            "either: pass per='node' or per='edge'"
        )
    return {f"{level}_time": data[name]}


def _check_level(per: str | None) -> None:
    if per not in (None, "node", "edge"):
        raise ValueError(f"per must be None, 'node' or 'edge', got {per!r}")


class StampWeights(BaseTransform):
    """Writes STAMP's weights to `edge_weight`, on a whole graph or on each batch of a loader.

    Each target's weights sum to 1, so the layer that takes them should sum and not normalise.
    On `HeteroData` each relation is weighed alone; one with no times at all gets a mean.

    Args:
        time_attr: The attribute with the times of nodes or edges. By default the first of
            `node_time`, `time`, `node_year`, `year`, `edge_time` and `t`.
        variant: `"stamp"` or `"mag"`, as for `stamp_graph`.
        time_range: `(t_min, t_max)` of the whole graph, which `"mag"` requires.
        bin_width: Replace each time by `floor(time / bin_width)`.
        attr: The attribute to write.
        per: `"node"` or `"edge"`: whose times they are. By default their name tells, or else
            their count. A graph with as many edges as nodes follows the graphs before it. If it
            is the first it raises; a loader's batch only warns, unless the name is `time` or `t`.

    Examples:
        >>> data = Data(edge_index=torch.tensor([[0, 1, 2], [3, 3, 3]]), num_nodes=4)
        >>> data.year = torch.tensor([2019, 2020, 2020, 2020])
        >>> StampWeights()(data).edge_weight
        tensor([0.5000, 0.2500, 0.2500])
    """

    per: str | None = None  # also for a transform that was pickled without it
    _last_level: str | None = None

    def __init__(
        self,
        time_attr: str | None = None,
        variant: str = "stamp",
        *,
        time_range: tuple[float, float] | None = None,
        bin_width: float | None = None,
        attr: str = "edge_weight",
        per: str | None = None,
    ) -> None:
        check_variant(variant, time_range)
        _check_level(per)
        self.time_attr, self.variant, self.attr = time_attr, variant, attr
        self.time_range, self.bin_width, self.per = time_range, bin_width, per

    def forward(self, data: Data | HeteroData) -> Data | HeteroData:
        """Sets `attr`, `[E]`, on the graph or on each of its relations."""
        if not isinstance(data, HeteroData):
            name, nodes = _time_name(data, self.time_attr), data.num_nodes
            self._last_level = self.per or _level(data, name, _unpack(data)) or self._last_level
            level = self._last_level or _level_in_a_sample(data, name)
            self._write(data, self.variant, nodes, nodes, **_times(data, name, level))
            return data
        node_names = [self.time_attr] if self.time_attr else _NODE_TIMES
        edge_names = [self.time_attr] if self.time_attr else _EDGE_TIMES
        node_times = {k: s[n] for k, s in data.node_items() if (n := _first(s, node_names))}
        edge_times = {k: s[n] for k, s in data.edge_items() if (n := _first(s, edge_names))}
        node_times = {} if self.per == "edge" else node_times
        edge_times = {} if self.per == "node" else edge_times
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
            unpack_edges(store["edge_index"]).edge_index,
            variant=variant,
            num_sources=sources,
            num_targets=targets,
            bin_width=self.bin_width,
            time_range=self.time_range,
            **times,
        )

    def __repr__(self) -> str:
        public = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"StampWeights({', '.join(public)})"


def stamp_graph_from(
    graph: Any,
    node_time: Tensor | None = None,
    variant: str = "stamp",
    *,
    time_attr: str | None = None,
    per: str | None = None,
    **options: Any,
) -> StampGraph:
    """`stamp_graph` of PyG's containers.

    Args:
        graph: A `Data`, `TemporalData`, `EdgeIndex`, or a sparse `adj_t` whose values are 1.
        node_time: `[N]`. Containers bring their own times, unless this or `edge_time` is passed.
        variant: `"stamp"` or `"mag"`.
        time_attr: A container's times, as for `StampWeights`.
        per: `"node"` or `"edge"`: whose times those are, if neither name nor count tells.
        **options: As for `stamp_graph`.

    Examples:
        >>> data = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=2)
        >>> data.year = torch.tensor([2019, 2020])
        >>> stamp_graph_from(data).num_edges
        1
    """
    _check_level(per)
    edges = _unpack(graph)
    sources, targets = edges.num_sources, edges.num_targets
    defaults: dict[str, Any] = {"node_time": node_time}
    if node_time is None and "edge_time" not in options and isinstance(graph, Data | TemporalData):
        name = _time_name(graph, time_attr)
        defaults = _times(graph, name, per or _level(graph, name, edges))
    if None not in (sources, targets) and sources != targets:
        defaults |= {"num_sources": sources, "num_targets": targets}
    elif node_time is None:  # An EdgeIndex may know too few nodes, so times give the count.
        defaults["num_sources"] = sources
    options = defaults | options
    return stamp_graph(edges.for_stamp(options.get("edge_time")), variant=variant, **options)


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
        graphs: A list, dataset or PyG Temporal signal of snapshots (`Data`, `edge_index`,
            `EdgeIndex` or sparse `adj_t`); a sparse `[T, N, N]` stack of `adj_t`; or one
            `TemporalData` or `Data` whose edges have times.
        num_nodes: N. By default the most that any snapshot has.
        time_attr: The edges' times, by default `edge_time`, `time` or `t`.
        bin_width: The span of a snapshot. By default each distinct time is one.
        weighted: Use a sparse tensor's values, else `edge_weight`, else an `edge_attr` of shape
            `[E]` or `[E, 1]`, where there are any.
        norm: As for `snapshot_graph`.
        self_loops: As for `snapshot_graph`.

    Examples:
        >>> events = TemporalData(src=torch.arange(3), dst=torch.arange(3), t=torch.arange(3))
        >>> len(snapshot_graph_from(events, bin_width=2))
        2
    """
    timed = isinstance(graphs, Data | TemporalData | HeteroData)
    if isinstance(graphs, Tensor) and graphs.dim() != 3:
        raise ValueError(f"graphs must be a list of snapshots, got shape {list(graphs.shape)}")
    if not timed and (time_attr is not None or bin_width is not None):
        raise ValueError("time_attr and bin_width go with one graph, not with a list of snapshots")
    members = [graphs] if timed else list(graphs)
    parts = [_unpack(graph) for graph in members]
    indices, weights = [part.edge_index for part in parts], None
    if num_nodes is None:
        sizes = [size or 0 for part in parts for size in (part.num_sources, part.num_targets)]
        num_nodes = max([0, *sizes, *(int(each.max()) + 1 for each in indices if each.numel())])
    given = list(map(_weights, members, parts)) if weighted else []
    if any(each is not None for each in given):
        pairs = zip(indices, given, strict=True)
        weights = [index.new_ones(index.shape[1]) if own is None else own for index, own in pairs]
    if not timed:
        return snapshot_graph(indices, num_nodes, weights, norm, self_loops)
    (edges,), name = parts, _time_name(graphs, time_attr or _first(graphs, _EDGE_TIMES))
    level = _level(graphs, name, edges) or ("edge" if time_attr else None)
    if level != "edge" or len(graphs[name]) != edges.edge_index.shape[1]:
        raise ValueError(
            f"snapshots need a time for each of {edges.edge_index.shape[1]} edges, and the "
            f"{len(graphs[name])} values of {name} may be the nodes': set data.edge_time, for "
            f"instance to data.{name}[data.edge_index].amax(0)"
        )
    edges.check_order()
    weight = None if weights is None else weights[0]
    snapshot = _cut(graphs[name], bin_width)
    return snapshot_graph(edges.edge_index, num_nodes, weight, norm, self_loops, snapshot=snapshot)
