"""Small data sets with something to learn."""

import torch

from sild import DynamicGraph, LinkData, NodeData
from support import random_edges


def community_events(nodes=61, length=7, events=1200):
    """Links stay within four communities, which the features hint at."""
    torch.manual_seed(0)
    edges = random_edges(nodes - 4, nodes - 4, events)
    edges[1] = edges[1] // 4 * 4 + edges[0] % 4
    x = torch.eye(4)[torch.arange(nodes) % 4] + 0.5 * torch.randn(nodes, 4)
    return x, edges, torch.randint(length, (events,))


def link_data(length=7, **kind):
    graph = DynamicGraph.from_events(*community_events(length=length), length, **kind)
    return LinkData(graph, length - 2, length - 1, "active")


def node_data(timed=False):
    graph = link_data().graph
    node = torch.arange(graph.num_nodes).repeat(6 if timed else 1)
    when = torch.arange(1, 7).repeat_interleave(graph.num_nodes) if timed else None
    split = (when - 4).clamp(min=0) if timed else node // 4 % 3
    return NodeData(graph, node, node % 4, split, 4, when)


def write_events(path, edges, snapshot, name="n{}".format):
    rows = zip(*edges.tolist(), snapshot.tolist(), strict=True)
    path.write_text("src,dst,time\n" + "".join(f"{name(u)},{name(v)},{t}\n" for u, v, t in rows))
    return path
