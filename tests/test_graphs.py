"""Prepared graphs: frozen, stored, moved and sliced."""

import contextlib
import copy
import dataclasses
import io
import pickle
import random

import pytest
import torch
from torch_geometric.data import Data

import sild_kernels as sk
from conftest import needs_gpu
from support import ROOT, assert_close, random_edges

N = 9


def both():
    edges = random_edges(N, N, 20, hub=200)
    snapshots = sk.snapshot_graph([edges, edges[:, :30]], N, norm="mean", self_loops=True)
    return sk.stamp_graph(edges, torch.randint(3, (N,))), snapshots


def outputs(graph):
    """What the ops give on a graph, forward and backward."""
    is_stamp = isinstance(graph, sk.StampGraph)
    nodes = graph.num_sources if is_stamp else graph.num_nodes
    x = torch.arange(nodes * 2.0, dtype=torch.float64).view(nodes, 2).requires_grad_()
    if is_stamp:
        outs, inputs = [sk.stamp_aggregate(x, graph)], [x]
    else:
        weight = torch.arange(1.0, graph.num_edges + 1, dtype=torch.float64).requires_grad_()
        outs, inputs = [sk.snapshot_spmm(x, graph, each) for each in (None, weight)], [x, weight]
    grads = torch.autograd.grad(sum(out.square().sum() for out in outs), inputs)
    return torch.cat([each.detach().flatten() for each in (*outs, *grads)])


def saved(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("graph", both(), ids=["stamp", "snapshots"])
def test_a_graph_cannot_be_changed_or_forged(graph):
    for field in dataclasses.fields(graph):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(graph, field.name, 10)
    with pytest.raises(TypeError, match="comes only from"):
        dataclasses.replace(graph, num_edges=10)


@pytest.mark.parametrize("graph", both(), ids=["stamp", "snapshots"])
def test_graphs_pickle_and_load_as_weights(graph):
    loaded = torch.load(io.BytesIO(saved(graph)), weights_only=True)
    for again in (loaded, pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph)):
        assert torch.equal(outputs(again), outputs(graph))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_graphs_still_open(version):
    path = ROOT / f"tests/stored/graphs-{version}.pt"
    stamp, snapshots, *reordered = torch.load(path, weights_only=True)
    for graph in reordered:  # Each of 64 nodes takes the mean of those with its number modulo 8.
        assert sk.stamp_aggregate(torch.arange(64.0), graph).tolist() == [*range(28, 36)] * 8
    assert sk.stamp_aggregate(torch.tensor([8.0, 1, 3, 0]), stamp).tolist() == [0, 0, 0, 5]
    x = torch.tensor([[2.0], [4.0]])
    assert sk.snapshot_spmm(x, snapshots)[..., 0].tolist() == [[2, 2.5], [3, 4]]
    assert sk.snapshot_spmm(x, snapshots, torch.ones(2))[..., 0].tolist() == [[2, 3], [3, 4]]
    assert sk.snapshot_spmm(x, snapshots[1], torch.ones(1))[..., 0].tolist() == [[3, 4]]


def in_format_1(graph):
    state = graph.__getstate__() | {"format": 1}
    return {name: value for name, value in state.items() if name not in ("checksum", "_replaced")}


def opened(kind, state):
    graph = object.__new__(kind)
    graph.__setstate__(state)
    return graph


def test_format_1_with_repeated_loops_serves_but_does_not_slice():
    graph = both()[1]
    old = opened(sk.SnapshotGraph, in_format_1(graph))
    assert torch.equal(outputs(old), outputs(graph))
    with pytest.raises(ValueError, match="prepare it again to slice"):
        old[1]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", [sk.StampGraph, sk.SnapshotGraph])
