"""The `nn` layers against PyG's, given the same weights."""

import pytest
import torch
from torch_geometric.nn import ChebConv, GATConv, GCNConv

import sild_kernels as sk
from sild_kernels import _projection
from support import ROOT, TOLERANCES, assert_close, random_edges

N = 15


@pytest.fixture(autouse=True, params=["kernel", "blas"])
def either_projection(request, monkeypatch):
    """These inputs are too small for the kernel to be chosen."""
    monkeypatch.setattr(_projection, "_FEWEST_VALUES", 1 if request.param == "kernel" else 2**62)


def compare(ours, theirs, device, shared, per_edge=None, options=None, **graph_options):
    """`per_edge` draws the third argument for a number of edges, and `options` go to both."""
    torch.nn.init.normal_(theirs.bias)
    ours.load_state_dict(theirs.state_dict())
    edge_list = [random_edges(N, N, count) for count in (40, 0, 9)]
    x = torch.randn((N, 5) if shared else (3, N, 5))
    graph = sk.snapshot_graph(edge_list, N, **graph_options).to(device)
    extra = [per_edge(graph.num_edges).requires_grad_()] if per_edge else []
    exact = [each.detach().double().requires_grad_() for each in extra]
    out = ours.to(device)(x.to(device), graph, *(e.to(device) for e in extra), **options or {})
    theirs.double()
    parts = x.double().expand(3, N, 5), edge_list, *(each.split([40, 0, 9]) for each in exact)
    expected = torch.stack([theirs(*a, **options or {}) for a in zip(*parts, strict=True)])
    assert_close(out, expected, "out")
    upstream = torch.randn(out.shape)
    out.backward(upstream.to(device))
    expected.backward(upstream.double())
    for name, parameter in ours.named_parameters():
        assert_close(parameter.grad, theirs.get_parameter(name).grad, f"grad of {name}")
    for one, other in zip(extra, exact, strict=True):
        assert_close(one.grad, other.grad, "grad of the edges' values")


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize(("heads", "concat"), [(1, True), (3, True), (3, False)])
def test_gat(device, shared, self_loops, heads, concat):
    theirs = GATConv(5, 4, heads, concat, add_self_loops=self_loops)
    compare(
        sk.nn.SnapshotGATConv(5, 4, heads, concat, add_self_loops=self_loops),
        theirs,
        device,
        shared,
        self_loops=self_loops,
    )


@pytest.mark.parametrize("shared", [False, True])
def test_gcn(device, shared):
    compare(sk.nn.SnapshotGCNConv(5, 4), GCNConv(5, 4), device, shared, norm="gcn", self_loops=True)


@pytest.mark.parametrize("fill_value", ["mean", 0.5])
@pytest.mark.parametrize(("self_loops", "edge_dim"), [(True, 3), (False, 3), (True, 1)])
def test_gat_with_edge_features(device, self_loops, edge_dim, fill_value):
    options = {"negative_slope": 0.6, "add_self_loops": self_loops, "fill_value": fill_value}
    layers = (c(5, 4, 2, edge_dim=edge_dim, **options) for c in (sk.nn.SnapshotGATConv, GATConv))
    draw = lambda count: torch.randn(count, edge_dim).squeeze(1)  # noqa: E731
    compare(*layers, device, False, draw, self_loops=self_loops)


@pytest.mark.parametrize("self_loops", [False, True])
def test_gat_returns_pygs_attention_weights(device, self_loops):
    options = {"add_self_loops": self_loops, "edge_dim": 3}
    ours, theirs = sk.nn.SnapshotGATConv(5, 4, 2, **options), GATConv(5, 4, 2, **options)
    ours.load_state_dict(theirs.state_dict())
    x, edges, attr = torch.randn(N, 5), random_edges(N, N, 90), torch.randn(90, 3)
    graph = sk.snapshot_graph([edges], N, self_loops=self_loops)
    moved = (each.to(device) for each in (x, graph, attr))
    _, (index, weights) = ours.to(device)(*moved, return_attention_weights=True)
    _, (their_index, their_weights) = theirs(x, edges, attr, return_attention_weights=True)
    assert torch.equal(index.cpu(), their_index)
    assert_close(weights, their_weights, "weights")


