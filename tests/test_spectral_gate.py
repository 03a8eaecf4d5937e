"""The filter's gate, and its windows read through an index, against torch.fft in float64."""

import random

import pytest
import torch

import sild_kernels as sk
from support import DTYPES, assert_close, poisoned_memory
from test_spectral import NAMES, check, define, make_inputs, on, run


def gated(length, inputs):
    return [*inputs, torch.rand(length // 2 + 1)]


def make_table(rows, D, hidden):
    h, *parameters = make_inputs(1, rows, D, hidden)
    return [h[0], *parameters]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("form", "sizes"),
    [
        ("whole", (7, 37, 5, 9)),
        ("split", (6, 9, 5, 9)),
        ("split", (40, 3, 20, 33)),
        (1, (2, 3, 2, 3)),
        (3, (14, 3, 4, 6)),  # Triton cuts this one in time, and recomputes windows.
        (10, (3, 19, 3, 5)),
    ],
    ids=str,
)
def test_a_gate(dense_device, form, sizes, dtype):
    inputs = gated(form if isinstance(form, int) else sizes[0], make_inputs(*sizes))
    check(form, on(dense_device, inputs, dtype))


def test_a_gate_on_an_input_too_long_to_fuse():
    check("whole", on("cpu", gated(1200, make_inputs(1200, 2, 3, 4))))


def test_a_shut_gate_removes_its_frequency(dense_device):
    h = torch.tensor([2.0, 6, 2, 6]).view(4, 1, 1)
    halving = map(torch.zeros_like, make_inputs(4, 1, 1, 2)[1:])
    h_inv, h_var = run("whole", *on(dense_device, [h, *halving, torch.tensor([1.0, 1, 0])]))
    assert_close(h_inv.flatten(), torch.tensor([2.0, 2, 2, 2]), "invariant")
    assert_close(h_var.flatten(), torch.tensor([0.0, 4, 0, 4]), "variant")


def test_a_batch_shares_the_gate():
    h, *parameters = on("cpu", gated(5, make_inputs(5, 3, 4, 6)))
    for form in ["whole", "split", 4]:
        together = run(form, torch.stack([h + 1, h]), *parameters)[0]
        assert_close(together[1], run(form, h, *parameters)[0], str(form))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_index_dtypes(dense_device, dtype):
    index = torch.randint(-3, 11, (3, 21), dtype=torch.int32, device=dense_device)
    check(index, on(dense_device, gated(3, make_table(11, 5, 9)), dtype))


@pytest.mark.parametrize(
    ("W", "Q", "sizes"),
    [
        (1, 5, (4, 1, 1)),
        (2, 300, (2, 3, 4)),  # Each row is a hub.
        (6, 35, (50, 16, 16)),
        (6, 17, (9, 32, 32)),
        (13, 3, (20, 3, 5)),
        (3, 2, (5, 130, 70)),
        (1100, 2, (7, 3, 4)),  # too long to fuse
    ],
    ids=str,
)
def test_index_sizes(dense_device, W, Q, sizes):
    index = torch.randint(-1, sizes[0], (W, Q), device=dense_device)
    check(index, on(dense_device, make_table(*sizes)))


@pytest.mark.parametrize("seed", range(4))
def test_random_indices(dense_device, seed):
    draw = random.Random(seed).randint
    W, rows = draw(2, 9), draw(2, 30)
    index = torch.randint(-2, rows, (draw(1, 40), W), device=dense_device).t()
    inputs = gated(W, make_table(rows, draw(1, 20), draw(1, 40)))
    check(index, on(dense_device, inputs), used=[(0, 1), (0,), (1,)][seed % 3])


def test_an_index_of_every_window_is_the_causal_filter(dense_device):
    (T, N, W), results = (5, 4, 3), []
    h, *parameters = inputs = on(dense_device, gated(W, make_inputs(T, N, 6, 7)))
    index = (torch.arange(T * N) + N * torch.arange(1 - W, 1)[:, None]).to(dense_device)
    for outputs in (run(W, *inputs), run(index, h.flatten(0, 1), *parameters)):
        outputs = [each.view_as(h) for each in outputs]
        results.append([*outputs, *torch.autograd.grad(outputs, inputs, outputs)])
    for name, dense, indexed in zip(
        ["invariant", "variant", *NAMES, "gate"], *results, strict=True
    ):
        assert_close(indexed, dense, name)


@pytest.mark.parametrize(("rows", "Q"), [(0, 3), (4, 0)])
def test_no_rows_or_no_windows(dense_device, rows, Q):
    inputs = on(dense_device, gated(3, make_table(rows, 4, 5)))
    with poisoned_memory():
        outputs = run(torch.full((3, Q), -1, device=dense_device), *inputs)
        grads = torch.autograd.grad(sum(part.sum() for part in outputs), inputs)
    assert [part.shape for part in outputs] == [(Q, 4)] * 2
    assert not any(each.any() for each in (*outputs, *grads))


@pytest.mark.parametrize("D", [3, 20])
@pytest.mark.parametrize("beyond", [6, 2**32 + 1, 2**62])
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
def test_an_unchecked_index_spoils_only_its_own_window(dense_device, D, beyond):
    h, *mlp = on(dense_device, make_table(6, D, 4))
    index = torch.tensor([[0, beyond, -(2**62)], [5, 2, -1], [4, 3, 1]], device=dense_device)
    with pytest.raises(ValueError, match=f"index holds the row {beyond}, but h has 6"):
        sk.spectral_filter(h, *mlp, index=index)
    results = []
    for windows in (index, index[:, ::2]):
        out = sk.spectral_filter(h, *mlp, index=windows, validate=False)[0]
        results += [out, *torch.autograd.grad(out.sum(), h)]
    out, grad, clean_out, clean_grad = results
    assert out[1].isnan().all()
    assert_close(out[::2], clean_out, "out")
    assert_close(grad[[0, 1, 4, 5]], clean_grad[[0, 1, 4, 5]], "grad of h")


def test_a_row_that_no_window_names_is_not_read(dense_device):
    h, *mlp = make_table(4, 3, 5)
    h[0] = h[3] = torch.nan
    index = torch.tensor([[-1, 1], [2, -7]], device=dense_device)
    inputs = on(dense_device, [h, *mlp])
    out = run(index, *inputs)[0]
    assert_close(out, define(index, h, *mlp)[0], "out")
    assert not torch.autograd.grad(out.sum(), inputs[0])[0][[0, 3]].any()


@pytest.mark.parametrize("D", [16, 32])
def test_an_index_gives_the_same_bits_on_any_number_of_threads(device, D):
    inputs, results = on(device, gated(6, make_table(50, D, 8))), []
    index, threads = torch.randint(-1, 50, (6, 3000), device=device), torch.get_num_threads()
    for count in (1, 3):
        torch.set_num_threads(count)
        outputs = run(index, *inputs)
        results.append([*outputs, *torch.autograd.grad(outputs, inputs, outputs)])
    torch.set_num_threads(threads)
    for name, first, second in zip(["invariant", "variant", *NAMES, "gate"], *results, strict=True):
        assert torch.equal(first, second), name


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("h", torch.zeros(4, 2, 3), ValueError),
        ("index", torch.zeros(4, 2), TypeError),
        ("index", torch.zeros(4, dtype=torch.long), ValueError),
        ("index", torch.zeros(5, 2, dtype=torch.long), ValueError),  # not the window's length
        ("index", torch.zeros(4, 2, dtype=torch.long, device="meta"), ValueError),
        ("gate", torch.zeros(4), ValueError),
        ("gate", torch.zeros(3, dtype=torch.float64), TypeError),
    ],
)
def test_a_bad_index_or_gate_is_named(name, value, error):
    arguments = dict(zip(NAMES, on("cpu", make_table(4, 3, 5)), strict=True))
    arguments |= {"index": torch.zeros(4, 2, dtype=torch.long), "window": 4}
    with pytest.raises(error, match=rf"\b{name}\b"):
        sk.spectral_filter(**arguments | {name: value})


