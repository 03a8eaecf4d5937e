"""`snapshot_attention` against a dense softmax in float64."""

import pytest
import torch

import sild_kernels as sk
from support import DTYPES, assert_close, assert_matches, poisoned_memory, random_edges

N = 12


def snapshots():
    """With repeats, an empty snapshot, hubs both ways and a node that has no edges."""
    return [random_edges(N - 1, N - 1, *sizes) for sizes in [(30, 0), (0, 0), (10, 300)]]


def operands(heads, channels, length=3):
    shapes = {"x": (heads, channels), "score_src": (heads,), "score_dst": (heads,)}
    return {name: torch.randn(length, N, *shape) for name, shape in shapes.items()}


def dense_weights(score_src, score_dst, edge_list):
    """[T, target, source, H]"""
    counts = torch.stack([(v * N + u).bincount(minlength=N * N) for u, v in edge_list])
    counts = counts.view(-1, N, N, 1).double()
    score = torch.nn.functional.leaky_relu(score_dst.unsqueeze(-2) + score_src.unsqueeze(-3), 0.2)
    return (score + counts.log().clamp(min=-1e300)).softmax(2) * (counts > 0)


def expected(edge_list, kept=1):
    def attend(x, score_src, score_dst):
        weights = dense_weights(score_src, score_dst, edge_list) * kept
        return torch.einsum("tvuh,tuhc->tvhc", weights, x.expand(len(edge_list), -1, -1, -1))

    return attend


def check(inputs, device, dtype=torch.float32):
    edge_list = snapshots()
    graph = sk.snapshot_graph(edge_list, N).to(device)
    assert_matches(
        lambda *a: sk.snapshot_attention(*a, graph), expected(edge_list), inputs, device, dtype
    )


@pytest.mark.parametrize(
    ("heads", "channels"), [(1, 1), (1, 16), (4, 4), (3, 5), (7, 3), (20, 1), (2, 33), (9, 132)]
)
def test_any_heads_and_widths(sparse_device, heads, channels):
    check(operands(heads, channels), sparse_device)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [2, 24])
def test_each_dtype(sparse_device, dtype, channels):
    check(operands(3, channels), sparse_device, dtype)


def sparse_snapshots():
    """Self loops and a few more edges, so that most nodes have one edge each way."""
    loops = torch.arange(N).expand(2, -1)
    return [torch.cat([loops, random_edges(N, N, count)], 1) for count in (0, 4, 9)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("heads", "channels"), [(1, 16), (4, 4), (20, 1), (2, 70)])
def test_targets_with_one_edge(sparse_device, dtype, heads, channels):
    edge_list = sparse_snapshots()
    graph = sk.snapshot_graph(edge_list, N).to(sparse_device)
    attend = lambda *a: sk.snapshot_attention(*a, graph)  # noqa: E731
    assert_matches(attend, expected(edge_list), operands(heads, channels), sparse_device, dtype)


def test_one_edge_whose_score_is_not_finite(sparse_device):
    graph = sk.snapshot_graph([torch.arange(3).expand(2, -1)], 3).to(sparse_device)
    x = torch.full((3, 1, 1), 2.0, device=sparse_device, requires_grad=True)
    score = torch.tensor([[1e30], [-torch.inf], [torch.nan]], device=sparse_device)
    out = sk.snapshot_attention(x, score.requires_grad_(), torch.zeros_like(score), graph)
    out.sum().backward()
    results = torch.stack([each.flatten().cpu() for each in (out, x.grad, score.grad)])
    assert results[:, :2].tolist() == [[2, 0], [1, 0], [0, 0]]
    assert results[:, 2].isnan().all()


def test_operands_shared_by_all_snapshots(sparse_device):
    check({name: value[0] for name, value in operands(2, 4).items()}, sparse_device)


def test_the_reference():
    edge_list, inputs = snapshots(), [each.double() for each in operands(2, 3).values()]
    assert_close(
        sk.reference.snapshot_attention(*inputs, edge_list), expected(edge_list)(*inputs), "out"
    )