@pytest.mark.parametrize("lambda_max", [None, 1.7])
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(("K", "normalization"), [(1, "sym"), (2, "rw"), (4, "sym"), (4, "rw")])
def test_cheb(device, K, normalization, learned, lambda_max):
    layers = (c(5, 4, K, normalization) for c in (sk.nn.SnapshotChebConv, ChebConv))
    norm = {"sym": "cheb", "rw": "cheb_rw"}[normalization]
    draw = (lambda count: torch.rand(count) + 0.1) if learned and K > 1 else None
    compare(*layers, device, K == 2, draw, {"lambda_max": lambda_max}, norm=norm)


def test_cheb_with_an_eigenvalue_for_each_snapshot():
    graph = sk.snapshot_graph([random_edges(N, N, 40) for _ in range(2)], N, norm="cheb")
    layer, x = sk.nn.SnapshotChebConv(5, 4, 3), torch.randn(3, 2, N, 5)
    expected = [layer(x[:, t], graph[t], lambda_max=1.5 + t) for t in range(2)]
    out = layer(x, graph, lambda_max=torch.tensor([1.5, 2.5]))
    assert_close(out, torch.stack(expected, 1), "out")


LAYERS = {
    "gcn": (lambda width: sk.nn.SnapshotGCNConv(width, 4), {"norm": "gcn", "self_loops": True}),
    "gat": (lambda width: sk.nn.SnapshotGATConv(width, 2, 2), {"self_loops": True}),
    "cheb": (lambda width: sk.nn.SnapshotChebConv(width, 4, 3), {"norm": "cheb"}),
}


def layer_case(name, width=5, length=3):
    make, options = LAYERS[name]
    layer = make(width)
    torch.nn.init.normal_(layer.bias)
    edge_list = [random_edges(N, N, 40) for _ in range(length)]
    return layer, sk.snapshot_graph(edge_list, N, **options), torch.randn(3, N, 5)


@pytest.mark.parametrize("name", LAYERS)
def test_a_graph_that_pyg_would_not_make_is_refused(name):
    layer, _, x = layer_case(name)
    with pytest.raises(ValueError, match=r"needs a graph prepared with .*prepare it so, or"):
        layer(x, sk.snapshot_graph([random_edges(N, N, 9)] * 3, N))


def test_gcn_can_ask_for_the_raw_graph(device):
    layers = (c(5, 4, normalize=False) for c in (sk.nn.SnapshotGCNConv, GCNConv))
    compare(*layers, device, False, torch.randn)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sk.nn.SnapshotGCNConv(5, 4, True),  # PyG's `improved`
        lambda: sk.nn.SnapshotGATConv(5, 4, 1, True, 0.1),  # PyG's `negative_slope`
        lambda: sk.nn.SnapshotChebConv(5, 4, 2)(None, None, None, None),  # PyG's `batch`
    ],
)
def test_no_position_has_another_meaning_than_in_pyg(make):
    with pytest.raises(TypeError, match="positional"):
        make()


@pytest.mark.parametrize("name", LAYERS)
def test_a_lazy_layer_starts_as_pyg_does_and_loads_weights(name):
    lazy, graph, x = layer_case(name, width=-1)
    lazy.reset_parameters()
    first, known = lazy(x, graph), layer_case(name)[0]
    weights = torch.cat([p for key, p in lazy.named_parameters() if "lin" in key])
    assert 5**-0.5 < weights.abs().max() <= (6 / 9) ** 0.5  # Glorot's bound, not nn.Linear's
    assert_close(first, lazy(x, graph), "the first call")
    fresh = layer_case(name, width=-1)[0]
    fresh.load_state_dict(known.state_dict())
    assert_close(fresh(x, graph), known(x, graph), "out")


