"""Visiting a prepared graph's rows by community: when it happens, and that no bit changes."""

import pickle

import pytest
import torch

import sild_kernels as sk
from sild_kernels import _backend, _communities, _csr
from support import random_edges

NODES, SIZE = 1200, 30


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(_communities, "_FEWEST_SOURCES", 1)
    monkeypatch.setattr(_communities, "_WINDOW_EDGES", 256)


def planted(targets=NODES):
    """Nine edges in ten join nodes with one number modulo 40. It has hubs and an empty row."""
    edges, count = random_edges(NODES, targets - 1, 9000, hub=150), NODES // SIZE
    inside = edges[0] - edges[0] % count + edges[1] % count
    edges[0] = torch.where((torch.rand(len(inside)) < 0.9) & (edges[0] > 0), inside, edges[0])
    return edges


def is_reordered(graph):
    return isinstance(graph._csr, _csr.Reordered)


def value_and_gradient(graph, x):
    out = sk.stamp_aggregate(x := x.detach().requires_grad_(), graph)
    return torch.cat([out, *torch.autograd.grad(out, x, out)])


@pytest.mark.parametrize("targets", [NODES, 800])
def test_no_bit_changes(sparse_device, targets):
    edges, time = planted(targets).to(sparse_device), torch.randint(4, (NODES,)).to(sparse_device)
    ordered, given = (
        sk.stamp_graph(edges, time, num_targets=targets, reorder=each) for each in (True, False)
    )
    assert is_reordered(ordered) and not is_reordered(given)
    community = ordered._csr.order % (NODES // SIZE)
    assert (community.diff() == 0).float().mean() > 0.75
    for width, dtype in ((3, torch.float32), (20, torch.float64), (65, torch.bfloat16)):
        x = torch.randn(NODES, width).to(sparse_device, dtype)
        assert torch.equal(value_and_gradient(ordered, x), value_and_gradient(given, x))


def test_a_graph_keeps_an_order_that_cannot_be_bettered(device):
    by_community = torch.arange(NODES).view(SIZE, -1).t().flatten().argsort()
    for edges in (random_edges(NODES, NODES, 9000), by_community[planted()]):
        assert not is_reordered(sk.stamp_graph(edges.to(device), num_targets=NODES))


def test_it_is_stored_compiled_and_served_by_the_reference(monkeypatch):
    graph, x = sk.stamp_graph(planted(), num_targets=NODES), torch.randn(NODES, 2).double()
    expected = value_and_gradient(graph, x)
    loaded = pickle.loads(pickle.dumps(graph))
    assert is_reordered(loaded) and torch.equal(value_and_gradient(loaded, x), expected)
    compiled = torch.compile(sk.stamp_aggregate, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x, graph), expected[:NODES])
    monkeypatch.setattr(_backend, "sparse_path", _backend._constant(lambda device: "reference"))
    torch.testing.assert_close(value_and_gradient(graph, x), expected)