def test_huge_and_masked_scores(sparse_device):
    edge_list, inputs = snapshots(), operands(2, 4)
    for name in ("score_src", "score_dst"):
        inputs[name] = inputs[name].sign() * 1e4
    inputs["score_src"][2, 3] = -torch.inf
    exact = expected(edge_list)(*(each.double().clamp(min=-1e30) for each in inputs.values()))
    inputs = [each.to(sparse_device).requires_grad_() for each in inputs.values()]
    out = sk.snapshot_attention(*inputs, sk.snapshot_graph(edge_list, N).to(sparse_device))
    assert_close(out, exact, "out")
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.square().sum(), inputs))


def test_a_nan_score_reaches_only_its_targets(sparse_device):
    graph = sk.snapshot_graph([torch.tensor([[0, 1, 1], [2, 2, 0]])], N).to(sparse_device)
    x, src, dst = (each.to(sparse_device) for each in operands(2, 2, 1).values())
    src[0, 0, 1] = torch.nan
    assert sk.snapshot_attention(x, src, dst, graph).isnan().any(3).nonzero().tolist() == [
        [0, 2, 1]
    ]


@pytest.mark.parametrize("channels", [4, N])
def test_dropout_draws_one_mask_for_both_passes(sparse_device, channels):
    edge_list = [torch.rand(N, N).lt(0.8).nonzero().t() for _ in range(3)]
    graph = sk.snapshot_graph(edge_list, N).to(sparse_device)

    def dropped(*inputs, seed=1):
        torch.manual_seed(seed)
        return sk.snapshot_attention(*inputs, graph, dropout=0.25)

    one_hot = torch.eye(N, device=sparse_device)[:, None].expand(N, 4, N)
    zeros = torch.zeros(N, 4, device=sparse_device)
    kept = dropped(one_hot, zeros, zeros).transpose(2, 3).cpu() > 0
    assert kept.sum() / (4 * graph.num_edges) == pytest.approx(0.75, abs=0.04)
    assert (kept[..., 0] != kept[..., 1]).any()
    assert not torch.equal(dropped(one_hot, zeros, zeros, seed=2), dropped(one_hot, zeros, zeros))
    assert_matches(
        dropped, expected(edge_list, kept.double() / 0.75), operands(4, channels), sparse_device
    )
    assert not sk.snapshot_attention(one_hot, zeros, zeros, graph, dropout=1.0).any()


def test_dropout_of_a_targets_only_edge(sparse_device):
    edge_list = [edges.unique(dim=1) for edges in sparse_snapshots()]
    graph = sk.snapshot_graph(edge_list, N).to(sparse_device)

    def dropped(*inputs):
        torch.manual_seed(1)
        return sk.snapshot_attention(*inputs, graph, dropout=0.5)

    one_hot = torch.eye(N, device=sparse_device)[:, None].expand(N, 2, N)
    zeros = torch.zeros(N, 2, device=sparse_device)
    weights = dropped(one_hot, zeros, zeros).transpose(2, 3).cpu()
    assert weights[0].diagonal().unique().tolist() == [0, 2]
    assert_matches(dropped, expected(edge_list, (weights > 0) * 2), operands(2, 3), sparse_device)


def by_edge(edge_list, slope, self_loops=False):
    """Each edge's weight and the output, with one masked softmax over all edges of all rows."""
    rows = torch.cat([edges + t * N for t, edges in enumerate(edge_list)], 1)
    loops, given = torch.arange(len(edge_list) * N), rows[0] != rows[1]

    def attend(x, score_src, score_dst, score_edge):
        (u, v), own = rows, score_edge
        if self_loops:
            of_loops = own.new_zeros(len(loops), own.shape[1])
            for edge in (~given).nonzero().flatten():  # The last one given stays.
                of_loops = of_loops.index_copy(0, u[edge], own[edge, None])
            u, v = torch.cat([rows[:, given], loops.expand(2, -1)], 1)
            own = torch.cat([own[given], of_loops])
        score = score_src.flatten(0, 1)[u] + score_dst.flatten(0, 1)[v] + own
        score, into = torch.nn.functional.leaky_relu(score, slope), loops[:, None] == v
        weights = (score.masked_fill(~into[..., None], -1e300).softmax(1) * into[..., None]).sum(0)
        out = torch.einsum("ve,eh,ehc->vhc", into.double(), weights, x.flatten(0, 1)[u])
        return out.view_as(x), weights

    return attend


