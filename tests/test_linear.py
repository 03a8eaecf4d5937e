"""`linear` and the two-map kernel under it, against float64."""

import pytest
import torch

import sild_kernels as sk
from sild_kernels import _projection
from support import DTYPES, assert_close, assert_matches


@pytest.fixture(params=["kernel", "blas"])
def either(request, monkeypatch):
    monkeypatch.setattr(_projection, "_FEWEST_VALUES", 1 if request.param == "kernel" else 2**62)


def draw(**shapes):
    return {name: torch.randn(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize(
    ("rows", "width", "first", "second"),
    [
        (1, 1, 1, 2),
        (1100, 15, 17, 6),
        (700, 16, 64, 40),
        (1200, 130, 70, 200),
        (650, 13, 3, 0),
        (40, 2000, 9, 0),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES)
def test_two_maps_of_the_same_rows(dense_device, monkeypatch, dtype, rows, width, first, second):
    monkeypatch.setitem(_projection._WIDEST, torch.float32, 2048)
    assert_matches(
        lambda *inputs: torch.cat(_projection.project(*inputs), 2),
        lambda x, w, b, extra: torch.cat([x @ w.t() + b, x @ extra.t()], 2),
        draw(x=(2, rows, width), w=(first, width), b=(first,), extra=(second, width)),
        dense_device,
        dtype,
    )


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize(("rows", "width", "outputs"), [((270,), 32, 16), ((3, 37), 7, 19)])
def test_a_bias_or_a_term_for_each_row(dense_device, either, rows, width, outputs, by_row, relu):
    assert_matches(
        lambda x, w, b: sk.linear(x, w, b, relu=relu),
        lambda x, w, b: (x @ w.t() + b).clamp(min=0 if relu else -torch.inf),
        draw(x=(*rows, width), w=(outputs, width), b=(*rows[: by_row * 2], outputs)),
        dense_device,
    )


def test_rows_that_need_no_gradient(dense_device, either):
    x = torch.randn(100, 5)
    assert_matches(
        lambda w: sk.linear(x.to(w.device), w, relu=True),
        lambda w: (x.double() @ w.t()).relu(),
        draw(w=(4, 5)),
        dense_device,
    )


def test_a_nan_passes_the_relu_and_stays_in_its_row(dense_device, either):
    x = torch.ones(70, 3, device=dense_device)
    x[5, 1] = torch.nan
    out = sk.linear(x, -torch.ones(2, 3, device=dense_device), relu=True)
    assert out.isnan().nonzero().tolist() == [[5, 0], [5, 1]]


def test_the_second_derivative_and_compiling(device, either):
    given, grads = draw(x=(50, 6), w=(4, 6), b=(50, 4)).values(), []
    for dtype in (torch.float32, torch.float64):
        inputs = [each.to(device, dtype).detach().requires_grad_() for each in given]
        slopes = torch.autograd.grad(
            sk.linear(*inputs, relu=True).square().sum(), inputs, create_graph=True
        )
        grads.append(torch.autograd.grad(sum(each.square().sum() for each in slopes), inputs))
    for name, actual, expected in zip("xwb", *grads, strict=True):
        assert_close(actual, expected, f"grad of {name}")
    compiled = torch.compile(sk.linear, backend="aot_eager", fullgraph=True)
    assert_matches(
        lambda *inputs: compiled(*inputs, relu=True),
        lambda x, w, b: (x @ w.t() + b).relu(),
        dict(zip("xwb", given, strict=True)),
        device,
    )


def test_a_bad_shape_is_named():
    with pytest.raises(ValueError, match=r"weight must have shape \[D, 3\], got \[2, 4\]"):
        sk.linear(torch.ones(5, 3), torch.ones(2, 4))
    with pytest.raises(ValueError, match=r"bias must have shape \[5, 2\], got \[4, 2\]"):
        sk.linear(torch.ones(5, 3), torch.ones(2, 3), torch.ones(4, 2))
