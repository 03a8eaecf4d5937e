"""spectral_filter, spectral_split and spectral_mask against torch.fft in float64."""

import random

import pytest
import torch

import sild_kernels as sk
from support import DTYPES, TOLERANCES, assert_close, assert_matches, poisoned_memory

NAMES = ["h", "w1", "b1", "w2", "b2"]
# A form is "whole", "split" or the length of a window.
FORMS = ["whole", "split", 3]


def make_inputs(T, N, D, hidden):
    w1, w2 = torch.randn(hidden, 2 * D) / (2 * D) ** 0.5, torch.randn(1, hidden) / hidden**0.5
    values = [torch.randn(T, N, D), w1, torch.randn(hidden), w2, torch.randn(1)]
    return [value.double() for value in values]


def on(device, values, dtype=torch.float32):
    return [value.detach().to(device, dtype).requires_grad_() for value in values]


def run(form, h, w1, b1, w2, b2, gate=None, tau=1.0):
    """A form that is a tensor is an index."""
    if form == "split":
        return sk.spectral_split(h, w1, b1, w2, b2, tau, gate=gate)
    keywords = {"index": form} if torch.is_tensor(form) else {"window": form}
    return sk.spectral_filter(
        h, w1, b1, w2, b2, tau, gate=gate, **{} if form == "whole" else keywords
    )


def windows_of(table, index):
    return torch.where(index.cpu()[..., None] < 0, 0, table[index.cpu().clamp(min=0)])


def define(form, h, w1, b1, w2, b2, gate=None, tau=1.0):
    if torch.is_tensor(form):
        parts = define("whole", windows_of(h, form), w1, b1, w2, b2, gate, tau)
        return tuple(part[-1] for part in parts)
    if isinstance(form, int):
        history = torch.cat([h.new_zeros(form - 1, *h.shape[1:]), h])
        windows = history.unfold(0, form, 1).movedim(-1, 0)  # [W, T, N, D]
        return tuple(part[-1] for part in define("whole", windows, w1, b1, w2, b2, gate, tau))
    z = torch.fft.rfft(h, dim=0, norm="ortho")
    logit = (torch.relu(torch.cat([z.real, z.imag], -1) @ w1.T + b1) @ w2.T + b2) / tau
    parts = torch.sigmoid(logit) * z, torch.sigmoid(-logit) * z
    if gate is not None:
        invariant = (parts[0].movedim(0, -1) * gate).movedim(-1, 0)
        parts = invariant, z - invariant
    if form == "split":
        return parts
    return tuple(torch.fft.irfft(part, len(h), dim=0, norm="ortho") for part in parts)


def define_mask(h, mask):
    return torch.fft.irfft(mask * torch.fft.rfft(h, dim=0), len(h), dim=0)


