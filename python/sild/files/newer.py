"""Continues a run's graph with newer files, to the graph that the whole history would give."""

import dataclasses

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ..graphs.citations import complete_trajectories
from ..graphs.dynamic import DynamicGraph, Source
from ..settings import EdgeOptions
from .citations import Citations
from .cuts import Past
from .edges import read_events
from .events import Events
from .features import Feature, read_features
from .ids import Nodes
from .load import Tables, open_features
from .nodes import NodeFiles
from .read import TableLike
from .timeline import Timeline


def nodes_of(graph: DynamicGraph, source: Source) -> Nodes:
    ids = pl.Series("id", source.ids or list(map(str, range(graph.num_nodes))), pl.String)
    return Nodes(ids, None if graph.targets is None else graph.targets.numpy())


def _frame(ends: Tensor | np.ndarray, graph: DynamicGraph, **columns: object) -> pl.DataFrame:
    u, v = np.asarray(ends, np.int64)
    u, v = (np.minimum(u, v), np.maximum(u, v)) if graph.symmetric else (u, v)
    given = {name: np.asarray(each) for name, each in columns.items() if each is not None}
    return pl.DataFrame({"u": u, "v": v} | given)


def _not_repeated(old: pl.DataFrame, new: pl.DataFrame, notes: list[str]) -> pl.DataFrame:
    """The run's rows, less those that the newer file gives again and so may correct."""
    key, start = ["u", "v", "time"], new["time"].min()
    numbered = pl.int_range(pl.len()).over(key).alias("repeat")
    old, new, key = old.with_columns(numbered), new.with_columns(numbered), [*key, "repeat"]
    # An export that reaches back has the run's later rows too. A file that starts at the run's
    # last time may hold further events of that time, so it must match in every respect.
    if len(later := old.filter(pl.col("time") > start)):
        reaches_back = 2 * len(later.join(new, key, "semi")) > len(later)
    else:
        last = old.filter(pl.col("time") == start)
        reaches_back = last.join(new, old.columns, "anti").is_empty()
    kept = old.join(new, key, "anti", maintain_order="left") if reaches_back else old
    if repeats := len(old) - len(kept):
        notes.append(f"rows that the run already has, counted once: {repeats:,}")
    return kept.drop("repeat")


def _all_links(graph: DynamicGraph, source: Source, past: Past, events: Events) -> pl.DataFrame:
    """The run's links and the newer file's: `u`, `v`, `snapshot`, maybe `weight`, and `time`
    if the run has kept its rows."""
    timeline, rows = events.timeline, source.rows
    kind = np.result_type(events.time, np.float64 if rows is None else rows["time"].numpy())
    time = events.time.astype(kind)
    new = _frame(
        events.edge_index, graph, snapshot=events.snapshot, weight=events.weight, time=time
    )
    if rows is not None:
        time, weight = rows["time"].numpy().astype(kind), rows.get("weight")
        old = _frame(rows["ends"], graph, snapshot=timeline.index(time), weight=weight, time=time)
        return pl.concat([_not_repeated(old, new, source.notes), new])
    links, snapshot, weight = graph.between(range(graph.num_snapshots))
    when = snapshot.long().numpy()
    if past.timeline.values:  # The newer times may lie between these.
        when = timeline.index(np.array(past.timeline.values))[when]
    # With no rows to compare, a link that the file has within the run's span takes its weight.
    again = new.filter(pl.col("time") <= past.timeline.end)
    old = _frame(links, graph, snapshot=when, weight=weight)
    kept = old.join(again, ["u", "v", "snapshot"], "anti", maintain_order="left")
    return pl.concat([kept, new.drop("time")])


