"""The graph over active cells gives what the one over all cells gives."""

import io
import pickle

import pytest
import torch

import sild_kernels as sk
from support import DTYPES, ROOT, assert_close, assert_matches, random_edges

T, N, E, F = 6, 30, 70, 5


def events(symmetric=True):
    """With repeats and loops. Snapshot 2 and the last are empty."""
    edges, snapshot = random_edges(N - 3, N - 3, E // 2), torch.randint(T - 2, (E // 2,))
    edges[1, :3] = edges[0, :3]
    edges[:, 3], snapshot[3] = edges[:, 0], snapshot[0]
    other = edges.flip(0) if symmetric else random_edges(N, N, E // 2)
    return torch.cat([edges, other], 1), (snapshot + (snapshot >= 2)).repeat(2)


def both(device, weight=None, norm=None, self_loops=False, keep=None):
    edges, snapshot = events(symmetric=norm == "gcn")
    given = edges, N, weight, norm, self_loops
    when = {"snapshot": snapshot, "num_snapshots": T}
    return sk.active_graph(*given, **when, keep=keep).to(device), sk.snapshot_graph(*given, **when)


@pytest.mark.parametrize("weights", [None, "fixed", "learned"])
@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("norm", [None, "mean", "gcn", "cheb", "cheb_rw"])
def test_two_sums_equal_the_dense_form(device, norm, self_loops, weights):
    weight = torch.rand(E) + 0.1
    active, dense = both(device, weight if weights == "fixed" else None, norm, self_loops)
    inputs = {"x": torch.randn(N, F), "bias": torch.randn(F)}

    def twice(graph, x, bias, weight=None):
        return sk.snapshot_spmm(sk.snapshot_spmm(x, graph, weight, bias=bias).tanh(), graph, weight)

    assert N < active.num_rows < N + T * N // 2
    assert_matches(
        lambda *each: active.to_dense(twice(active, *each)),
        lambda *each: twice(dense, *each),
        inputs | ({"weight": weight} if weights == "learned" else {}),
        device,
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("self_loops", [False, True])
def test_attention_equals_the_dense_form(device, dtype, self_loops):
    active, dense = both(device, self_loops=self_loops)
    shapes = {"x": (N, 2, 3), "score_src": (N, 2), "score_dst": (N, 2), "score_edge": (E, 2)}
    assert_matches(
        lambda *each: active.to_dense(sk.snapshot_attention(*each[:3], active, score_edge=each[3])),
        lambda *each: sk.snapshot_attention(*each[:3], dense, score_edge=each[3]),
        {name: torch.randn(shape) for name, shape in shapes.items()},
        device,
        dtype,
    )


LAYERS = {
    "gcn": (lambda: sk.nn.SnapshotGCNConv(F, F), "gcn", True, ()),
    "cheb": (lambda: sk.nn.SnapshotChebConv(F, F, K=3), "cheb", False, ()),
    "gat": (lambda: sk.nn.SnapshotGATConv(F, F), None, True, ()),
    "gat, edges": (lambda: sk.nn.SnapshotGATConv(F, F, 2, False, edge_dim=3), None, True, (E, 3)),
}


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_equal_the_dense_form(device, name, batch):
    build, norm, self_loops, edge_shape = LAYERS[name]
    active, dense = both(device, None, norm, self_loops)
    layer, x = build().to(device), torch.randn(*batch, N, F, device=device, requires_grad=True)
    torch.nn.init.normal_(layer.bias)
    more = [torch.randn(edge_shape, device=device)] if edge_shape else []
    rows = layer(layer(x, active, *more).tanh(), active, *more)
    assert rows.shape == (*batch, active.num_rows, F)
    out = active.to_dense(rows.movedim(-2, 0)).movedim((0, 1), (-3, -2))
    dense = dense.to(device)
    expected = layer(layer(x.unsqueeze(-3), dense, *more).tanh(), dense, *more)
    assert_close(out, expected, "out")
    leaves, upstream = [x, *layer.parameters()], torch.randn_like(out)
    grads = (torch.autograd.grad(each, leaves, upstream) for each in (out, expected))
    assert_close(*(torch.cat([grad.flatten() for grad in each]) for each in grads), "gradients")


@pytest.mark.parametrize("batch", [(), (1,), (3,)])
def test_attention_returns_the_weights_of_the_compact_edges(batch):
    active, _ = both("cpu", self_loops=True)
    x, layer = torch.randn(*batch, active.num_rows, F), sk.nn.SnapshotGATConv(F, 4, bias=False)
    out, ((source, target), weights) = layer(x, active, return_attention_weights=True)
    assert weights.shape == (*batch, len(source), 1)
    summed = torch.zeros_like(out).index_add(-2, target, weights * layer.lin(x)[..., source, :])
    assert_close(out, summed, "out")


def test_kept_cells_serve_features_that_change(device):
    keep = torch.stack([torch.randint(T, (40,)), torch.randint(N, (40,))])
    active, dense = both(device, None, "gcn", True, keep)
    rows = active.find(*keep.to(device))
    assert_matches(
        lambda x: sk.snapshot_spmm(active.from_dense(x), active)[rows],
        lambda x: sk.snapshot_spmm(x, dense)[tuple(keep)],
        {"x": torch.randn(T, N, F)},
        device,
    )


def test_found_windows_feed_the_filter():
    active, dense = both("cpu", self_loops=True)
    conv, mask = sk.nn.SnapshotGATConv(F, 8), sk.nn.SpectralFilter(8, window=3)
    x, snapshot, node = torch.randn(N, F), torch.arange(T).repeat(9), torch.randint(N, (9 * T,))
    index = active.find(snapshot + torch.arange(-2, 1)[:, None], node)
    expected = mask(conv(x, dense))[0][snapshot, node]
    assert_close(mask(conv(x, active), index=index)[0], expected, "h_inv")


def test_cells_may_outnumber_32_bits():
    edges, when = torch.tensor([[0, 99_999], [7, 7]]), torch.tensor([3, 2**31 - 2])
    graph = sk.active_graph(edges.int(), 100_000, snapshot=when.int())
    out = sk.snapshot_spmm(torch.arange(1.0, 100_001)[:, None], graph)
    asked = graph.find(torch.tensor([3, 4, 2**31 - 2]), torch.tensor(7))
    assert (graph.num_rows, out[asked, 0].tolist()) == (100_004, [1, 0, 100_000])


@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_with_no_edges(nodes):
    graph = sk.active_graph([torch.empty(2, 0, dtype=torch.long)] * 2, nodes, self_loops=True)
    x = torch.randn(nodes, F)
    assert torch.equal(graph.to_dense(sk.snapshot_spmm(x, graph)), x.expand(2, -1, -1))


def test_it_pickles_loads_compiles_and_exports():
    graph, x, file = both("cpu", torch.rand(E), "mean")[0], torch.randn(N, F), io.BytesIO()
    expected = sk.snapshot_spmm(x, graph)
    torch.save(graph, file)
    for copy in (pickle.loads(pickle.dumps(graph)), torch.load(io.BytesIO(file.getvalue()))):
        assert torch.equal(sk.snapshot_spmm(x, copy), expected)
        assert torch.equal(copy.snapshot, graph.snapshot)
    compiled = torch.compile(sk.snapshot_spmm, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x, graph), expected)
    layer = sk.nn.SnapshotGCNConv(F, 2, normalize=False)
    assert_close(torch.export.export(layer, (x, graph)).module()(x, graph), layer(x, graph), "out")
    with pytest.raises(AttributeError):
        graph.num_nodes = 1


def test_bad_arguments_are_named():
    edges, when = torch.tensor([[0], [2]]), torch.tensor([4])
    graph = sk.active_graph(edges, 3, snapshot=when)
    own = sk.ActiveGraph(sk.snapshot_graph([edges], 3), when.repeat(3), torch.arange(3), 5, 3)
    calls = {
        "node 0 has degree zero in snapshot 4": lambda: sk.active_graph(
            edges, 3, norm="gcn", snapshot=when
        ),
        r"keep\[0\] holds the snapshot 5": lambda: sk.active_graph(
            edges, 3, snapshot=when, keep=torch.tensor([[5], [0]])
        ),
        "x must have the graph's 5 rows or its 3": lambda: sk.snapshot_spmm(
            torch.ones(4, 1), graph
        ),
        "node holds the node id 4": lambda: graph.find(when, when),
        "snapshot holds the number 5": lambda: graph.find(when + 1, when - 4),
        "node 1 has no row in snapshot 3": lambda: own.find(when - 1, when - 3),
        r"rows must have shape \[5\]": lambda: graph.to_dense(torch.ones(3)),
        r"edge_index\[1\] holds the node id 2": lambda: sk.weighted_graph(edges, 3, 2),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("sources", "targets"), [(40, 7), (3, 50)])
def test_a_weighted_graph_is_a_matrix_product(device, sources, targets, weighted):
    edges = random_edges(sources, targets, 90, hub=1500)
    weight = torch.randn(edges.shape[1]) if weighted else torch.ones(edges.shape[1])
    matrix = torch.sparse_coo_tensor(
        edges.flip(0), weight.double(), (targets, sources), check_invariants=True
    )
    graph = sk.weighted_graph(edges, sources, targets, weight if weighted else None)
    graph = pickle.loads(pickle.dumps(graph)).to(device)
    inputs = {"x": torch.randn(sources, F)}
    assert_matches(lambda x: sk.stamp_aggregate(x, graph), matrix.to_dense().mm, inputs, device)


def test_a_stored_graph_still_opens():
    graph = torch.load(ROOT / "tests/stored/active-2.pt", weights_only=True)
    out = graph.to_dense(sk.snapshot_spmm(torch.tensor([[5.0], [7.0], [9.0]]), graph))
    assert out[..., 0].tolist() == [[0, 10, 0], [0, 0, 0], [0, 0, 21]]