def check(form, ours, tau=0.7, used=(0, 1)):
    h, w1, b1, w2, b2, *gate = on("cpu", ours, torch.float64)
    # Each frequency of each node has its own copy of the biases, to keep their gradients' terms.
    rows = (form // 2 + 1, *h.shape[:2]) if isinstance(form, int) else (len(h) // 2 + 1, h.shape[1])
    rows = (len(form) // 2 + 1, form.shape[1]) if torch.is_tensor(form) else rows
    exact = [h, w1, b1.expand(*rows, -1), w2, b2.expand(*rows, -1), *gate]
    expected = define(form, *exact, tau=tau)
    with poisoned_memory():
        outputs = run(form, *ours, tau=tau)
        upstream = [torch.randn_like(outputs[i]) for i in used]
        grads = torch.autograd.grad([outputs[i] for i in used], ours, upstream)
    upstream = [grad.cpu().to(expected[0].dtype) for grad in upstream]
    exact_grads = torch.autograd.grad([expected[i] for i in used], exact, upstream)
    spectrum = torch.promote_types(ours[0].dtype, torch.complex64)
    assert {part.dtype for part in outputs} == {spectrum if form == "split" else ours[0].dtype}
    assert_close(outputs[0], expected[0], "invariant")
    # h_var is h - h_inv, so its promised error is relative to h.
    newest = windows_of(h, form)[-1] if torch.is_tensor(form) else h
    scale = newest.norm() / expected[1].norm() if form != "split" and exact[0].any() else 1
    assert_close(outputs[1], expected[1], "variant", TOLERANCES[outputs[1].dtype] * scale)
    for name, grad, value in zip(NAMES + ["gate"] * len(gate), grads, exact_grads, strict=True):
        if name in ("b1", "b2") and grad.dtype == torch.float32:
            assert_is_sum(grad, value.flatten(0, -2), f"grad of {name}")
        else:
            assert_close(grad, value.sum_to_size(grad.shape), f"grad of {name}")


def assert_is_sum(actual, terms, name):
    """Terms that cancel keep their rounding, so the error counts against their absolute sum."""
    total = terms.sum(0)
    condition = (terms.abs().sum(0).norm() / total.norm()).nan_to_num(1)
    assert_close(actual, total, name, TOLERANCES[actual.dtype] * condition)


@pytest.mark.parametrize("window", [None, 1, 3])
def test_a_network_of_zeros_halves_the_input(dense_device, window):
    h = torch.tensor([1.0, 3, 2, 4]).view(4, 1, 1)
    inputs = on(dense_device, [h, *map(torch.zeros_like, make_inputs(4, 1, 1, 2)[1:])])
    for part in sk.spectral_filter(*inputs, window=window):
        assert_close(part.flatten(), torch.tensor([0.5, 1.5, 1, 2]), "part")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_dtypes(dense_device, form, dtype):
    check(form, on(dense_device, make_inputs(6, 7, 5, 9), dtype))


@pytest.mark.parametrize("form", ["whole", "split"])
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 5, 3, 4),
        (2, 5, 1, 1),
        (16, 37, 16, 32),
        (17, 5, 32, 64),
        (24, 5, 16, 16),
        (31, 3, 7, 19),
        (32, 3, 9, 5),
        (40, 3, 20, 33),
        (100, 5, 16, 32),
        (127, 2, 3, 3),
    ],
    ids=str,
)
def test_sequence_sizes(dense_device, form, sizes):
    check(form, on(dense_device, make_inputs(*sizes)))


@pytest.mark.parametrize(
    ("window", "sizes"),
    [
        (1, (3, 5, 3, 4)),
        (2, (2, 300, 2, 3)),
        (4, (1, 5, 1, 1)),
        (5, (3, 4, 7, 19)),
        (6, (14, 3, 16, 32)),
        (6, (4, 33, 32, 64)),
        (6, (9, 20, 16, 16)),
        (8, (10, 3, 16, 40)),
        (13, (15, 2, 3, 5)),
        (32, (1, 2, 3, 5)),
    ],
    ids=str,
)
def test_window_sizes(dense_device, window, sizes):
    check(window, on(dense_device, make_inputs(*sizes)))


@pytest.mark.parametrize(
    ("form", "sizes"),
    [("whole", (1200, 2, 3, 4)), ("split", (1201, 2, 3, 4)), (600, (3, 2, 3, 4))],
    ids=str,
)
def test_inputs_too_long_to_fuse(dense_device, form, sizes):
    check(form, on(dense_device, make_inputs(*sizes)))


@pytest.mark.parametrize("form", FORMS)
def test_wide_inputs(dense_device, form):
    check(form, on(dense_device, make_inputs(5, 3, 130, 70)))


@pytest.mark.parametrize("seed", range(6))
def test_random_sizes(dense_device, seed):
    draw = random.Random(seed).randint
    form = ["whole", "split", draw(2, 5)][seed % 3]
    T = draw(2, 40 if isinstance(form, str) else 7)
    inputs = make_inputs(T, draw(1, 9), draw(1, 20), draw(1, 40))
    check(form, on(dense_device, inputs), tau=draw(5, 30) / 10)


@pytest.mark.parametrize("used", [(0,), (1,)], ids=["invariant", "variant"])
@pytest.mark.parametrize("form", FORMS)
def test_one_output_unused(dense_device, form, used):
    check(form, on(dense_device, make_inputs(5, 3, 4, 6)), used=used)


@pytest.mark.parametrize("form", FORMS)
def test_strided_and_unaligned_inputs(dense_device, form):
    h, w1, b1, w2, b2 = on(dense_device, make_inputs(5, 6, 8, 6))
    b1 = torch.cat([b2, b1])[1:]
    check(form, [h.transpose(0, 1)[:, 1:, ::2], w1[:, ::2], b1, w2, b2])


