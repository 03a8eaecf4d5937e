"""STAMP against tables worked out on paper, and against a loop over the definition."""

import random
import warnings
from collections import Counter

import pytest
import torch

import sild_kernels as sk
from sild_kernels import _backend
from support import DTYPES, assert_close, assert_matches, poisoned_memory, random_edges

YEARS = torch.tensor([2019, 2018, 2018, 2017, 2016, 2016])
INTO_ONE = torch.tensor([[0, 2, 3, 4, 5], [1, 1, 1, 1, 1]])
EIGHTHS = {"stamp": [2, 2, 2, 1, 1], "mag": [1, 2, 1, 2, 2]}
VARIANTS = list(EIGHTHS)


def by_definition(targets, times, variant, own=None, ends=None):
    """The weights of edges with these targets and times, in Python's exact arithmetic."""
    edges = list(zip(targets.tolist(), times.tolist(), strict=True))
    if variant == "stamp":
        sizes = Counter(edges)
        buckets = Counter(v for v, _ in sizes)
        return torch.tensor([1 / (sizes[e] * buckets[e[0]]) for e in edges], dtype=torch.float64)
    own = own.tolist()
    low, high = ends or (min(own), max(own))
    raw = [1 if 0 < abs(t - own[v]) <= min(high - own[v], own[v] - low) else 2 for v, t in edges]
    totals = Counter()
    for (v, _), weight in zip(edges, raw, strict=True):
        totals[v] += weight
    shares = [weight / totals[v] for (v, _), weight in zip(edges, raw, strict=True)]
    return torch.tensor(shares, dtype=torch.float64)


def as_matrix(edges, weights, targets, sources):
    matrix = torch.zeros(targets, sources, dtype=torch.float64)
    return matrix.index_put_((edges[1].long(), edges[0].long()), weights, accumulate=True)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", [torch.int64, torch.int16, torch.float32, torch.float64])
def test_the_worked_example(sparse_device, variant, dtype):
    edges, years = INTO_ONE.to(sparse_device), YEARS.to(sparse_device, dtype)
    for time in (years, years[:, None]):
        assert (8 * sk.stamp_weights(edges, time, variant)).tolist() == EIGHTHS[variant]
    assert (8 * sk.reference.stamp_weights(edges, years, variant)).tolist() == EIGHTHS[variant]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("prepared", [False, True])
def test_values_and_gradients(sparse_device, variant, dtype, prepared):
    edges, time = random_edges(40, 40, 200, hub=300), torch.randint(1990, 1997, (40,))
    matrix = as_matrix(edges, by_definition(edges[1], time[edges[0]], variant, time), 40, 40)
    graph = edges.to(sparse_device), time.to(sparse_device), variant
    graph = (sk.stamp_graph(*graph),) if prepared else graph
    x = {"x": torch.randn(40, 24)}
    assert_matches(lambda x: sk.stamp_aggregate(x, *graph), matrix.matmul, x, sparse_device, dtype)
    exact = x["x"].double()
    assert_close(
        sk.reference.stamp_aggregate(exact, edges, time, variant), matrix @ exact, "reference"
    )


