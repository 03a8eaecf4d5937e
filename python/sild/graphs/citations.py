"""Snapshots for a graph whose nodes each appear once, as papers do."""

import torch
from torch import Tensor

from .dynamic import DynamicGraph, NodeData, Source
from .timed import TimedGraph


def complete_trajectories(
    x: Tensor, edge_index: Tensor, time: Tensor, history: int
) -> DynamicGraph:
    """Snapshots by the nodes' `time`, counted from 0, with SILD's Eq. 17 over `history` more.

    A link dates from its newer end. That node also hears the older one in the snapshots before,
    as its virtual past. It sends nothing there, so no node learns of a later one.
    """
    source, target = edge_index
    dated = torch.maximum(time[source], time[target])
    edges, snapshots = [edge_index], [dated]
    for back in range(1, history + 1):
        virtual = (time[target] == dated) & (dated >= back)
        edges.append(edge_index[:, virtual])
        snapshots.append(dated[virtual] - back)
    return DynamicGraph.from_events(
        x,
        torch.cat(edges, 1),
        torch.cat(snapshots),
        int(time.max()) + 1,
        directed=True,
        one_way=True,
        node_time=time,
    )


def citation_data(timed: TimedGraph, history: int) -> NodeData:
    """A snapshot for each distinct time. Each labelled node is classified as of its own."""
    time, parts = timed.time.unique(return_inverse=True)[1], (timed.train, timed.val, timed.test)
    graph, node = complete_trajectories(timed.x, timed.edge_index, time, history), torch.cat(parts)
    split = torch.repeat_interleave(torch.tensor([len(part) for part in parts]))
    classes, source = int(timed.y.max()) + 1, Source(virtual_past=history)
    return NodeData(graph, node, timed.y[node], split, classes, time[node], source)
