"""From a user's files to a data set, split by time."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import polars as pl
import torch
from torch import Tensor

from .. import files
from ..files.table import PathLike
from .citations import citation_data, complete_trajectories
from .graphs import DynamicGraph, LinkData, NodeData, Source
from .timed import TimedGraph, symmetric

Sizes = tuple[int | None, int | None]  # snapshots to validate and to test on, if given
_VAL_SHARE, _TEST_SHARE = 0.1, 0.2


def read_features(
    path: PathLike | None, ids: pl.Series, source: Source, fill: float = 0.0
) -> tuple[pl.Series, Tensor]:
    """All ids and their features. The names and notes go into `source`."""
    if path is None:
        return ids, torch.zeros(len(ids), 0)
    ids, x, source.feature_names, notes = files.read_features(path, ids, fill)
    source.notes += notes
    return ids, torch.from_numpy(x)


def padded(rows: Tensor, count: int) -> Tensor:
    """With zeros for the nodes that a later file added."""
    return torch.cat([rows, rows.new_zeros(count - len(rows), *rows.shape[1:])])


def event_tensors(events: files.Events) -> tuple[Tensor, Tensor, Tensor | None]:
    weight = None if events.weight is None else torch.tensor(events.weight)
    return torch.tensor(events.edge_index), torch.tensor(events.snapshot), weight


def _split_starts(times: Tensor, val: int | None, test: int | None, least: int) -> tuple[int, int]:
    """The first validation and test snapshots. Only snapshots that hold something count."""
    held = times.unique().tolist()
    test = math.ceil(_TEST_SHARE * len(held)) if test is None else test
    val = max(1, round(_VAL_SHARE * len(held))) if val is None else val
    if min(val, test) < 1 or len(held) - val - test < least:
        raise ValueError(
            f"{len(held)} snapshots with data are too few for {least} to train on, {val} to "
            f"validate and {test} to test (at least 1 each): cut the times more finely"
        )
    return held[-val - test], held[-test]


def _split_labels(labels: files.Labels, when: Tensor | None, sizes: Sizes) -> Tensor:
    if when is not None:
        return torch.bucketize(when, torch.tensor(_split_starts(when, *sizes, least=1)), right=True)
    place = torch.randperm(len(labels.node), generator=torch.Generator().manual_seed(0))
    return torch.bucketize(place, torch.tensor([0.6, 0.8]) * len(place), right=True)


def from_files(
    edges: PathLike,
    features: PathLike | None = None,
    labels: PathLike | None = None,
    node_times: PathLike | None = None,
    *,
    negatives: str = "known",
    val_snapshots: int | None = None,
    test_snapshots: int | None = None,
    history: int = 5,
    **options: Any,
) -> LinkData | NodeData:
    """Link prediction, or with `labels` node classification. `options` are `EdgeOptions`' fields.

    With `node_times` the graph is one of citations: its edges need no times, and each node gets
    `history` snapshots of virtual past.
    """
    how = files.EdgeOptions(**options)
    source = Source(Path(edges).name.partition(".")[0], options=dataclasses.asdict(how))
    sizes = val_snapshots, test_snapshots
    if node_times is not None:
        return _citation_data(edges, node_times, features, labels, how, source, sizes, history)
    events = files.read_events(edges, how)
    source.timeline, source.notes = events.timeline.to_json(), list(events.notes)
    ids, x = read_features(features, events.ids, source)
    known = None if labels is None else files.read_labels(labels, ids, events.timeline, how)
    ids = ids if known is None else known.ids
    source.ids = ids.to_list()
    edge_index, snapshot, weight = event_tensors(events)
    targets = None if events.targets is None else padded(torch.tensor(events.targets), len(ids))
    graph = DynamicGraph.from_events(
        padded(x, len(ids)),
        edge_index,
        snapshot,
        events.num_snapshots,
        weight,
        directed=how.directed,
        targets=targets,
    )
    if known is None:
        starts = _split_starts(graph.ptr.diff().nonzero(), *sizes, least=2)
        return LinkData(graph, *starts, negatives, source=source)
    source.classes, source.notes = known.classes, source.notes + known.notes
    when = None if known.snapshot is None else torch.tensor(known.snapshot)
    node, label = torch.tensor(known.node), torch.tensor(known.label)
    split = _split_labels(known, when, sizes)
    return NodeData(graph, node, label, split, len(known.classes), when, source)


def timed_from_files(
    edges: PathLike,
    node_times: PathLike,
    features: PathLike | None,
    labels: PathLike | None,
    how: files.EdgeOptions,
    source: Source,
) -> TimedGraph:
    """A graph with a time on every node, and empty splits."""
    ends = pl.concat(files.read_pairs(edges, how))
    ids = ends.unique(maintain_order=True)
    edge_index = torch.tensor(ends.cast(pl.Enum(ids)).to_physical().cast(pl.Int64).to_numpy())
    ids, x = read_features(features, ids, source)
    known = None if labels is None else files.read_labels(labels, ids, None, how)
    ids = ids if known is None else known.ids
    ids, time, present, notes = files.read_node_times(node_times, ids, how)
    source.notes += notes
    if not present.all():
        raise ValueError(f"{node_times} gives no time for the node {ids[int(present.argmin())]!r}")
    y, none = torch.full((len(ids),), -1), torch.empty(0, dtype=torch.long)
    if known is not None:
        y[torch.tensor(known.node)] = torch.tensor(known.label)
        source.classes, source.notes = known.classes, source.notes + known.notes
    source.ids = ids.to_list()
    links = symmetric(edge_index.view(2, -1), len(ids))
    return TimedGraph(padded(x, len(ids)), links, torch.tensor(time), y, none, none, none)


def _citation_data(
    edges: PathLike,
    node_times: PathLike,
    features: PathLike | None,
    labels: PathLike | None,
    how: files.EdgeOptions,
    source: Source,
    sizes: Sizes,
    history: int,
) -> NodeData:
    if labels is None:
        raise ValueError("--node-times is for classifying nodes, so it needs --labels")
    if how.weighted or how.weight is not None or how.directed:
        raise ValueError("a graph with --node-times is undirected and unweighted")
    timed = timed_from_files(edges, node_times, features, labels, how, source)
    graph = citation_graph(timed, source, history)
    node = (timed.y >= 0).nonzero()[:, 0]
    starts = torch.tensor(_split_starts(timed.time[node], *sizes, least=1))
    split = torch.bucketize(timed.time[node], starts, right=True)
    timed.train, timed.val, timed.test = (node[split == number] for number in range(3))
    return dataclasses.replace(citation_data(timed, graph), source=source)


def citation_graph(timed: TimedGraph, source: Source, history: int) -> DynamicGraph:
    """Cuts the nodes' times into snapshots, in place, by the source's timeline or a new one."""
    saved = source.timeline and files.Timeline.from_json(source.timeline)
    how = files.EdgeOptions(**source.options or {})
    timeline, snapshot = files.cut_node_times(timed.time.numpy(), how, saved or None)
    timed.time, source.timeline = torch.tensor(snapshot), timeline.to_json()
    return complete_trajectories(timed, history)


def merged(
    old: DynamicGraph,
    parts: list[tuple[Tensor, Tensor, Tensor | None]],
    length: int,
    ids: pl.Series,
) -> DynamicGraph:
    """`old`'s kind of graph with the links of all `parts`. A link's last weight holds."""
    targets = None if old.targets is None else padded(old.targets, len(ids))
    if targets is not None:
        for source, target in (part[0].long() for part in parts):
            targets[target[target >= len(old.targets)]] = True  # type: ignore[arg-type]
            if (wrong := targets[source] | ~targets[target]).any():
                pair = ids[int(source[wrong][0])], ids[int(target[wrong][0])]
                raise ValueError(
                    f"the run's graph is bipartite, but the link {pair} does not fit it"
                )
    kind: dict[str, Any] = {"directed": old.directed, "targets": targets}
    frames = []
    for edges, snapshot, weight in parts:
        graph = DynamicGraph.from_events(old.x, edges, snapshot, length, weight, **kind)
        (u, v), t, weight = graph.between(range(length))
        columns = {"u": u, "v": v, "t": t} | ({} if weight is None else {"w": weight})
        frames.append(pl.DataFrame({name: column.numpy() for name, column in columns.items()}))
    links = pl.concat(frames).unique(["u", "v", "t"], keep="last")
    u, v, t, *weights = (torch.tensor(column.to_numpy()) for column in links)
    return DynamicGraph.from_events(old.x, torch.stack([u, v]), t, length, *weights, **kind)