@pytest.mark.filterwarnings("ignore:nearly all")
@pytest.mark.parametrize("seed", range(16))
def test_random_two_set_graphs(sparse_device, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    sources, targets = rng.randint(1, 50), rng.randint(1, 50)
    edges = random_edges(sources, targets, rng.randint(1, 400), hub=rng.choice([0, 128, 129, 257]))
    edges = edges.to(rng.choice([torch.int32, torch.int64]))
    variant, span, per_edge = rng.choice(VARIANTS), rng.choice([2, 9, 10**6]), rng.random() < 0.5
    time = torch.randint(-span, span, (edges.shape[1] if per_edge else sources,))
    own = torch.randint(-span, span, (targets,))
    weights = by_definition(
        edges[1], time if per_edge else time[edges[0]], variant, own, (-span, span)
    )
    options = {
        "edge_time" if per_edge else "node_time": time.to(sparse_device),
        "target_time": own.to(sparse_device),
        "time_range": (-span, span),
        "variant": variant,
    }
    on_device = edges.to(sparse_device)
    assert_close(sk.stamp_weights(on_device, **options), weights, "weights")
    x = {"x": torch.randn(sources, rng.choice([1, 2, 3, 17, 64, 65, 130, 301]))}
    expected = as_matrix(edges, weights, targets, sources).matmul
    dtype = rng.choice(DTYPES)
    assert_matches(
        lambda x: sk.stamp_aggregate(x, on_device, **options), expected, x, sparse_device, dtype
    )


def test_many_rows_are_sorted_in_buckets(device):
    edges, time = random_edges(30_000, 30_000, 200_000, hub=5000), torch.randint(9, (30_000,))
    graph = sk.stamp_graph(edges.to(device), time.to(device))
    expected = lambda x: sk.reference.stamp_aggregate(x, edges, time)  # noqa: E731
    assert_matches(
        lambda x: sk.stamp_aggregate(x, graph), expected, {"x": torch.randn(30_000, 5)}, device
    )


@pytest.mark.parametrize("distinct", [1, 600, 5000, 20_000])
def test_any_number_of_distinct_times(sparse_device, distinct):
    edges = random_edges(40_000, 300, 20_000, hub=9000)
    time = torch.randint(distinct, (40_000,)) * 2**33 - 2**40
    weights = sk.stamp_weights(edges.to(sparse_device), time.to(sparse_device), dtype=torch.float64)
    assert_close(weights, by_definition(edges[1], time[edges[0]], "stamp"), "weights")


def test_times_are_compared_exactly(sparse_device):
    edges = torch.tensor([[0, 1, 2], [3, 3, 3]], device=sparse_device)
    for times in (
        [2**60, 2**60 + 1, 2**60 + 1, 2**60],
        [1e9, 1e9 + 1e-6, 1e9 + 1e-6, 0],
        [1, 0.0, -0.0, 0],
    ):
        dtype = torch.int64 if times[0] == 2**60 else torch.float64
        time = torch.tensor(times, dtype=dtype, device=sparse_device)
        assert sk.stamp_weights(edges, time).tolist() == [0.5, 0.25, 0.25]
    huge = (YEARS + 2**60).to(sparse_device)
    assert (8 * sk.stamp_weights(INTO_ONE.to(sparse_device), huge, "mag")).tolist() == EIGHTHS[
        "mag"
    ]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("width", [10, 2.5])
def test_binning_floors(sparse_device, variant, width):
    edges, time = random_edges(20, 20, 150), torch.randint(-30, 30, (20,))
    bins = (time / width).floor()
    weights = sk.stamp_weights(
        edges.to(sparse_device), time.to(sparse_device), variant, bin_width=width
    )
    assert_close(weights, by_definition(edges[1], bins[edges[0]], variant, bins), "weights")


def test_a_batch_with_the_graphs_range_has_the_graphs_weights():
    edges, time = random_edges(60, 60, 400), torch.randint(10, (60,)) / 10
    batch = edges[1] < 7
    options = {"target_time": time[:7], "time_range": (0.0, 0.9)}
    expected = sk.stamp_weights(edges, time, "mag")[batch]
    assert torch.equal(sk.stamp_weights(edges[:, batch], time, "mag", **options), expected)


def test_sources_without_times_get_a_mean(sparse_device):
    x = torch.tensor([1.0, 2.0, 6.0], device=sparse_device)
    edges = torch.tensor([[0, 1, 2], [1, 1, 1]], device=sparse_device)
    assert sk.stamp_aggregate(x, edges, None, num_targets=2).tolist() == pytest.approx([0, 3])


def test_a_graph_from_edge_times_allows_later_isolated_nodes():
    graph = sk.stamp_graph(torch.tensor([[0], [1]]), edge_time=torch.tensor([5]))
    assert sk.stamp_aggregate(torch.tensor([3.0, 4.0, 5.0]), graph).tolist() == [0, 3, 0]


def test_distinct_times_warn_once(sparse_device):
    edges, time = random_edges(2000, 2000, 100).to(sparse_device), torch.arange(2000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        sk.stamp_graph(edges, time.to(sparse_device), bin_width=100)
        assert not caught
        for _ in range(2):
            sk.stamp_graph(edges, time.to(sparse_device))
    assert ["bin_width" in str(each.message) for each in caught] == [True]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("per_edge", [False, True])
@pytest.mark.parametrize("validate", [False, True])
def test_edges_that_are_sorted_already(sparse_device, variant, per_edge, validate):
    edges = random_edges(30, 30, 100, hub=200)
    edges, own = edges[:, edges[1].argsort(stable=True)], torch.randint(6, (30,))
    time = torch.randint(6, (edges.shape[1],)) if per_edge else own[edges[0]]
    times = {"target_time": own, **({"edge_time": time} if per_edge else {"node_time": own})}
    options = {name: value.to(sparse_device) for name, value in times.items()}
    weights = sk.stamp_weights(
        edges.to(sparse_device), variant=variant, time_range=(0, 5), validate=validate, **options
    )
    assert_close(weights, by_definition(edges[1], time, variant, own, (0, 5)), "weights")


def test_times_further_apart_than_int64_holds(sparse_device):
    time = torch.tensor([-(2**63), 2**63 - 1, 0, 5, -(2**62)])
    edges = torch.cartesian_prod(torch.arange(5), torch.arange(5)).t()
    weights = sk.stamp_weights(edges.to(sparse_device), time.to(sparse_device), "mag")
    assert_close(weights, by_definition(edges[1], time[edges[0]], "mag", time), "weights")


BAD_VALUES = [
    ({"edge_index": torch.tensor([[-100, 0], [1, 1]])}, "edge_index holds the node id -100"),
    ({"edge_index": torch.tensor([[0, 0], [1, 6]])}, "edge_index holds the node id 6"),
    ({"edge_index": torch.tensor([[2**32], [1]])}, "node id 4294967296"),
    ({"edge_index": torch.tensor([[0], [2**32 + 1]])}, "node id 4294967297"),
    ({"node_time": torch.tensor([1, 2, torch.nan, 4, 5, 6])}, "node_time.*nan at index 2"),
    ({"node_time": None, "edge_time": torch.full((5,), torch.inf)}, "edge_time.*inf at index 0"),
    ({"target_time": torch.tensor([0, -torch.inf])}, "target_time.*-inf at index 1"),
    ({"num_targets": 1}, r"edge_index\[1\] holds the node id 1"),
    ({"variant": "mag", "time_range": (2017, 2019)}, "node_time holds 2016, outside"),
    ({"variant": "mag", "time_range": (0.5, 2018.5), "bin_width": 10}, "holds 2019, outside"),
    ({"variant": "mag", "time_range": (2016, 2019), "target_time": YEARS + 0.5}, "holds 2019.5"),
]


@pytest.mark.parametrize(("change", "message"), BAD_VALUES)
def test_bad_values_are_named_or_give_nan(sparse_device, change, message):
    x = torch.ones(6, 2, device=sparse_device, requires_grad=True)
    arguments = {"edge_index": INTO_ONE, "node_time": YEARS} | change
    arguments = {k: v.to(x.device) if torch.is_tensor(v) else v for k, v in arguments.items()}
    with pytest.raises(ValueError, match=message):
        sk.stamp_aggregate(x, **arguments)
    if not _backend.runs_cuda(x):
        with pytest.raises(ValueError, match=message):
            sk.stamp_aggregate(x, validate=False, **arguments)
        return
    out = sk.stamp_aggregate(x, validate=False, **arguments)
    out.sum().backward()
    for result in (out, x.grad):
        assert result.isnan().any()
        assert not result.nan_to_num().any()


def test_edges_with_no_nodes_are_refused(sparse_device):
    x, edges = torch.ones(0, 2, device=sparse_device), INTO_ONE.to(sparse_device)
    with pytest.raises(ValueError, match=r"outside \[0, 0\)"):
        sk.stamp_aggregate(x, edges, x[:, 0], validate=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_twenty_thousand_ones_average_to_one(sparse_device, dtype):
    edges = torch.stack([torch.arange(20_000) % 9, torch.zeros(20_000, dtype=torch.long)])
    x = torch.ones(9, 2, dtype=dtype, device=sparse_device)
    out = sk.stamp_aggregate(x, edges.to(sparse_device), torch.arange(9, device=sparse_device) // 4)
    assert out[0].tolist() == pytest.approx([1, 1], abs=2e-6)


def test_a_hub_with_a_million_edges(device):
    edges = torch.stack([torch.arange(10**6), torch.zeros(10**6, dtype=torch.long)])
    time, x = torch.randint(3, (10**6,)), {"x": torch.rand(10**6, 2) + 100}
    graph = sk.stamp_graph(edges.to(device), time.to(device))
    expected = lambda x: sk.reference.stamp_aggregate(x, edges, time)  # noqa: E731
    assert_matches(lambda x: sk.stamp_aggregate(x, graph), expected, x, device)


def test_a_hub_gives_the_same_bits_twenty_times(sparse_device):
    edges = random_edges(50, 50, 100, hub=3000).to(sparse_device)
    time = torch.randint(4, (50,), device=sparse_device)
    x, upstream = torch.randn(2, 50, 8, device=sparse_device)
    runs = []
    for _ in range(20):
        out = sk.stamp_aggregate(x.requires_grad_(), edges, time)
        runs.append(torch.cat([out, *torch.autograd.grad(out, x, upstream)]))
    assert all(torch.equal(run, runs[0]) for run in runs)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (4,), (4, 2, 3)])
def test_no_edges_give_zeros(sparse_device, variant, shape):
    x = torch.randn(shape, device=sparse_device, requires_grad=True)
    edges = torch.empty(2, 0, dtype=torch.long, device=sparse_device)
    with poisoned_memory():
        out = sk.stamp_aggregate(x, edges, torch.arange(shape[0], device=sparse_device), variant)
        out.sum().backward()
    assert torch.equal(out, torch.zeros_like(x))
    assert torch.equal(x.grad, torch.zeros_like(x))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, :8],
        lambda x: x[:, 1:9],
        lambda x: x[:, ::2],
        lambda x: x[:, :12].t(),
        lambda x: x[:1].expand(12, -1),
        lambda x: x.flatten()[1:97].view(12, 8),
        lambda x: torch.complex(x, x).conj().imag[:, :1],
    ],
)
def test_any_strides_and_alignment(sparse_device, view):
    x = view(torch.randn(12, 16, device=sparse_device))
    edges = random_edges(12, 12, 50).t().contiguous().t().to(sparse_device)
    time = torch.randint(3, (24,), device=sparse_device)[::2]
    expected = sk.reference.stamp_aggregate(x.double(), edges, time)
    assert_close(sk.stamp_aggregate(x, edges, time), expected, "out")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [31, 33, 65, 66, 132, 1031])
