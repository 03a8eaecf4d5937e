"""Budgets of launches and synchronisations. A sort counts as one launch."""

import pytest
import torch

import sild_kernels as sk
from sild_kernels import _backend
from support import assert_close, assert_matches, random_edges

from . import queue

NODES = 40
OPTIONS = [
    {},
    {"variant": "mag"},
    {"variant": "mag", "time_range": (0, 5)},
    {"variant": "mag", "time_range": (0, 5), "num_targets": NODES, "target_time": True},
    {"edge_time": True},
]


def tallies(function, *inputs):
    """The forward pass's and the backward pass's, after a first call."""
    upstream = torch.ones_like(function(*inputs))
    with queue.counting() as forward:
        out = function(*inputs)
    with queue.counting() as backward:
        torch.autograd.grad(out, inputs, upstream)
    return forward, backward


def features(gpu, *shape):
    return torch.randn(shape, device=gpu, requires_grad=True)


def stamp_arguments(options, dtype):
    edges, time = random_edges(NODES, NODES, 100, hub=150), torch.randint(6, (NODES,)).to(dtype)
    arguments = {"edge_index": edges, "node_time": time} | options
    if "edge_time" in options:
        arguments["edge_time"] = arguments.pop("node_time")[edges[0]]
    if "target_time" in options:
        arguments["target_time"] = time
    return arguments


def moved(arguments, gpu):
    return {k: v.to(gpu) if torch.is_tensor(v) else v for k, v in arguments.items()}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32], ids=str)
@pytest.mark.parametrize("validate", [True, False])
def test_stamp_from_an_edge_list(gpu, options, dtype, validate):
    arguments = stamp_arguments(options, dtype)
    on_gpu = moved(arguments, gpu)

    def aggregate(x):
        return sk.stamp_aggregate(x, validate=validate, **on_gpu)

    forward, backward = tallies(aggregate, features(gpu, NODES, 8))
    assert len(forward.launches) <= 10, forward
    assert len(backward.launches) <= 5, backward
    assert len(forward.synchronisations) == validate
    assert not backward.synchronisations
    x = {"x": torch.randn(NODES, 8)}
    assert_matches(aggregate, lambda x: sk.stamp_aggregate(x, **arguments), x, gpu)


def test_edges_sorted_by_target_skip_the_sort(gpu):
    edges, time = moved(stamp_arguments({}, torch.int64), gpu).values()
    x, sorts = features(gpu, NODES, 8), []
    for each in (edges, edges[:, edges[1].argsort()]):
        with queue.counting() as tally:
            sk.stamp_aggregate(x, each, time)
        sorts.append(tally.launches.count("sort"))
    assert sorts == [1, 0]


def test_an_unchecked_edge_list_is_captured_and_follows_new_edges(gpu):
    arguments, graph = moved(stamp_arguments({}, torch.int64), gpu), queue.Graph()
    x = torch.randn(NODES, 8, device=gpu)
    with queue.capture(graph):
        out = sk.stamp_aggregate(x, validate=False, **arguments)
    new = stamp_arguments({}, torch.int64)
    for name, value in new.items():
        arguments[name].copy_(value)
    graph.replay()
    assert_close(out, sk.reference.stamp_aggregate(x.cpu().double(), *new.values()), "out")


@pytest.mark.parametrize("tables", [1, 2])
@pytest.mark.parametrize("validate", [True, False])
def test_edge_dot(gpu, tables, validate):
    pairs = random_edges(NODES, NODES, 100, hub=150).to(gpu)
    forward, backward = tallies(
        lambda *both: sk.edge_dot(both[0], both[-1], pairs, validate=validate),
        *(features(gpu, NODES, 8) for _ in range(tables)),
    )
    assert len(forward.launches + backward.launches) <= 12, (forward, backward)
    assert len(forward.synchronisations + backward.synchronisations) == validate


