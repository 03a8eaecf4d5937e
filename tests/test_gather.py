"""Each form of the CPU's weighted sum, by width, dtype and length of rows, against float64."""

import pytest
import torch

import sild_kernels as sk
from support import DTYPES, TOLERANCES, assert_close, assert_matches, random_edges

# Every part of a vector, every count of whole ones with and without a tail, and several strips.
WIDTHS = [*range(1, 36), *range(40, 420, 8), *range(47, 420, 16), 777, 1024]


def prepared_and_by_index(edges, nodes):
    weight = torch.rand(edges.shape[1], dtype=torch.float64)
    graph = sk.snapshot_graph([edges], nodes, [weight])
    return (
        lambda x: sk.snapshot_spmm(x, graph.to(x.device))[0],
        lambda x: torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * weight[:, None]),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_width(device, dtype):
    ops = prepared_and_by_index(random_edges(20, 20, 60, hub=130), 20)
    for width in WIDTHS:
        assert_matches(*ops, {"x": torch.randn(20, width)}, device, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("nodes", "mean"), [(300, 0.2), (1000, 1), (1000, 5), (70_000, 2)])
def test_short_rows_beside_long_ones(device, dtype, nodes, mean):
    edges = random_edges(nodes, nodes, int(nodes * mean), hub=200)
    edges[1, :100] = nodes - 1
    ops = prepared_and_by_index(edges, nodes)
    for width in (1, 3, 8, 13, 32):
        assert_matches(*ops, {"x": torch.randn(nodes, width)}, device, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("ids", [torch.int32, torch.int64])
def test_loose_pairs_of_every_narrow_width(device, dtype, ids):
    pairs = random_edges(50, 70, 9000, hub=300)
    moved = pairs.to(device, ids)
    for width in (*range(1, 19), 33):
        assert_matches(
            lambda a, b: sk.edge_dot(a, b, moved),
            lambda a, b: (a[pairs[0]] * b[pairs[1]]).sum(1),
            {"a": torch.randn(50, width), "b": torch.randn(70, width)},
            device,
            dtype,
        )


@pytest.mark.parametrize("width", [3, 20])
def test_a_million_loose_edges_out_of_one_node(device, width):
    """One float32 running sum of these equal terms would be off by a hundredth."""
    edges = torch.stack([torch.zeros(10**6).long(), torch.arange(10**6)]).to(device)
    x = torch.ones(1, width, device=device, requires_grad=True)
    out = sk.stamp_aggregate(x, edges, num_targets=10**6)
    out.backward(torch.full_like(out, 0.1))
    assert_close(x.grad, torch.full((1, width), 1e5), "grad of x", TOLERANCES[torch.float32])


@pytest.mark.parametrize("width", [2, 20])
def test_the_bits_do_not_depend_on_the_cpu_threads(width):
    edges, time = random_edges(3000, 3000, 40_000, hub=1000), torch.randint(9, (3000,))
    x, threads, runs = torch.randn(3000, width, requires_grad=True), torch.get_num_threads(), []
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            out = sk.stamp_aggregate(x, edges, time)
            runs.append(torch.cat([out, *torch.autograd.grad(out, x, x)]))
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(run, runs[0]) for run in runs)
