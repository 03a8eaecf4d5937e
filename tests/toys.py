"""Small data sets with something to learn."""

import torch

from sild import DynamicGraph, LinkData, NodeData
from sild.models.inputs import Snapshots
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


def every_cell(encoder, graph, settings):
    """The encoder's two patterns as `[T, N, D]`, computed over all cells."""
    snapshots = Snapshots(graph, settings, encoder.scaling, torch.device("cpu"))
    snapshots.is_dense, shape = True, (graph.num_snapshots, graph.num_nodes)
    cells = snapshots.cells(*torch.cartesian_prod(*map(torch.arange, shape)).t(), window=1)
    return [None if h is None else h[cells.place].unflatten(0, shape) for h in encoder(cells)]


def write_events(path, edges, snapshot, name="n{}".format):
    rows = zip(*edges.tolist(), snapshot.tolist(), strict=True)
    path.write_text("src,dst,time\n" + "".join(f"{name(u)},{name(v)},{t}\n" for u, v, t in rows))
    return path


def hub_graph(followers=120, hubs=4, length=8):
    """Followers have no features and one link a snapshot, to a hub that they mostly keep.

    Only a message from that hub can tell them apart. Returns the graph and those hubs.
    """
    torch.manual_seed(0)
    hub = torch.randint(hubs, (length, followers))
    for t in range(1, length):
        hub[t] = torch.where(torch.rand(followers) < 0.9, hub[t - 1], hub[t])
    edges = torch.stack([torch.arange(followers).repeat(length), followers + hub.flatten()])
    x = torch.cat([torch.zeros(followers, hubs), torch.eye(hubs)])
    snapshot, targets = torch.arange(length).repeat_interleave(followers), x.any(1)
    return DynamicGraph.from_events(x, edges, snapshot, length, targets=targets), hub


def hub_links():
    return LinkData(hub_graph()[0], 5, 6, "all")


def hub_labels():
    graph, hub = hub_graph()
    snapshot, node = torch.cartesian_prod(*map(torch.arange, hub.shape)).t()
    return NodeData(graph, node, hub.flatten(), (snapshot - 5).clamp(min=0), 4, snapshot)


KINDS = ("undirected", "directed", "bipartite")


def timed_graph(kind, before=8, nodes=30):
    """Events in 8 snapshots, with times within them, repeats, loops and nodes that come late."""
    torch.manual_seed(0)
    snapshot, within = torch.randint(8, (260,)), torch.rand(260)
    edges = (torch.rand(2, 260) ** 2 * (nodes - 7 + snapshot)).long()
    x, targets, kept = torch.randn(nodes, 2), None, snapshot < before
    if kind == "bipartite":
        edges, targets = edges // 2 * 2 + torch.tensor([[0], [1]]), torch.arange(nodes) % 2 == 1
    given = {"within": within[kept], "directed": kind == "directed", "targets": targets}
    return DynamicGraph.from_events(x, edges[:, kept], snapshot[kept], 8, **given)