def test_rows_that_are_not_aligned(sparse_device, dtype, width):
    edges, time = random_edges(9, 9, 30, hub=130), torch.randint(3, (9,))
    graph = sk.stamp_graph(edges.to(sparse_device), time.to(sparse_device))
    matrix = as_matrix(edges, by_definition(edges[1], time[edges[0]], "stamp"), 9, 9)
    x = {"x": torch.randn(9, width)}
    assert_matches(lambda x: sk.stamp_aggregate(x, graph), matrix.matmul, x, sparse_device, dtype)


def test_hubs_of_every_length(sparse_device):
    lengths = torch.tensor([129, 0, 128, 1100, 256, 257, 2100, 9000, 1])
    target = torch.repeat_interleave(lengths)
    edges = torch.stack([torch.randint_like(target, 9), target])[:, torch.randperm(len(target))]
    time = torch.randint(3, (9,))
    matrix = as_matrix(edges, by_definition(edges[1], time[edges[0]], "stamp"), 9, 9)
    loose, x = (edges.to(sparse_device), time.to(sparse_device)), {"x": torch.randn(9, 5)}
    for graph in (loose, [sk.stamp_graph(*loose)]):
        assert_matches(lambda x: sk.stamp_aggregate(x, *graph), matrix.matmul, x, sparse_device)  # noqa: B023


