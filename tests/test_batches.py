"""Leading batch axes and static graphs, against one call for each member."""

import pytest
import torch

import sild_kernels as sk
from support import assert_close, assert_matches, random_edges
from test_torch_features import Recorder

N, T = 11, 3


def snapshots(length):
    edge_list = [random_edges(N, N, 30, hub=140) for _ in range(length)]
    return edge_list, sk.snapshot_graph(edge_list, N, norm="mean")


def for_each_member(op, operands, edge_list):
    """Broadcasts `(value, its axes after N)` over the batch and T, and calls `op` for each."""
    shapes = [value.shape[: value.dim() - axes - 1] for value, axes in operands]
    lead = torch.broadcast_shapes((len(edge_list),), *shapes)
    full = [v.expand(*lead, *v.shape[-axes - 1 :]).flatten(0, -axes - 2) for v, axes in operands]
    members = enumerate(zip(*full, strict=True))
    outs = [op(*member, edge_list[i % len(edge_list)]) for i, member in members]
    return torch.stack(outs).unflatten(0, lead)


@pytest.mark.parametrize(
    ("length", "lead"),
    [(T, (2, T)), (T, (2, 1)), (T, (1,)), (T, (2, 4, T)), (1, (5,)), (1, (2, 5)), (1, (2, 1))],
)
def test_spmm(sparse_device, length, lead):
    edge_list, graph = snapshots(length)
    mean = lambda x, edges: sk.reference.snapshot_spmm(x, [edges], norm="mean")[0]  # noqa: E731
    assert_matches(
        lambda x, bias: sk.snapshot_spmm(x, graph.to(sparse_device), bias=bias),
        lambda x, bias: for_each_member(mean, [(x, 1)], edge_list) + bias,
        {"x": torch.randn(*lead, N, 5), "bias": torch.randn(5)},
        sparse_device,
    )


@pytest.mark.parametrize(
    ("length", "leads"),
    [
        (T, [(2, T), (2, T), (2, T)]),
        (T, [(), (2, 1), (T,)]),
        (1, [(5,), (5,), ()]),
        (1, [(5,), (2, 1), (1,)]),
    ],
)
def test_attention(sparse_device, length, leads):
    edge_list, graph = snapshots(length)
    tails = {"x": (N, 2, 3), "score_src": (N, 2), "score_dst": (N, 2)}
    assert_matches(
        lambda *a: sk.snapshot_attention(*a, graph.to(sparse_device)),
        lambda x, s, d: for_each_member(
            sk.reference.attention, [(x, 2), (s, 1), (d, 1)], edge_list
        ),
        {k: torch.randn(*lead, *tails[k]) for k, lead in zip(tails, leads, strict=True)},
        sparse_device,
    )


def test_values_for_each_edge_serve_the_whole_batch():
    _, graph = snapshots(T)
    x, score = torch.randn(4, T, N, 2, 3), torch.randn(4, T, N, 2)
    weight, edge = torch.rand(graph.num_edges), torch.randn(graph.num_edges, 2)

    def everything(x, score):
        pair = sk.snapshot_attention(x, score, score, graph, score_edge=edge, return_weights=True)
        return *pair, sk.snapshot_spmm(score, graph, weight)

    for together, alone in zip(everything(x, score), everything(x[2], score[2]), strict=True):
        assert together.is_contiguous()
        assert_close(together[2], alone, "member 2")


def test_the_spectral_ops():
    layer, h = sk.nn.SpectralFilter(4, window=2), torch.randn(2, 3, 5, N, 4)
    masks = torch.rand(3, N, 1), torch.rand(3, 1, 4)

    def everything(h):
        return *layer(h), *layer.split(h), *(sk.spectral_mask(h, mask) for mask in masks)

    for together, alone in zip(everything(h), everything(h[1, 2]), strict=True):
        assert_close(together[1, 2], alone, "member (1, 2)")


@pytest.mark.parametrize("lead", [(0, T), (0,)])
def test_an_empty_batch(lead):
    graph, x = snapshots(T if lead[1:] else 1)[1], torch.ones(*lead, N, 2)
    assert sk.snapshot_spmm(x, graph).shape == x.shape
    assert sk.snapshot_attention(x[..., None], x, x, graph).shape == (*x.shape, 1)


def test_a_static_graph_is_read_once_and_not_copied():
    _, graph = snapshots(1)
    with Recorder() as recorder:
        sk.snapshot_spmm(torch.randn(4, 50, N, 2), graph)
    (arguments,) = [args for op, args in recorder.calls if op.namespace == "sild_kernels"]
    assert arguments[3][1] is graph._csr.col


def test_a_wrong_number_of_snapshots_is_named():
    with pytest.raises(ValueError, match=r"x must have shape \[4, 3, 11, F\], got \[4, 2, 11, 5\]"):
        sk.snapshot_spmm(torch.ones(4, 2, N, 5), snapshots(T)[1])