@pytest.mark.parametrize("name", LAYERS)
def test_hooks_on_the_linear_maps_are_called(name):
    layer, graph, x = layer_case(name)
    expected = layer(2 * x, graph)
    for module in layer.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda module, inputs, out: 2 * out)
    assert_close(layer(x, graph), expected, "out")


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("length", [1, 3])
def test_batches_and_static_graphs(name, length):
    layer, graph, _ = layer_case(name, length=length)
    x = torch.randn(2, 3, N, 5)
    expected = [layer(x[b, t], graph[t % length]) for b in range(2) for t in range(3)]
    assert_close(layer(x, graph), torch.cat(expected).view(2, 3, N, 4), "out")


@pytest.mark.parametrize("name", LAYERS)
def test_an_ensemble_and_its_gradients_under_vmap(name):
    layers, (_, graph, x) = [layer_case(name)[0] for _ in range(2)], layer_case(name)
    stacked, _ = torch.func.stack_module_state(layers)
    loss = lambda own: torch.func.functional_call(layers[0], own, (x, graph)).square().sum()  # noqa: E731
    grads = torch.vmap(torch.func.grad(loss))(stacked)
    layers[1](x, graph).square().sum().backward()
    for key, parameter in layers[1].named_parameters():
        assert_close(grads[key][1], parameter.grad, f"grad of {key}")


@pytest.mark.parametrize("autocast", [False, True])
def test_the_newer_options_compile_as_one_graph(autocast):
    gat, cheb = sk.nn.SnapshotGATConv(5, 2, 2, edge_dim=3), sk.nn.SnapshotChebConv(4, 4, 3)
    edges, attr = [random_edges(N, N, 40)], torch.randn(40, 3)
    graphs = sk.snapshot_graph(edges, N, self_loops=True), sk.snapshot_graph(edges, N, norm="cheb")

    def model(x):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            h, (_, weights) = gat(x, graphs[0], attr, return_attention_weights=True)
            return cheb(h, graphs[1], lambda_max=1.5).sum() + weights.square().sum()

    x = torch.randn(2, 3, N, 5, requires_grad=True)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    grads = [torch.autograd.grad(each(x), x)[0] for each in (compiled, model)]
    assert_close(*grads, "grad of x", TOLERANCES[torch.bfloat16 if autocast else torch.float32])


def test_whole_layers_that_the_first_release_pickled_still_run():
    stored = torch.load(ROOT / "tests/stored/layers-1.pt", weights_only=False)
    assert len(stored) == 4
    for name, (layer, inputs, expected) in stored.items():
        torch.testing.assert_close(layer(*inputs), expected, msg=name)


def test_gat_drops_attention_only_in_training_and_keeps_its_bias():
    layer = sk.nn.SnapshotGATConv(5, 4, dropout=1.0)
    torch.nn.init.normal_(layer.bias)
    graph, x = sk.snapshot_graph([random_edges(N, N, 0)], N, self_loops=True), torch.randn(N, 5)
    assert torch.equal(layer(x, graph)[0], layer.bias.expand(N, 4))
    assert_close(layer.eval()(x, graph)[0], layer.lin(x) + layer.bias, "out")


def test_gcn_has_a_second_derivative(device):
    graph = sk.snapshot_graph([random_edges(N, N, 30)] * 2, N).to(device)
    layer = sk.nn.SnapshotGCNConv(5, 4, normalize=False).to(device)
    x, grads = torch.randn(2, N, 5), []
    for dtype in (torch.float32, torch.float64):
        own = x.to(device, dtype).requires_grad_()
        out = layer.to(dtype)(own, graph)
        (slope,) = torch.autograd.grad(out.square().sum(), own, create_graph=True)
        grads += torch.autograd.grad(slope.square().sum(), layer.lin.weight)
    assert_close(*grads, "grad of lin.weight")