def test_a_flipped_bit_in_any_array_is_an_error(kind, version):
    edges = torch.tensor([[0, 1, 2, 1], [1, 2, 1, 0]])
    graph = sk.snapshot_graph([edges, edges[:, :2]], 3, norm="mean")
    graph = sk.stamp_graph(edges, torch.arange(3)) if kind is sk.StampGraph else graph
    state = copy.deepcopy(in_format_1(graph) if version == 1 else graph.__getstate__())
    values = [part for v in state.values() for part in (v if isinstance(v, tuple) else [v])]
    for array in (
        each.view(torch.uint8) for each in values if torch.is_tensor(each) and each.numel()
    ):
        for bit in range(0, 8 * array.numel(), 3):
            array[bit // 8] ^= 1 << bit % 8
            with pytest.raises(ValueError, match="damaged"):
                opened(kind, state)
            array[bit // 8] ^= 1 << bit % 8
    assert torch.equal(outputs(opened(kind, state)), outputs(graph))


@pytest.mark.parametrize(
    "change", [{"num_nodes": N + 1}, {"self_loops": False}, {"norm": "gcn"}, {"format": 0}]
)
def test_a_changed_field_is_an_error(change):
    with pytest.raises(ValueError, match="damaged"):
        opened(sk.SnapshotGraph, both()[1].__getstate__() | change)


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="format 4: upgrade"):
        opened(sk.StampGraph, both()[0].__getstate__() | {"format": 4})


@pytest.mark.filterwarnings("ignore")
def test_a_flipped_bit_in_a_file_never_changes_the_answer():
    graph = sk.snapshot_graph([random_edges(N, N, 40)] * 2, N, norm="gcn", self_loops=True)
    data, expected, refused = saved(graph), outputs(graph), 0
    for bit in random.Random(0).sample(range(8 * len(data)), 300):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        loaded = None
        with contextlib.suppress(Exception):
            loaded = torch.load(io.BytesIO(damaged), weights_only=True)
        refused += loaded is None
        assert loaded is None or torch.equal(outputs(loaded), expected)
    assert refused > 150  # The rest hit padding.


def test_graphs_made_under_inference_mode_serve_training():
    expected = [outputs(graph) for graph in both()]
    torch.manual_seed(0)
    with torch.inference_mode():
        made = both()
        loaded = torch.load(io.BytesIO(saved(made)))
        sliced = made[1][1]
    assert torch.equal(outputs(sliced), outputs(made[1][1]))
    for graphs in (made, loaded):
        assert all(map(torch.equal, map(outputs, graphs), expected))


@pytest.mark.parametrize("graph", both(), ids=["stamp", "snapshots"])
def test_graphs_move_with_pygs_data(graph):
    data = Data(x=torch.ones(N, 1), graph=graph)
    assert data.cpu().graph is graph
    assert data.to("meta", non_blocking=True).graph.device.type == "meta"


@needs_gpu
@pytest.mark.parametrize("graph", both(), ids=["stamp", "snapshots"])
def test_a_round_trip_through_pinned_memory_and_a_gpu(graph):
    pinned = Data(graph=graph).pin_memory().graph
    assert pinned.is_pinned()
    assert not graph.is_pinned()
    moved = pinned.cuda(non_blocking=True)
    moved.record_stream(torch.cuda.current_stream())
    assert moved.device.type == "cuda"
    assert torch.equal(outputs(moved.to("cpu", non_blocking=True)), outputs(graph))


@pytest.mark.parametrize("index", [0, -1, slice(1, 4), slice(1, None, 2), slice(-9, 9)], ids=str)
@pytest.mark.parametrize(("norm", "self_loops"), [(None, False), ("gcn", True)])
def test_a_slice_is_the_graph_of_those_edges(device, index, norm, self_loops):
    edges, snapshot = random_edges(N, N, 200, hub=600), torch.randint(5, (1400,))
    snapshot[snapshot == 2] = 3
    weight, chosen = torch.rand(1400), torch.arange(5)[index].view(-1).contiguous()

    def prepare(keep, number, length):
        parts = edges[:, keep], N, weight[keep], norm, self_loops
        return sk.snapshot_graph(*parts, snapshot=number[keep], num_snapshots=length)

    whole = prepare(snapshot >= 0, snapshot, 5).to(device)
    expected = prepare(
        torch.isin(snapshot, chosen), torch.searchsorted(chosen, snapshot), len(chosen)
    )
    assert repr(whole[index].cpu()) == repr(expected)
    assert_close(outputs(whole[index].cpu()), outputs(expected), "out")
    assert_close(outputs(whole[index][-1].cpu()), outputs(expected[-1]), "a slice of the slice")


def test_a_graph_iterates_over_its_snapshots_and_refuses_other_indices():
    graph = both()[1]
    assert [each.num_edges for each in graph] == [420, 30]
    for index, error in (
        (2, IndexError),
        (slice(0), ValueError),
        (slice(None, None, -1), ValueError),
    ):
        with pytest.raises(error, match="snapshots"):
            graph[index]