def prepared_cases(gpu):
    """Each op's function and inputs, and its most launches forward and backward."""
    edges, time = moved(stamp_arguments({}, torch.int64), gpu).values()
    stamp, snapshots = sk.stamp_graph(edges, time), sk.snapshot_graph([edges] * 3, NODES)
    h, scores = features(gpu, 3, NODES, 4), [features(gpu, 3, NODES, 1) for _ in range(2)]
    mlp = [features(gpu, *shape) for shape in ((5, 8), (5,), (1, 5), (1,))]
    variant, target = torch.randn(4, device=gpu), torch.ones(NODES, device=gpu)
    return {
        "stamp": (lambda x: sk.stamp_aggregate(x, stamp), [features(gpu, NODES, 4)], 2, 2),
        "spmm": (lambda x: sk.snapshot_spmm(x, snapshots), [h], 2, 2),
        "attention": (
            lambda x, *both: sk.snapshot_attention(x.unsqueeze(2), *both, snapshots),
            [h, *scores],
            2,
            4,
        ),
        "filter": (lambda *each: sk.spectral_filter(*each)[0], [h, *mlp], 1, 2),
        "window": (lambda *each: sk.spectral_filter(*each, window=2)[0], [h, *mlp], 1, 2),
        "indexed": (
            lambda *each: sk.spectral_filter(*each, index=edges, validate=False)[0],
            [features(gpu, NODES, 4), *mlp],
            1,
            11,
        ),
        "mask": (sk.spectral_mask, [h, features(gpu, 2, NODES, 1)], 1, 2),
        "loss": (
            lambda logits: sk.invariance_loss(logits, variant, target, validate=False),
            [features(gpu, NODES)],
            4,
            2,
        ),
    }


@pytest.mark.parametrize(
    "name", ["stamp", "spmm", "attention", "filter", "window", "indexed", "mask", "loss"]
)
def test_prepared_ops(gpu, name):
    function, inputs, *budgets = prepared_cases(gpu)[name]
    for tally, most in zip(tallies(function, *inputs), budgets, strict=True):
        assert len(tally.launches) <= most, tally
        assert not tally.synchronisations


def test_the_fourier_basis_stays_out_of_a_captured_graph(gpu):
    function, inputs, *_ = prepared_cases(gpu)["filter"]
    function(*inputs)
    with queue.counting() as tally, queue.capture(queue.Graph()):
        function(*inputs)
    assert tally.launches == ["filter_forward_kernel"]


def test_a_capture_with_no_warm_up_computes_its_own_basis(gpu):
    h, mask, graph = torch.zeros(11, 2, 3, device=gpu), torch.rand(6, 1, 1), queue.Graph()
    on_gpu = mask.to(gpu)
    with queue.capture(graph):
        out = sk.spectral_mask(h, on_gpu)
    h.normal_()
    graph.replay()
    assert_close(out, sk.reference.spectral_mask(h.cpu().double(), mask.double()), "out")


def test_a_device_with_no_kernels_has_its_graphs_prepared_on_the_host(gpu, monkeypatch):
    monkeypatch.setattr(_backend, "sparse_path", lambda on: "reference" if on == gpu else "cpu")
    edges, time = stamp_arguments({}, torch.int64).values()
    loose, x = (edges.to(gpu), time.to(gpu)), {"x": torch.randn(NODES, 3)}
    prepared, snapshots = sk.stamp_graph(*loose), sk.snapshot_graph([loose[0]], NODES)
    stamp = lambda x: sk.reference.stamp_aggregate(x, edges, time)  # noqa: E731
    assert_matches(lambda x: sk.stamp_aggregate(x, *loose), stamp, x, gpu)
    assert_matches(lambda x: sk.stamp_aggregate(x, prepared), stamp, x, gpu)
    summed = lambda x: sk.reference.weighted_sum(x, edges, None, NODES)  # noqa: E731
    assert_matches(lambda x: sk.snapshot_spmm(x, snapshots)[0], summed, x, gpu)


def test_layers_on_an_active_graph_do_not_synchronise(gpu):
    edges, when = random_edges(NODES, NODES, 60), torch.randint(9, (60,))
    on_cpu, graph = (
        sk.active_graph(edges.to(on), NODES, self_loops=True, snapshot=when.to(on))
        for on in ("cpu", gpu)
    )
    layer, x = sk.nn.SnapshotGATConv(4, 4), features(gpu, NODES, 4)
    with torch.no_grad():
        expected = on_cpu.to_dense(sk.snapshot_spmm(layer(x.cpu(), on_cpu), on_cpu))
    layer.to(gpu)
    for each in (graph, on_cpu.to(gpu)):
        assert_close(each.to_dense(sk.snapshot_spmm(layer(x, each), each)), expected, "out")
    for tally in tallies(lambda x: sk.snapshot_spmm(layer(x, graph), graph), x):
        assert not tally.synchronisations
