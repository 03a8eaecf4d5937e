"""`snapshot_spmm` against dense matrices and PyG's `gcn_norm`."""

import pytest
import torch

import sild_kernels as sk
from support import DTYPES, assert_close, assert_matches, poisoned_memory, random_edges

N = 20
NORMS = [None, "mean", "gcn"]


def snapshots():
    """With repeats, loops, a hub and an empty snapshot; symmetric, so that "gcn" applies."""
    halves = [random_edges(N, N, 40), random_edges(N, N, 0), random_edges(N, N, 20, hub=150)]
    return [torch.cat([edges, edges.flip(0)], 1) for edges in halves]


def expected(x, edge_list, weight, norm, self_loops):
    outputs = []
    for t, own in enumerate(weight.split([edges.shape[1] for edges in edge_list])):
        edges = edge_list[t]
        if self_loops:
            given = {u: w for (u, v), w in zip(edges.t().tolist(), own, strict=True) if u == v}
            loops = torch.stack([given.get(u, own.new_ones(())) for u in range(N)])
            keep = edges[0] != edges[1]
            edges = torch.cat([edges[:, keep], torch.arange(N).repeat(2, 1)], 1)
            own = torch.cat([own[keep], loops])
        matrix = own.new_zeros(N, N).index_put((edges[1], edges[0]), own, accumulate=True)
        degree = matrix.sum(1, keepdim=True)
        degree = degree + (degree == 0)
        scale = {None: 1, "mean": degree, "gcn": (degree * degree.t()).sqrt()}[norm]
        outputs.append(matrix / scale @ (x if x.dim() == 2 else x[t]))
    return torch.stack(outputs)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("shape", [(3, N, 16), (N, 5)])
def test_fixed_and_learned_weights(sparse_device, norm, self_loops, shape):
    edge_list, x = snapshots(), torch.randn(shape)
    weights = [torch.rand(edges.shape[1]) + 0.1 for edges in edge_list]
    weight, moved = torch.cat(weights), [edges.to(sparse_device) for edges in edge_list]
    fixed = sk.snapshot_graph(moved, N, [w.to(sparse_device) for w in weights], norm, self_loops)
    assert_matches(
        lambda x: sk.snapshot_spmm(x, fixed),
        lambda x: expected(x, edge_list, weight.double(), norm, self_loops),
        {"x": x},
        sparse_device,
    )
    plain = sk.snapshot_graph(moved, N, norm=norm, self_loops=self_loops)
    assert_matches(
        lambda x, w: sk.snapshot_spmm(x, plain, w),
        lambda x, w: expected(x, edge_list, w, norm, self_loops),
        {"x": x, "edge_weight": weight},
        sparse_device,
    )


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_unweighted_in_each_dtype(sparse_device, norm, dtype):
    edge_list, x = snapshots(), torch.randn(3, N, 7)
    graph = sk.snapshot_graph([edges.int() for edges in edge_list], N, norm=norm).to(sparse_device)
    ones = torch.ones(graph.num_edges, dtype=torch.float64)
    exact = lambda x: expected(x, edge_list, ones, norm, False)  # noqa: E731
    assert_matches(lambda x: sk.snapshot_spmm(x, graph), exact, {"x": x}, sparse_device, dtype)
    assert_close(
        sk.reference.snapshot_spmm(x.double(), edge_list, norm=norm), exact(x.double()), "reference"
    )


@pytest.mark.parametrize("self_loops", [False, True])
def test_gcn_agrees_with_pyg(self_loops):
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    edges = snapshots()[2]
    weight, x = torch.rand(edges.shape[1], dtype=torch.float64), torch.randn(N, 3).double()
    theirs = sk.reference.weighted_sum(x, *gcn_norm(edges, weight, N, add_self_loops=self_loops), N)
    graph = sk.snapshot_graph([edges], N, [weight], "gcn", self_loops)
    assert_close(sk.snapshot_spmm(x, graph)[0], theirs, "out")


def test_the_flat_form_keeps_the_callers_order(sparse_device):
    edges = torch.tensor([[0, 1, 0], [1, 0, 1]], device=sparse_device)
    ids = torch.tensor([2, 0, 0], device=sparse_device)
    graph = sk.snapshot_graph(edges, 2, snapshot=ids, num_snapshots=4)
    x, weight = torch.tensor([[1.0], [10.0]]), torch.tensor([2.0, 3.0, 5.0])
    with poisoned_memory():
        out = sk.snapshot_spmm(x.to(sparse_device), graph, weight.to(sparse_device))
    assert out[..., 0].tolist() == [[30, 5], [0, 0], [0, 2], [0, 0]]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("nodes", [0, 3])