def _with_events(graph: DynamicGraph, source: Source, past: Past, events: Events) -> DynamicGraph:
    """Brings the rows and the timeline of `source` up to date too."""
    links, within = _all_links(graph, source, past, events), None
    rows = {"ends": links.select("u", "v").to_torch().t().int()}
    rows |= {name: links[name].to_torch() for name in ("time", "weight") if name in links}
    if source.rows is not None:
        source.rows, within = rows, events.timeline.within(rows["time"].numpy())
    source.timeline = vars(events.timeline)
    return DynamicGraph.from_events(
        graph.x,
        rows["ends"],
        links["snapshot"].to_torch(),
        events.timeline.count,
        rows.get("weight"),
        within=None if within is None else torch.from_numpy(within).float(),
        directed=graph.directed,
        targets=graph.targets,
    )


def _all_features(old: DynamicGraph, x: Tensor, nodes: Nodes, names: list[str]) -> Tensor:
    """`x` is NaN where the newer files are silent, and there a known node keeps its values."""
    known, new = x[: old.num_nodes], x[old.num_nodes :]
    known.copy_(torch.where(known.isnan(), old.x, known))
    side = torch.zeros(len(x), dtype=torch.bool) if nodes.targets is None else nodes.targets
    side = torch.as_tensor(side).long()
    used = torch.stack([old.x[side[: len(known)] == each].any(0) for each in (0, 1)])
    for node, column in (new.isnan() & used[side[len(known) :]]).nonzero()[:1].tolist():
        raise ValueError(
            f"the new node {nodes.ids[len(known) + node]!r} needs a row in --features, with its "
            f"{names[column].partition('=')[0]}"
        )
    return x.nan_to_num_()


def extend(
    graph: DynamicGraph,
    source: Source,
    edges: TableLike | None,
    features: tuple[Tables, Tables, Tables],
    node_times: TableLike | None,
    allow_gap: bool,
    date_format: str | None,
) -> DynamicGraph:
    """`features` are of either side, the sources and the targets. Updates `source`."""
    if source.options is None or source.timeline is None:
        raise ValueError("newer files can only extend a run that was trained with --edges")
    options = EdgeOptions(**source.options)
    options = dataclasses.replace(options, date_format=date_format or options.date_format)
    encoding = [Feature(**each) for each in source.features or ()]
    names = [name for feature in encoding for name in feature.names]
    if not encoding and any(each is not None for each in features):
        raise ValueError("this run was trained without --features")
    if (node_times is None) != (source.virtual_past is None) or (
        node_times is not None and edges is None
    ):
        raise ValueError("--edges and --node-times go together, for a run that was trained on both")
    held = graph.ptr.diff().nonzero() if graph.node_time is None else graph.node_time
    timeline, nodes = Timeline.from_json(source.timeline), nodes_of(graph, source)
    past = Past(nodes, timeline, held.unique().numpy(), source.columns or {}, allow_gap)

    if source.virtual_past is not None:  # Its three files are whole.
        citations = Citations(edges, options, source)
        files = citations.files
        rows, time = open_features(files, *features), citations.snapshots(node_times, past)
        x = torch.from_numpy(read_features(rows, len(files.nodes), earlier=encoding)[0])
        for column in x.isnan().all(0).nonzero()[:1]:
            raise ValueError(f"this run needs --features with the column {names[column]!r}")
        graph = complete_trajectories(
            x.nan_to_num_(), citations.edge_index, time, source.virtual_past
        )
    else:
        events = None if edges is None else read_events(edges, options, past)
        files = NodeFiles(nodes if events is None else events.nodes, past.columns)
        rows = open_features(files, *features)
        x = torch.from_numpy(read_features(rows, len(files.nodes), earlier=encoding)[0])
        x, sides = _all_features(graph, x, files.nodes, names), files.nodes.targets
        graph = dataclasses.replace(
            graph, x=x, targets=None if sides is None else torch.tensor(sides)
        )
        if events is not None:
            source.notes += events.notes
            graph = _with_events(graph, source, past, events)
    source.ids, source.notes = files.nodes.ids.to_list(), source.notes + files.notes
    return graph
