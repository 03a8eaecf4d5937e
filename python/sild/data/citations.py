"""Snapshots for a graph whose nodes each appear once, as papers do."""

import torch

from .graphs import DynamicGraph, NodeData
from .timed import TimedGraph


def complete_trajectories(timed: TimedGraph, history: int) -> DynamicGraph:
    """Snapshots by `timed.time`, counted from 0, with SILD's Eq. 17 over `history` earlier ones.

    A link dates from its newer end. That node also hears the older one in the snapshots before,
    as its virtual past. It sends nothing there, so no node learns of a later one.
    """
    time, (source, target) = timed.time, timed.edge_index
    dated = torch.maximum(time[source], time[target])
    edges, snapshots = [timed.edge_index], [dated]
    for back in range(1, history + 1):
        virtual = (time[target] == dated) & (dated >= back)
        edges.append(timed.edge_index[:, virtual])
        snapshots.append(dated[virtual] - back)
    return DynamicGraph.from_events(
        timed.x,
        torch.cat(edges, 1),
        torch.cat(snapshots),
        int(time.max()) + 1,
        directed=True,
        one_way=True,
        node_time=time,
    )


def citation_data(timed: TimedGraph, graph: DynamicGraph) -> NodeData:
    """Each labelled node is classified as of its own snapshot."""
    parts = timed.train, timed.val, timed.test
    node = torch.cat(parts)
    split = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
    return NodeData(graph, node, timed.y[node], split, int(timed.y.max()) + 1, timed.time[node])
