"""From a user's files to a data set."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..graphs.citations import complete_trajectories
from ..graphs.dynamic import DynamicGraph, LinkData, NodeData, Source
from ..graphs.timed import TimedGraph
from ..settings import EdgeOptions
from .citations import Citations
from .edges import read_events
from .features import read_features
from .labels import Labels, read_labels
from .nodes import NodeFiles, NodeRows
from .read import TableLike
from .split import split_labels, split_starts

Tables = TableLike | Sequence[TableLike] | None


def open_features(
    files: NodeFiles, either: Tables, sources: Tables = None, targets: Tables = None
) -> list[NodeRows]:
    """Each argument is one table or a list of them."""
    return [
        files.open(table, is_target)
        for is_target, tables in ((None, either), (False, sources), (True, targets))
        if tables is not None
        for table in (tables if isinstance(tables, list | tuple) else [tables])
    ]


def _describe_nodes(
    source: Source, files: NodeFiles, features: list[NodeRows], labels: Labels | None
) -> Tensor:
    """The `[N, F]` features. The ids, the classes, the encoding and the notes go into `source`."""
    x, encoding = read_features(features, len(files.nodes), labels)
    source.ids, source.notes = files.nodes.ids.to_list(), source.notes + files.notes
    source.classes = None if labels is None else labels.classes
    if encoding:
        source.features = [dataclasses.asdict(feature) for feature in encoding]
        if absent := int(np.isnan(x).all(1).sum()):
            source.notes.append(f"nodes with no row of features, which are zeros: {absent:,}")
    return torch.from_numpy(x).nan_to_num_()


def _only_with(what: str, **given: Any) -> None:
    for name, value in given.items():
        if value is not None:
            raise ValueError(f"--{name.replace('_', '-')} is only for {what}")


def from_files(
    edges: TableLike,
    features: Tables = None,
    labels: TableLike | None = None,
    node_times: TableLike | None = None,
    *,
    source_features: Tables = None,
    target_features: Tables = None,
    label_time: str | int | None = None,
    unlabelled: str | Iterable[object] | None = None,
    negatives: str | None = None,
    val_snapshots: int | None = None,
    test_snapshots: int | None = None,
    history: int = 5,
    **options: Any,
) -> LinkData | NodeData:
    """A data set for link prediction or, with `labels`, for node classification.

    Each table is a path, or a pandas or polars frame.

    Args:
        edges: Source, target and time; or a folder with a file for each snapshot.
        features: An id, then numbers or categories. A list of tables is joined.
        labels: An id, a class and maybe a time.
        node_times: An id and a time. The graph is then one of citations, whose edges need none.
        source_features: `features` of a bipartite graph's sources.
        target_features: Those of its targets.
        label_time: The column of the labels' times, or "none".
        unlabelled: Labels that mean no class.
        negatives: As in `LinkData`.
        val_snapshots: By default a tenth.
        test_snapshots: By default the last fifth.
        history: A citation graph's snapshots of virtual past (Eq. 17).
        **options: Fields of `EdgeOptions`.

    Examples:
        >>> sild.from_files("meetings.csv", directed=True).graph.num_snapshots
        7
    """
    how, sizes = EdgeOptions(**options), (val_snapshots, test_snapshots)
    name = Path(edges).name.partition(".")[0] if isinstance(edges, str | os.PathLike) else ""
    source = Source(name or "graph", options=dataclasses.asdict(how))
    if labels is None:
        _only_with("--labels", node_times=node_times, label_time=label_time, unlabelled=unlabelled)
    else:
        _only_with("link prediction", negatives=negatives)
    no_class = [unlabelled] if isinstance(unlabelled, str) else list(unlabelled or ())

    known: Labels | None = None
    if node_times is not None:
        sided = {"source_features": source_features, "target_features": target_features}
        _only_with("edges with times", label_time=label_time, **sided)
        citations = Citations(edges, how, source)
        rows = open_features(citations.files, features)
        known = read_labels(citations.files.open(labels), None, how, None, no_class)
        time = citations.snapshots(node_times)
        x = _describe_nodes(source, citations.files, rows, known)
        source.virtual_past = history
        graph = complete_trajectories(x, citations.edge_index, time, history)
        known.snapshot = time[known.node].numpy()
        return _node_data(graph, known, sizes, source)

    events = read_events(edges, how)
    source.timeline, source.columns = vars(events.timeline), events.columns
    source.notes = list(events.notes)
    source.options = dataclasses.asdict(how) | {"bipartite": events.bipartite}
    files = NodeFiles(events.nodes, events.columns)
    rows = open_features(files, features, source_features, target_features)
    if labels is not None:
        known = read_labels(files.open(labels), events.timeline, how, label_time, no_class)
    edge_index, within = torch.tensor(events.edge_index), events.timeline.within(events.time)
    source.rows = {"ends": edge_index.int(), "time": torch.tensor(events.time)}
    if events.weight is not None:
        source.rows["weight"] = torch.tensor(events.weight)
    graph = DynamicGraph.from_events(
        _describe_nodes(source, files, rows, known),
        edge_index,
        torch.tensor(events.snapshot),
        events.timeline.count,
        source.rows.get("weight"),
        within=None if within is None else torch.from_numpy(within).float(),
        directed=how.directed,
        targets=None if files.nodes.targets is None else torch.tensor(files.nodes.targets),
    )
    if known is not None:
        return _node_data(graph, known, sizes, source)
    starts = split_starts(graph.ptr.diff().nonzero(), *sizes, least=2)
    return LinkData(graph, *starts, negatives or "known", source=source)


def _node_data(
    graph: DynamicGraph, labels: Labels, sizes: tuple[int | None, int | None], source: Source
) -> NodeData:
    node, label = torch.tensor(labels.node), torch.tensor(labels.label)
    when = None if labels.snapshot is None else torch.tensor(labels.snapshot)
    split = split_labels(len(node), when, *sizes)
    return NodeData(graph, node, label, split, len(labels.classes), when, source)


def timed_from_files(
    edges: TableLike,
    node_times: TableLike,
    features: Tables,
    labels: TableLike | None,
    options: EdgeOptions,
) -> tuple[TimedGraph, list[str]]:
    """A graph with its nodes' times as they are and no labels, and the notes on reading it."""
    citations = Citations(edges, options, source := Source())
    rows = open_features(citations.files, features)
    known = None if labels is None else read_labels(citations.files.open(labels), None, options)
    time, none = citations.times(node_times), torch.empty(0, dtype=torch.long)
    x = _describe_nodes(source, citations.files, rows, known)
    graph = TimedGraph(x, citations.edge_index, time, torch.full((len(x),), -1), none, none, none)
    return graph, source.notes
