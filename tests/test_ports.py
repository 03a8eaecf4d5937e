"""The ports in docs/pyg-temporal.md against PyG Temporal itself, with the same weights."""

import importlib.util

import pytest
import torch

from bench import ports
from sild_kernels.pyg import snapshot_graph_from
from support import assert_close, random_edges

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("torch_geometric_temporal") is None,
    reason="run `pip install --no-deps torch-geometric-temporal`",
)
SIZE = ports.Size(nodes=12, edges=40, features=3, steps=4)


def make_signal(dynamic):
    """Directed and weighted, with loops and repeats."""
    edges = [random_edges(SIZE.nodes, SIZE.nodes, SIZE.edges).numpy() for _ in range(SIZE.steps)]
    weights = list(torch.rand(SIZE.steps, SIZE.edges).add(0.1).numpy())
    rest = list(ports.features("TGCN", SIZE).numpy()), [None] * SIZE.steps
    if dynamic:
        module = ports.library_module("dynamic_graph_temporal_signal")
        return module.DynamicGraphTemporalSignal(edges, weights, *rest)
    module = ports.library_module("static_graph_temporal_signal")
    return module.StaticGraphTemporalSignal(edges[0], weights[0], *rest)


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [("TGCN", False), ("TGCN", True), ("A3TGCN2", False), ("GConvGRU", False), ("GConvGRU", True)],
)
def test_a_port_is_its_original(device, name, dynamic):
    signal, x = make_signal(dynamic), ports.features(name, SIZE)
    port, original = ports.pair(name, SIZE)
    graph = snapshot_graph_from(signal if dynamic else signal[:1], **ports.graph_options(name))
    steps = [(snapshot.edge_index, snapshot.edge_attr) for snapshot in signal]
    ours = ports.results(port.to(device), lambda: port(x.to(device), graph.to(device)))
    theirs = ports.results(original, lambda: ports.run_original(original, x, steps))
    for label, one, other in zip(("out", "gradients"), ours, theirs, strict=True):
        assert_close(one, other, label)