def test_past_two_to_the_31_elements(sparse_device):
    rows = 2**21 + 1  # Only the last row's page is ever touched.
    x = torch.empty(rows, 1024, dtype=torch.float16, device=sparse_device)
    x[-1] = torch.arange(1024)
    edges = torch.tensor([[rows - 1], [0]], device=sparse_device)
    assert torch.equal(sk.stamp_aggregate(x, edges, None, num_targets=1)[0], x[-1])
    pair = edges[[0, 0]]
    assert sk.edge_dot(x[:, :4], x[:, :4], pair).item() == 14


def test_second_derivatives(sparse_device):
    edges = random_edges(5, 5, 12).to(sparse_device)
    graph = sk.stamp_graph(edges, torch.randint(2, (5,), device=sparse_device))
    x = torch.randn(5, 2, dtype=torch.float64, device=sparse_device, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda x: sk.stamp_aggregate(x, graph), x, fast_mode=True)


@pytest.mark.parametrize("width", [2, 17])
def test_second_derivatives_from_an_edge_list(sparse_device, width):
    edges, years = random_edges(6, 6, 15).to(sparse_device), YEARS.to(sparse_device)
    x = torch.randn(6, width).to(sparse_device, torch.float64).requires_grad_()
    assert torch.autograd.gradgradcheck(
        lambda x: sk.stamp_aggregate(x, edges, years), x, fast_mode=True
    )