def with_edge_scores(edge_list, heads, channels):
    count = sum(edges.shape[1] for edges in edge_list)
    return operands(heads, channels) | {"score_edge": torch.randn(count, heads)}


@pytest.mark.parametrize(
    ("heads", "channels", "slope", "dtype"),
    [
        (1, 16, 0.2, torch.float32),
        (3, 5, 0.0, torch.float32),
        (20, 1, 1.5, torch.float32),
        (2, 132, 0.01, torch.float32),
        *((3, 8, 0.5, dtype) for dtype in DTYPES[1:]),
    ],
)
@pytest.mark.parametrize("make", [snapshots, sparse_snapshots])
def test_edge_scores_and_other_slopes(sparse_device, make, heads, channels, slope, dtype):
    edge_list, self_loops = make(), heads == 3
    graph = sk.snapshot_graph(edge_list, N, self_loops=self_loops).to(sparse_device)
    assert_matches(
        lambda x, s, d, e: sk.snapshot_attention(
            x, s, d, graph, negative_slope=slope, score_edge=e
        ),
        lambda *a: by_edge(edge_list, slope, self_loops)(*a)[0],
        with_edge_scores(edge_list, heads, channels),
        sparse_device,
        dtype,
    )


def test_another_slope_alone(sparse_device):
    edge_list = snapshots()
    graph = sk.snapshot_graph(edge_list, N).to(sparse_device)
    assert_matches(
        lambda *a: sk.snapshot_attention(*a, graph, negative_slope=0.7),
        lambda *a: by_edge(edge_list, 0.7)(*a, 0)[0],
        operands(2, 4),
        sparse_device,
    )


@pytest.mark.parametrize("self_loops", [False, True])
def test_the_weights_returned_and_their_gradients(sparse_device, self_loops):
    edge_list = snapshots()
    graph = sk.snapshot_graph(edge_list, N, self_loops=self_loops).to(sparse_device)

    def ours(x, src, dst, edge):
        return sk.snapshot_attention(x, src, dst, graph, score_edge=edge, return_weights=True)

    def joined(op):
        return lambda *a: torch.cat([each.flatten() for each in op(*a)])

    exact, inputs = by_edge(edge_list, 0.2, self_loops), with_edge_scores(edge_list, 2, 3)
    assert_matches(joined(ours), joined(exact), inputs, sparse_device)


@pytest.mark.parametrize(("heads", "channels"), [(1, 40), (5, 2)])
def test_dropout_is_in_the_weights_and_in_the_edges_gradient(sparse_device, heads, channels):
    edge_list = snapshots()
    graph = sk.snapshot_graph(edge_list, N).to(sparse_device)
    inputs = with_edge_scores(edge_list, heads, channels).values()
    x, src, dst, edge = inputs = [each.to(sparse_device).requires_grad_() for each in inputs]
    out, weights = sk.snapshot_attention(
        x, src, dst, graph, 0.25, score_edge=edge, return_weights=True
    )
    assert (weights == 0).float().mean() == pytest.approx(0.25, abs=0.06)
    (u, v), t = graph.edges()
    summed = torch.zeros_like(x).index_put((t, v), weights[..., None] * x[t, u], accumulate=True)
    assert_close(out, summed, "out")
    grads = [torch.autograd.grad(each, inputs, x, retain_graph=True) for each in (out, summed)]
    for number, pair in enumerate(zip(*grads, strict=True)):
        assert_close(*pair, f"gradient {number}")


