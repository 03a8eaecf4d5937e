"""`edge_dot` against indexing in float64."""

import pytest
import torch

import sild_kernels as sk
from support import DTYPES, assert_matches, random_edges


def by_indexing(pairs):
    return lambda a, b=None: (a[pairs[0]] * (a if b is None else b)[pairs[1]]).sum(1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 16, 37])
def test_two_tables(sparse_device, dtype, width):
    pairs = random_edges(9, 14, 50, hub=140)
    inputs, moved = (
        {"a": torch.randn(9, width), "b": torch.randn(14, width)},
        pairs.to(sparse_device),
    )
    assert_matches(
        lambda a, b: sk.edge_dot(a, b, moved), by_indexing(pairs), inputs, sparse_device, dtype
    )


@pytest.mark.parametrize(("width", "count"), [(8, 0), (0, 5), (8, 600), (4500, 3)])
def test_one_table_on_both_sides(sparse_device, width, count):
    pairs = random_edges(4, 4, count).int()
    inputs, moved = {"a": torch.randn(4, width)}, pairs.to(sparse_device)
    assert_matches(lambda a: sk.edge_dot(a, a, moved), by_indexing(pairs), inputs, sparse_device)


def test_the_backward_pass_repeats_its_bits(sparse_device):
    pairs = random_edges(30, 30, 100, hub=500).to(sparse_device)
    a = torch.randn(30, 4, device=sparse_device, requires_grad=True)
    runs = [torch.autograd.grad(sk.edge_dot(a, a, pairs).square().sum(), a)[0] for _ in range(5)]
    assert all(torch.equal(run, runs[0]) for run in runs)


def test_second_derivatives(sparse_device):
    pairs = random_edges(3, 3, 7).to(sparse_device)
    a, b = (torch.randn(3, 2).to(sparse_device, torch.float64).requires_grad_() for _ in range(2))
    both = lambda a, b: sk.edge_dot(a, b, pairs) + sk.edge_dot(a, a, pairs)  # noqa: E731
    assert torch.autograd.gradgradcheck(both, (a, b), fast_mode=True)


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize("bad", [-100, 3, 2**32])
def test_ids_out_of_range(sparse_device, bad, width):
    a = torch.ones(3, width, device=sparse_device, requires_grad=True)
    pairs = torch.tensor([[0, 1], [1, bad]], device=sparse_device)
    with pytest.raises(ValueError, match=rf"pairs\[1\] holds the node id {bad}"):
        sk.edge_dot(a, a, pairs)
    out = sk.edge_dot(a, a, pairs, validate=False)
    assert out[0] == width
    assert out[1].isnan()
    out[0].backward()
    assert a.grad.tolist() == [[1] * width, [1] * width, [0] * width]


def test_bad_shapes_are_named():
    with pytest.raises(ValueError, match=r"b must have shape \[M, 2\], got \[3, 4\]"):
        sk.edge_dot(torch.ones(3, 2), torch.ones(3, 4), torch.zeros(2, 1, dtype=torch.long))