def test_no_edges_give_zeros(sparse_device, norm, nodes):
    graph = sk.snapshot_graph(
        [torch.empty(2, 0, dtype=torch.long, device=sparse_device)] * 2, nodes, norm=norm
    )
    x = torch.randn(2, nodes, 4, device=sparse_device, requires_grad=True)
    weight = torch.empty(0, device=sparse_device, requires_grad=True)
    with poisoned_memory():
        out = sk.snapshot_spmm(x, graph, weight) + sk.snapshot_spmm(x, graph)
        out.sum().backward()
    assert torch.equal(out, torch.zeros_like(x))
    assert torch.equal(x.grad, torch.zeros_like(x))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [3, 40])
def test_a_bias_reaches_every_row_once(sparse_device, dtype, width):
    edge_list = [random_edges(8, 8, 9, hub=300), random_edges(9, 9, 0)]
    graph = sk.snapshot_graph(edge_list, 9, norm="mean").to(sparse_device)
    counts = torch.stack([(v * 9 + u).bincount(minlength=81) for u, v in edge_list]).view(2, 9, 9)
    matrix = counts.double() / counts.sum(2, keepdim=True).clamp(min=1)
    assert_matches(
        lambda x, bias: sk.snapshot_spmm(x, graph, bias=bias[1:]),
        lambda x, bias: matrix @ x + bias[1:],
        {"x": torch.randn(2, 9, width), "bias": torch.randn(width + 1)},
        sparse_device,
        dtype,
    )


def test_nodes_first_layout_is_read_in_place(sparse_device):
    edge_list, x = snapshots(), torch.randn(N, 3, 8, device=sparse_device).transpose(0, 1)
    out = sk.snapshot_spmm(x, sk.snapshot_graph(edge_list, N).to(sparse_device))
    assert_close(out, sk.reference.snapshot_spmm(x.cpu().double(), edge_list), "out")


@pytest.mark.parametrize("norm", NORMS)
def test_second_derivatives(sparse_device, norm):
    edge_list = [random_edges(4, 4, 6).to(sparse_device) for _ in range(2)]
    graph = sk.snapshot_graph(edge_list, 4, norm=norm, self_loops=True)
    inputs = torch.randn(2, 4, 2), torch.rand(12) + 0.5
    inputs = [each.to(sparse_device, torch.float64).requires_grad_() for each in inputs]
    op = lambda x, weight: sk.snapshot_spmm(x, graph, weight)  # noqa: E731
    assert torch.autograd.gradcheck(op, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(op, inputs, fast_mode=True)


def test_learned_weights_that_a_norm_cannot_take():
    graph, x = sk.snapshot_graph([torch.tensor([[0, 1], [1, 0]])], 2, norm="gcn"), torch.ones(2, 1)
    for weight, message in (
        ([1, -2.0], "edge_weight >= 0, got -2"),
        ([1, 0.0], "node 0 has degree zero"),
    ):
        with pytest.raises(ValueError, match=message):
            sk.snapshot_spmm(x, graph, torch.tensor(weight))
        assert sk.snapshot_spmm(x, graph, torch.tensor(weight), validate=False).isnan().any()


ONE = torch.tensor([[0], [1]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_indices": [ONE, ONE - 100]}, "node id -100"),
        ({"edge_indices": [ONE + 1]}, "node id 2"),
        ({"edge_indices": []}, "at least one snapshot"),
        ({"edge_indices": [ONE, ONE.float()]}, r"edge_indices\[1\].*float32"),
        ({"edge_indices": ONE}, "needs snapshot="),
        ({"edge_indices": ONE, "snapshot": torch.tensor([-1])}, "snapshot holds the number -1"),
        ({"edge_indices": ONE, "snapshot": torch.tensor([1_700_000_000])}, "bin fine timestamps"),
        ({"norm": "sym"}, "norm must be.*'sym'"),
        ({"norm": "gcn"}, "node 0 has degree zero in snapshot 0"),
        ({"norm": "mean", "edge_weights": [torch.tensor([-3.0])]}, "edge_weights >= 0, got -3"),
        ({"edge_weights": [torch.ones(2)]}, r"edge_weights\[0\] must have shape \[1\]"),
        ({"edge_weights": [torch.tensor([torch.nan])]}, "edge_weights must be finite"),
        ({"edge_weights": [torch.ones(1, requires_grad=True)]}, "pass learned weights"),
    ],
)
def test_bad_graphs_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sk.snapshot_graph(**{"edge_indices": [ONE], "num_nodes": 2} | change)


def test_bad_operands_are_named():
    graph = sk.snapshot_graph([ONE], 2)
    with pytest.raises(ValueError, match=r"x must have shape \[3, 2, F\], got \[2, 2, 3\]"):
        sk.snapshot_spmm(torch.ones(2, 2, 3), sk.snapshot_graph([ONE] * 3, 2))
    with pytest.raises(ValueError, match="x is on meta but the graph is on cpu"):
        sk.snapshot_spmm(torch.ones(2, 3, device="meta"), graph)
    with pytest.raises(ValueError, match=r"edge_weight must have shape \[1\], got \[2\]"):
        sk.snapshot_spmm(torch.ones(2, 3), graph, torch.ones(2))