def test_an_edge_score_of_minus_infinity_masks_the_edge(sparse_device):
    graph = sk.snapshot_graph([torch.tensor([[0, 1, 0, 1, 2], [0, 0, 1, 1, 2]])], 3)
    x, zeros = torch.tensor([2.0, 4, 8]).view(3, 1, 1), torch.zeros(3, 1)
    edge = torch.tensor([-torch.inf, 0, -torch.inf, -torch.inf, -torch.inf])[:, None]
    x, zeros, graph, edge = (each.to(sparse_device) for each in (x, zeros, graph, edge))
    out, weights = sk.snapshot_attention(
        x, zeros, zeros, graph, score_edge=edge.requires_grad_(), return_weights=True
    )
    (out.sum() + weights.square().sum()).backward()
    assert out.flatten().tolist() == [4, 0, 0]
    assert weights.flatten().tolist() == [0, 1, 0, 0, 0]
    assert not edge.grad.any()


def test_hubs_give_the_same_bits(sparse_device):
    graph = sk.snapshot_graph(snapshots(), N).to(sparse_device)
    inputs = [each.to(sparse_device).requires_grad_() for each in operands(2, 8).values()]
    runs = []
    for _ in range(4):
        out = sk.snapshot_attention(*inputs, graph)
        parts = out, *torch.autograd.grad(out.square().sum(), inputs)
        runs.append(torch.cat([part.flatten() for part in parts]))
    assert all(torch.equal(run, runs[0]) for run in runs)


def test_a_hub_with_a_million_edges_each_way(device):
    every = torch.arange(10**6)
    spokes = torch.stack([every, torch.zeros_like(every)])
    edges = torch.cat([spokes, spokes.flip(0), every.expand(2, -1)], 1)
    graph = sk.snapshot_graph([edges], 10**6).to(device)
    shapes = {"x": (1, 2), "score_src": (1,), "score_dst": (1,)}
    inputs = {name: torch.randn(1, 10**6, *shape) for name, shape in shapes.items()}
    assert_matches(
        lambda *a: sk.snapshot_attention(*a, graph),
        lambda *a: sk.reference.snapshot_attention(*a, [edges]),
        inputs,
        device,
    )


def test_a_million_repeated_edges_into_one_node(device):
    edges = torch.stack([torch.randint(N, (10**6,)), torch.zeros(10**6, dtype=torch.long)])
    graph, inputs = sk.snapshot_graph([edges], N).to(device), operands(2, 4, 1)
    assert_matches(lambda *a: sk.snapshot_attention(*a, graph), expected([edges]), inputs, device)


@pytest.mark.parametrize("shape", [(2, 0, 2, 3), (2, 3, 2, 3), (2, 3, 2, 0)])
def test_no_edges_give_zeros(sparse_device, shape):
    graph = sk.snapshot_graph([torch.empty(2, 0, dtype=torch.long)] * 2, shape[1]).to(sparse_device)
    x, score = (
        torch.randn(s, device=sparse_device, requires_grad=True) for s in (shape, shape[:3])
    )
    with poisoned_memory():
        out = sk.snapshot_attention(x, score, score, graph)
        out.sum().backward()
    assert out.shape == shape
    assert not any(each.any() for each in (out, x.grad, score.grad))


def test_second_derivatives_raise():
    inputs = [each.requires_grad_() for each in operands(1, 2).values()]
    out = sk.snapshot_attention(*inputs, sk.snapshot_graph(snapshots(), N))
    (grad,) = torch.autograd.grad(out.sum(), inputs[0], create_graph=True)
    with pytest.raises(RuntimeError, match="snapshot_attention has no second derivative"):
        grad.sum().backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score_src": torch.ones(3, N, 3)}, r"score_src must have shape \[3, 12, 2\]"),
        ({"score_dst": torch.ones(3, N, 2).double()}, "score_dst has dtype torch.float64"),
        ({"x": torch.ones(2, N, 2, 4)}, r"x must have shape \[3, 12, H, C\]"),
        ({"negative_slope": -1}, "negative_slope.*-1"),
        ({"score_edge": torch.ones(3, 2)}, r"score_edge must have shape \[640, 2\]"),
        ({"dropout": 1.5}, "dropout.*1.5"),
        ({"graph": torch.ones(2, 3)}, "graph must come from snapshot_graph"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sk.snapshot_attention(
            **operands(2, 4) | {"graph": sk.snapshot_graph(snapshots(), N)} | change
        )