def test_a_changed_edge_index_changes_the_answer():
    x, edges, time = torch.tensor([1.0, 2.0]), torch.tensor([[0], [1]]), torch.zeros(2)
    assert sk.stamp_aggregate(x, edges, time).tolist() == [0, 1]
    edges[0, 0] = 1
    assert sk.stamp_aggregate(x, edges, time).tolist() == [0, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": INTO_ONE.float()}, "edge_index must have one of the dtypes.*float32"),
        ({"edge_index": INTO_ONE.t()}, r"edge_index must have shape \[2, E\], got \[5, 2\]"),
        ({"x": torch.ones(6, 2, device="meta")}, "x is on meta but edge_index is on cpu"),
        ({"x": torch.ones(6, 2, dtype=torch.long)}, "x must have one of.*int64"),
        ({"node_time": YEARS[:5]}, r"node_time must have shape \[6\], got \[5\]"),
        ({"node_time": None}, "node_time or edge_time is needed"),
        ({"edge_time": YEARS[:5]}, "not both"),
        ({"variant": "mean"}, "variant.*'mean'"),
        ({"bin_width": 0}, "bin_width.*0"),
        ({"variant": "mag", "target_time": YEARS[:2]}, "needs time_range"),
        ({"variant": "mag", "num_targets": 2}, "needs target_time"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"x": torch.ones(6, 2), "edge_index": INTO_ONE, "node_time": YEARS}
    with pytest.raises((TypeError, ValueError), match=message):
        sk.stamp_aggregate(**arguments | change)


def test_a_prepared_graph_takes_nothing_beside_it():
    graph, x = sk.stamp_graph(INTO_ONE, YEARS), torch.ones(6)
    for name, value in {"variant": "stamp", "node_time": YEARS, "bin_width": 2}.items():
        with pytest.raises(ValueError, match=f"{name} cannot go beside"):
            sk.stamp_aggregate(x, graph, **{name: value})
    with pytest.raises(ValueError, match="x has 7 rows but the graph has 6"):
        sk.stamp_aggregate(torch.ones(7), graph)
    with pytest.raises(ValueError, match="x is on cpu but the graph is on meta"):
        sk.stamp_aggregate(x, graph.to("meta"))


def test_against_torch_scatter():
    scatter_mean = pytest.importorskip("torch_scatter").scatter_mean
    (source, target), time = random_edges(40, 40, 400), torch.randint(5, (40,))
    x = torch.randn(40, 3, dtype=torch.float64)
    buckets, bucket = (target * 5 + time[source]).unique(return_inverse=True)
    means = scatter_mean(scatter_mean(x[source], bucket, 0), buckets // 5, 0, dim_size=40)
    assert_close(sk.stamp_aggregate(x, torch.stack([source, target]), time), means, "out")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_output_larger_than_the_caches(device, dtype):
    edges, x = random_edges(9, 600_000, 5000, hub=200), torch.randn(9, 32).to(dtype)
    weights = 1 / edges[1].bincount()[edges[1]].double()
    out = sk.stamp_aggregate(x.to(device), edges.to(device), None, num_targets=600_000)
    assert_close(out, sk.reference.weighted_sum(x.double(), edges, weights, 600_000), "out")
