"""Turns a workload into a graph: generated, sampled or read from a file."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from bench.files import read_events
from bench.workloads import BATCH, Workload

_SEEDS, _FAN_OUTS = 1024, (15, 10)
_COMMUNITY, _INSIDE = 300, 0.8  # about its nodes, and the share of the edges that stay in one


@dataclass(frozen=True)
class Graph:
    """One edge list, read by STAMP with `node_time` and by the snapshot ops with `counts`."""

    edge_index: Tensor  # [2, E] int32, grouped by snapshot and in no order within one
    counts: list[int]  # edges in each snapshot
    node_time: Tensor  # [N]
    num_targets: int  # under N only for a mini-batch, whose targets are its first nodes

    @property
    def nodes(self) -> int:
        return len(self.node_time)

    @property
    def edges(self) -> int:
        return self.edge_index.shape[1]

    def snapshots(self) -> list[Tensor]:
        return list(self.edge_index.split(self.counts, dim=1))

    def block_diagonal(self) -> Tensor:
        """[2, E] over T * N nodes."""
        return side_by_side(self.snapshots(), self.nodes)


def side_by_side(snapshots: list[Tensor], nodes: int) -> Tensor:
    return torch.cat([edges + t * nodes for t, edges in enumerate(snapshots)], dim=1)


@lru_cache(maxsize=1)
def load(workload: Workload, device: torch.device) -> Graph:
    rng = np.random.default_rng(0)
    graph = _read(workload) if workload.file else _generate(workload, rng)
    if BATCH in workload.families:
        graph = _sample(graph, rng)
    edge_index = graph.edge_index.to(device, torch.int32).contiguous()
    return replace(graph, edge_index=edge_index, node_time=graph.node_time.to(device))


def _generate(w: Workload, rng: np.random.Generator) -> Graph:
    draws = rng.random((2, w.edges))
    if w.degrees == "heavy":
        draws *= draws  # degree falls as rank^-1/2: a power law with exponent 3
    if w.degrees == "hub":
        draws[1, ::2] = 0
    draws *= w.nodes
    ranks = draws.astype(np.int32)
    if w.communities:
        # Ranks are dealt to the communities in turn. A source moves to the node of its own round
        # that is in its target's community, so a busy source stays a busy one.
        count = max(w.nodes // _COMMUNITY, 1)
        moved = ranks[0] - ranks[0] % count + ranks[1] % count
        ranks[0] = np.where((rng.random(w.edges) < _INSIDE) & (moved < w.nodes), moved, ranks[0])
    edge_index = rng.permutation(w.nodes).astype(np.int32)[ranks]
    counts = rng.multinomial(w.edges, np.full(w.steps, 1 / w.steps)).tolist()
    node_time = rng.integers(w.timestamps, size=w.nodes)
    return Graph(torch.from_numpy(edge_index), counts, torch.from_numpy(node_time), w.nodes)


def _sample(graph: Graph, rng: np.random.Generator) -> Graph:
    """Neighbour sampling without replacement, with nodes numbered in the order they are met."""
    src, dst = graph.edge_index.numpy()
    src = src[np.argsort(dst, kind="stable")]
    degree = np.bincount(dst, minlength=graph.nodes)
    start = degree.cumsum() - degree
    nodes = frontier = rng.permutation(graph.nodes)[:_SEEDS]
    hops = []
    for fan_out in _FAN_OUTS:
        num_targets = len(nodes)
        row, slot = np.nonzero(np.arange(fan_out) < degree[frontier, None])
        target = frontier[row]
        slot += rng.integers(graph.edges, size=len(frontier))[row]
        source = src[start[target] + slot % degree[target]]
        hops.append(np.stack([source, target]))
        frontier = np.setdiff1d(source, nodes)
        nodes = np.concatenate([nodes, frontier])
    local = np.empty(graph.nodes, np.int32)
    local[nodes] = np.arange(len(nodes))
    edge_index = torch.from_numpy(local[np.hstack(hops)])
    node_time = graph.node_time[torch.from_numpy(nodes)]
    return Graph(edge_index, [edge_index.shape[1]], node_time, num_targets)


def _read(w: Workload) -> Graph:
    assert w.file
    events, node_time = read_events(w.name, w.file)
    edges, time = events[:2], events[2]
    distinct, snapshot = np.unique(time, return_inverse=True)
    if len(distinct) > w.steps:
        snapshot = np.digitize(time, np.linspace(distinct[0], distinct[-1], w.steps + 1)[1:-1])
    if node_time is None:  # a node dates from the snapshot of its first edge
        ids, inverse = np.unique(edges, return_inverse=True)
        edges = inverse.reshape(2, -1)
        node_time = np.full(len(ids), w.steps)
        np.minimum.at(node_time, edges.ravel(), np.tile(snapshot, 2))
    edge_index = torch.from_numpy(edges[:, np.argsort(snapshot, kind="stable")])
    counts = np.bincount(snapshot).tolist()
    return Graph(edge_index, counts, torch.from_numpy(node_time), len(node_time))