@pytest.mark.parametrize("form", FORMS)
def test_an_expanded_gradient(dense_device, form):
    inputs = on(dense_device, make_inputs(4, 3, 2, 5))
    exact = on("cpu", inputs, torch.float64)
    run(form, *inputs)[0].sum().abs().backward()
    define(form, *exact)[0].sum().abs().backward()
    for name, ours, value in zip(NAMES, inputs, exact, strict=True):
        assert_close(ours.grad, value.grad, f"grad of {name}")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_autocast_keeps_the_precision_of_h(dense_device, form, dtype):
    h, *parameters = make_inputs(5, 3, 4, 6)
    inputs = on(dense_device, [h], dtype) + on(dense_device, parameters)
    with torch.autocast(dense_device.type, torch.bfloat16):
        check(form, inputs)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("T", [10, 23])
def test_half_precision_at_any_length(dense_device, T, dtype):
    for form in ["whole", "split"]:
        check(form, on(dense_device, make_inputs(T, 3, 4, 6), dtype))


@pytest.mark.parametrize("form", FORMS)
def test_h_of_zeros(dense_device, form):
    h, *parameters = make_inputs(4, 3, 4, 6)
    check(form, on(dense_device, [torch.zeros_like(h), *parameters]))


@pytest.mark.parametrize("form", FORMS)
def test_no_nodes(dense_device, form):
    inputs = on(dense_device, make_inputs(6, 0, 4, 5))
    with poisoned_memory():
        outputs = run(form, *inputs)
        grads = torch.autograd.grad(sum(part.abs().sum() for part in outputs), inputs)
    assert [part.shape for part in outputs] == [(4 if form == "split" else 6, 0, 4)] * 2
    for name, grad, value in zip(NAMES, grads, inputs, strict=True):
        assert torch.equal(grad, torch.zeros_like(value)), name


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 5.0])
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_a_window_never_sees_the_future(dense_device, value):
    h, *parameters = on(dense_device, make_inputs(7, 3, 4, 6))
    changed = h.detach().clone()
    changed[3] = value
    for before, after in zip(run(3, h, *parameters), run(3, changed, *parameters), strict=True):
        assert torch.equal(before[:3], after[:3])
        assert (before[3:6] != after[3:6]).all()
        assert torch.equal(before[6], after[6])


@pytest.mark.parametrize("form", FORMS)
def test_a_nan_stays_in_its_node(dense_device, form):
    h, *parameters = on(dense_device, make_inputs(4, 5, 3, 6))
    spoiled = h.detach().clone()
    spoiled[0, 2, 1] = float("nan")
    results = []
    for signal in (h, spoiled.requires_grad_()):
        outputs = run(form, signal, *parameters)
        results.append([*outputs, *torch.autograd.grad(outputs[0].abs().sum(), signal)])
    for clean, dirty in zip(*results, strict=True):
        assert torch.equal(clean[:, [0, 1, 3, 4]], dirty[:, [0, 1, 3, 4]])
        # The other channels get their NaN only through the ReLU.
        assert dirty[0, 2].isnan().all()


@pytest.mark.parametrize("form", FORMS)
def test_the_same_bits_on_every_run(dense_device, form):
    inputs = on(dense_device, make_inputs(3, 3000 if dense_device.type == "cuda" else 40, 4, 6))
    results = []
    for _ in range(2):
        outputs = run(form, *inputs)
        results.append([*outputs, *torch.autograd.grad(outputs, inputs, outputs)])
    for name, first, second in zip(["invariant", "variant", *NAMES], *results, strict=True):
        assert torch.equal(first, second), name


@pytest.mark.parametrize("form", FORMS)
def test_second_derivatives_raise(dense_device, form):
    inputs = on(dense_device, make_inputs(3, 2, 2, 3))
    loss = run(form, *inputs)[0].abs().square().sum()
    with pytest.raises(RuntimeError, match=r"second deriv|twice"):
        torch.autograd.grad(loss, inputs[0], create_graph=True)[0].sum().backward()


