"""The `nn` layers against PyG's, given the same weights."""

import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv

import sild_kernels as sk
from sild_kernels.nn import _project
from support import DTYPES, assert_close, assert_matches, random_edges

N = 15


@pytest.fixture(autouse=True, params=["kernel", "blas"])
def either_projection(request, monkeypatch):
    """These inputs are too small for the kernel to be chosen."""
    monkeypatch.setattr(_project, "_FEWEST_VALUES", 1 if request.param == "kernel" else 2**62)


def compare(ours, theirs, device, shared, **graph_options):
    torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    edge_list = [random_edges(N, N, count) for count in (40, 0, 9)]
    x = torch.randn((N, 5) if shared else (3, N, 5))
    graph = sk.snapshot_graph(edge_list, N, **graph_options).to(device)
    out = ours.to(device)(x.to(device), graph)
    theirs.double()
    expected = torch.stack(
        [theirs(*a) for a in zip(x.double().expand(3, N, 5), edge_list, strict=True)]
    )
    assert_close(out, expected, "out")
    upstream = torch.randn(out.shape)
    out.backward(upstream.to(device))
    expected.backward(upstream.double())
    for name, parameter in ours.named_parameters():
        assert_close(parameter.grad, theirs.get_parameter(name).grad, f"grad of {name}")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize(("heads", "concat"), [(1, True), (3, True), (3, False)])
def test_gat(device, shared, self_loops, heads, concat):
    theirs = GATConv(5, 4, heads, concat, add_self_loops=self_loops)
    compare(
        sk.nn.SnapshotGATConv(5, 4, heads, concat), theirs, device, shared, self_loops=self_loops
    )


@pytest.mark.parametrize("shared", [False, True])
def test_gcn(device, shared):
    compare(sk.nn.SnapshotGCNConv(5, 4), GCNConv(5, 4), device, shared, norm="gcn", self_loops=True)


def test_gat_drops_attention_only_in_training_and_keeps_its_bias():
    layer = sk.nn.SnapshotGATConv(5, 4, dropout=1.0)
    torch.nn.init.normal_(layer.bias)
    graph, x = sk.snapshot_graph([random_edges(N, N, 0)], N, self_loops=True), torch.randn(N, 5)
    assert torch.equal(layer(x, graph)[0], layer.bias.expand(N, 4))
    assert_close(layer.eval()(x, graph)[0], layer.lin(x) + layer.bias, "out")


@pytest.mark.parametrize(
    ("rows", "width", "first", "second"),
    [(1, 1, 1, 2), (5000, 33, 17, 6), (700, 16, 64, 40), (9, 70, 3, 2), (2500, 13, 3, 0)],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_projection(device, dtype, rows, width, first, second):
    shapes = {"x": (2, rows, width), "w": (first, width), "b": (first,), "extra": (second, width)}
    assert_matches(
        lambda *inputs: torch.cat(_project.project(*inputs), 2),
        lambda x, w, b, extra: torch.cat([x @ w.t() + b, x @ extra.t()], 2),
        {name: torch.randn(shape) for name, shape in shapes.items()},
        device,
        dtype,
    )


def test_gcn_has_a_second_derivative(device):
    graph = sk.snapshot_graph([random_edges(N, N, 30)] * 2, N).to(device)
    layer, x, grads = sk.nn.SnapshotGCNConv(5, 4).to(device), torch.randn(2, N, 5), []
    for dtype in (torch.float32, torch.float64):
        own = x.to(device, dtype).requires_grad_()
        out = layer.to(dtype)(own, graph)
        (slope,) = torch.autograd.grad(out.square().sum(), own, create_graph=True)
        grads += torch.autograd.grad(slope.square().sum(), layer.lin.weight)
    assert_close(*grads, "grad of lin.weight")