def test_a_window_of_no_steps_is_refused():
    with pytest.raises(ValueError, match="index must have at least one step"):
        sk.spectral_filter(*make_table(4, 3, 5), index=torch.zeros(0, 2, dtype=torch.long))


def test_the_layer_learns_which_frequency_to_keep():
    """The target is the slow wave, and the fast one has the same size."""
    wave = torch.cos(torch.arange(8) * torch.tensor([[1], [3]]) * torch.pi / 4)[..., None, None]
    slow, fast = wave * torch.randn(2, 1, 64, 1)
    layer = sk.nn.SpectralFilter(1, gates=5)
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.01)
    for _ in range(100):
        optimiser.zero_grad()
        ((layer(slow + fast)[0] - slow).square().mean() + 0.001 * layer.openness()).backward()
        optimiser.step()
    assert layer.gate.round().tolist() == [0, 1, 0, 0, 0]
    layer.reset_parameters()
    assert layer.gate.tolist() == [0.5] * 5
    assert_close(layer.openness(), torch.tensor(5 * 0.5**0.5), "openness")
    layer.gate_weight.data.copy_(torch.tensor([-9.0, -9, -8, -9, -9]))
    assert_close(layer.gate, torch.tensor([0, 0, 0.5, 0, 0]), "the widest gate", 1e-4)


def test_the_price_alone_does_not_move_new_gates(device):
    layer = sk.nn.SpectralFilter(4, gates=5).to(device)
    layer.openness().backward()
    assert_close(layer.gate_weight.grad + 1, torch.ones(5), "the price's gradient")