@pytest.mark.parametrize("op", [sk.spectral_filter, sk.spectral_split])
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("h", torch.zeros(4, 3), ValueError),
        ("h", torch.zeros(0, 2, 3), ValueError),
        ("h", torch.zeros(4, 2, 3, dtype=torch.int64), TypeError),
        ("w1", torch.zeros(5, 3), ValueError),
        ("w1", torch.zeros(5, 6, device="meta"), ValueError),
        ("b1", torch.zeros(4), ValueError),
        ("w2", torch.zeros(5, 1), ValueError),
        ("b2", torch.zeros(2), ValueError),
        ("tau", 0.0, ValueError),
        ("tau", float("nan"), ValueError),
    ],
)
def test_a_bad_argument_is_named(op, name, value, error):
    arguments = dict(zip(NAMES, on("cpu", make_inputs(4, 2, 3, 5)), strict=True))
    with pytest.raises(error, match=rf"\b{name}\b"):
        op(**arguments | {name: value})


@pytest.mark.parametrize("window", [0, -1, 2.5])
def test_a_bad_window_is_named(window):
    with pytest.raises((TypeError, ValueError), match=rf"window.*{window}"):
        sk.spectral_filter(*make_inputs(4, 2, 3, 5), window=window)


def check_mask(device, sizes, mask_shape, dtype=torch.float32):
    inputs = {"h": torch.randn(sizes), "mask": torch.randn(mask_shape)}
    assert_matches(sk.spectral_mask, define_mask, inputs, device, dtype)


@pytest.mark.parametrize(
    ("mask", "expected"), [([1.0, 0, 0], [3.0, 3, 3, 3]), ([0.0, 0, 1], [-1.0, 1, -1, 1])]
)
def test_a_mask_picks_frequencies(dense_device, mask, expected):
    h, mask = on(dense_device, [torch.tensor([1.0, 2, 3, 6]), torch.tensor(mask)])
    out = sk.spectral_mask(h.view(4, 1, 1), mask.view(3, 1, 1))
    assert_close(out.flatten(), torch.tensor(expected), "out")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_mask_dtypes(dense_device, dtype):
    check_mask(dense_device, (10, 7, 5), (6, 7, 5), dtype)


@pytest.mark.parametrize("D", [1, 5])
@pytest.mark.parametrize("N", [1, 7])
@pytest.mark.parametrize("K", [1, 4])
def test_masks_broadcast(dense_device, K, N, D):
    check_mask(dense_device, (7, 7, 5), (K, N, D))


@pytest.mark.parametrize(
    "sizes", [(1, 3, 2), (2, 9, 1), (23, 5, 33), (100, 3, 16), (6, 2, 700), (1200, 2, 3)], ids=str
)
def test_mask_sizes(dense_device, sizes):
    check_mask(dense_device, sizes, (sizes[0] // 2 + 1, sizes[1], 1))


def test_mask_with_strided_inputs(dense_device):
    def strided(op):
        return lambda h, mask: op(h.transpose(0, 1)[..., ::2], mask.permute(2, 1, 0))

    inputs = {"h": torch.randn(3, 6, 10), "mask": torch.randn(5, 3, 4)}
    assert_matches(strided(sk.spectral_mask), strided(define_mask), inputs, dense_device)


def test_mask_with_no_nodes(dense_device):
    h, mask = on(dense_device, [torch.zeros(6, 0, 3), torch.ones(4, 1, 1)])
    out = sk.spectral_mask(h, mask)
    out.sum().backward()
    assert out.shape == h.grad.shape == h.shape
    assert torch.equal(mask.grad, torch.zeros_like(mask))


@pytest.mark.parametrize("mask_shape", [(3, 2, 2), (3, 1, 1)], ids=str)
def test_mask_has_second_derivatives(dense_device, mask_shape):
    inputs = on(dense_device, [torch.randn(4, 2, 2), torch.randn(mask_shape)], torch.float64)
    assert torch.autograd.gradgradcheck(sk.spectral_mask, inputs, fast_mode=True)


@pytest.mark.parametrize("mask_shape", [(4,), (2, 4), (3, 2, 4), (4, 2, 2)], ids=str)
def test_a_mask_must_have_three_axes_that_broadcast(mask_shape):
    h = torch.zeros(6, 2, 4)  # K = D = 4
    with pytest.raises(ValueError, match="mask"):
        sk.spectral_mask(h, torch.ones(mask_shape))
