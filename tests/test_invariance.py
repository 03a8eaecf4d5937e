"""invariance_loss against its definition in float64."""

import math
import random

import pytest
import torch
import torch.nn.functional as F

import sild_kernels as sk
from support import DTYPES, assert_close, poisoned_memory

# A form is the number of classes, or None for the binary loss.
FORMS = [None, 5]


def make_inputs(classes, P, S, scale=2.0, centre=0.0, spread=2.0):
    tail = () if classes is None else (classes,)
    logits = scale * (2 * torch.rand(P, *tail) - 1)
    variant_logits = centre + spread * (2 * torch.rand(S, *tail) - 1)
    return logits, variant_logits, torch.randint(classes or 2, (P,))


def define(logits, variant_logits, target):
    if logits.dim() == 1:
        loss, target = F.binary_cross_entropy_with_logits, target.double()
    else:
        loss = F.cross_entropy
    losses = torch.stack([loss(logits * gate, target) for gate in variant_logits.sigmoid()])
    # With saturated gates, the rounding of the plain mean spoils the gradient even in float64.
    return (losses - losses[0]).var()


def check(device, logits, variant_logits, target, dtype=torch.float32, upstream=1.7):
    ours = logits.detach().to(device, dtype).requires_grad_()
    variant_logits = variant_logits.to(dtype)
    exact = ours.detach().cpu().double().requires_grad_()
    expected = define(exact, variant_logits.double(), target)
    (upstream * expected).backward()
    with poisoned_memory():
        loss = sk.invariance_loss(ours, variant_logits.to(device), target.to(device))
        (upstream * loss).backward()
    assert loss.dtype == torch.promote_types(dtype, torch.float32)
    assert_close(loss, expected, "loss")
    assert_close(ours.grad, exact.grad, "grad of logits")


@pytest.mark.parametrize(
    ("logits", "variant_logits", "target"),
    [([math.log(9)], [0.0, 800.0], [0]), ([[0.0, math.log(9)]], [[0.0, 0], [0, 800]], [0])],
    ids=["binary", "classes"],
)
def test_gates_of_a_half_and_one(dense_device, logits, variant_logits, target):
    inputs = (torch.tensor(each, device=dense_device) for each in (logits, variant_logits, target))
    expected = (math.log(1 + 9) - math.log(1 + 3)) ** 2 / 2
    assert_close(sk.invariance_loss(*inputs), torch.tensor(expected), "loss")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("classes", "S"), [(None, 40), (5, 6)])
def test_dtypes(dense_device, classes, S, dtype):
    # The upstream gradient lifts the result clear of float16's subnormals.
    check(dense_device, *make_inputs(classes, 30, S), dtype, upstream=1024)


@pytest.mark.parametrize(
    "sizes",
    [
        (None, 1, 2),
        (None, 900, 3),
        (None, 300, 1000),
        (1, 4, 3),
        (2, 1, 2),
        (3, 5, 35),
        (23, 280, 2),
        (600, 2, 3),
    ],
    ids=str,
)
def test_sizes(dense_device, sizes):
    check(dense_device, *make_inputs(*sizes))


@pytest.mark.parametrize("scale", [0.1, 3, 100])
@pytest.mark.parametrize(("centre", "spread"), [(15, 1), (-15, 1), (0, 0.001), (0, 15)])
@pytest.mark.parametrize(("classes", "P", "S"), [(None, 200, 130), (5, 30, 6)])
def test_saturated_gates_and_large_logits(dense_device, classes, P, S, centre, spread, scale):
    check(dense_device, *make_inputs(classes, P, S, scale, centre, spread))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("centre", "spread"), [(15, 1), (5, 1), (0, 0.001)])
@pytest.mark.parametrize("offset", [28, 100, -1000])
def test_classes_that_compete_at_large_logits(dense_device, offset, centre, spread, dtype):
    logits, variant_logits, target = make_inputs(5, 30, 6, 2, centre, spread)
    check(dense_device, logits + offset, variant_logits, target, dtype)


quiet_infinities = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's


@quiet_infinities
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("lowest", [False, True], ids=["-inf", "lowest"])
def test_masked_classes(dense_device, lowest, dtype):
    logits, variant_logits, target = make_inputs(5, 30, 6)
    masked = (torch.rand(30, 5) < 0.4) & (F.one_hot(target, 5) == 0)
    logits = logits.to(dtype).masked_fill(masked, torch.finfo(dtype).min if lowest else -math.inf)
    check(dense_device, logits, variant_logits, target, dtype, upstream=1024)


@quiet_infinities
@pytest.mark.parametrize("S", [4, 60])
@pytest.mark.parametrize("op", [sk.invariance_loss, sk.reference.invariance_loss])
def test_infinite_logits_on_the_right_side_lose_nothing(dense_device, op, S):
    logits, variant_logits, target = make_inputs(None, 30, S)
    target[:2], logits[:2] = torch.tensor([0, 1]), torch.tensor([-math.inf, math.inf])
    exact = logits.double().clamp(-1e6, 1e6).requires_grad_()
    expected = define(exact, variant_logits.double(), target)
    logits = logits.to(dense_device).requires_grad_()
    loss = op(logits, variant_logits.to(dense_device), target.to(dense_device))
    assert_close(loss, expected, "loss")
    assert_close(*torch.autograd.grad([loss, expected], [logits, exact]), "grad of logits")


@quiet_infinities
@pytest.mark.parametrize("classes", FORMS)
def test_an_infinite_loss_has_no_variance(dense_device, classes):
    logits, variant_logits, target = (each.to(dense_device) for each in make_inputs(classes, 6, 3))
    target[0] = 1
    logits[(0, 1) if classes else 0] = -math.inf
    assert sk.invariance_loss(logits, variant_logits, target).isnan()


@pytest.mark.parametrize("classes", FORMS)
def test_confident_and_right_predictions(dense_device, classes):
    logits, variant_logits, target = make_inputs(classes, 30, 12, centre=4, spread=1)
    lead = 2 * target - 1 if classes is None else F.one_hot(target, classes)
    check(dense_device, logits + 12 * lead, variant_logits, target)


@pytest.mark.parametrize("first", [-1000.0, -math.inf, math.inf])
@pytest.mark.parametrize("classes", FORMS)
def test_one_gate_fully_shut_or_open(dense_device, classes, first):
    logits, variant_logits, target = make_inputs(classes, 20, 6)
    variant_logits[0] = first
    check(dense_device, logits, variant_logits, target)


@pytest.mark.parametrize("classes", FORMS)
def test_equal_gates_give_zero(dense_device, classes):
    inputs = make_inputs(classes, 20, 8, centre=0.3, spread=0)
    logits, variant_logits, target = (each.to(dense_device) for each in inputs)
    loss = sk.invariance_loss(logits.requires_grad_(), variant_logits, target)
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()


def test_changes_that_cancel_across_the_pairs(dense_device):
    logits, variant_logits, target = make_inputs(None, 200, 40, centre=-10, spread=1)
    # Under a gate near zero, each pair's loss moves against its twin's.
    logits = torch.cat([logits, -logits * (1 + 1e-4 * torch.randn(200))])
    check(dense_device, logits, variant_logits, target.repeat(2))


def test_soft_targets_and_logits_of_zero(dense_device):
    logits, variant_logits, _ = make_inputs(None, 50, 40)
    logits[::5] = 0
    check(dense_device, logits, variant_logits, torch.rand(50))


@pytest.mark.parametrize("seed", range(6))
def test_random_sizes(dense_device, seed):
    draw = random.Random(seed).randint
    sizes = (
        (draw(2, 40), draw(1, 30), draw(2, 8)) if seed % 2 else (None, draw(1, 600), draw(2, 200))
    )
    check(dense_device, *make_inputs(*sizes, draw(1, 20), draw(-6, 6), draw(1, 4)))


@pytest.mark.parametrize("classes", FORMS)
def test_strided_inputs_under_autocast(dense_device, classes):
    inputs = [each.to(dense_device) for each in make_inputs(classes, 40, 12)]
    logits, variant_logits, target = (each[1::2] for each in inputs)
    with torch.autocast(dense_device.type, torch.bfloat16):
        check(dense_device, logits, variant_logits.cpu(), target.cpu())
        loss = sk.invariance_loss(logits, variant_logits, target)
    expected = define(logits.double(), variant_logits.double(), target)
    assert_close(loss, expected, "loss")


@pytest.mark.parametrize("classes", FORMS)
def test_only_the_logits_get_a_gradient(dense_device, classes):
    logits, variant_logits, target = (each.to(dense_device) for each in make_inputs(classes, 6, 3))
    sk.invariance_loss(logits.requires_grad_(), variant_logits.requires_grad_(), target).backward()
    assert logits.grad.any()
    assert variant_logits.grad is None


@pytest.mark.parametrize(("classes", "S"), [(None, 40), (5, 3)])
def test_the_same_bits_on_every_run(dense_device, classes, S):
    inputs = make_inputs(classes, 100_000 if dense_device.type == "cuda" else 100, S)
    logits, variant_logits, target = (each.to(dense_device) for each in inputs)
    results = []
    for _ in range(2):
        loss = sk.invariance_loss(logits.requires_grad_(), variant_logits, target)
        results.append([loss, *torch.autograd.grad(loss, logits)])
    for name, first, second in zip(["loss", "grad of logits"], *results, strict=True):
        assert torch.equal(first, second), name


@pytest.mark.parametrize("spoiled", [0, 1], ids=["logits", "variant_logits"])
@pytest.mark.parametrize(("classes", "S"), [(None, 3), (None, 60), (5, 3)])
@pytest.mark.filterwarnings("ignore:All-NaN:RuntimeWarning", "ignore:invalid value:RuntimeWarning")
def test_a_nan_reaches_the_loss(dense_device, classes, S, spoiled):
    inputs = [each.to(dense_device) for each in make_inputs(classes, 6, S)]
    inputs[spoiled].view(-1)[-2] = math.nan
    assert sk.invariance_loss(*inputs).isnan()


@pytest.mark.parametrize("label", [-100, 5, 2**40])
@pytest.mark.filterwarnings("ignore:All-NaN:RuntimeWarning", "ignore:invalid value:RuntimeWarning")
def test_a_class_out_of_range(dense_device, label):
    logits, variant_logits, target = (each.to(dense_device) for each in make_inputs(5, 6, 3))
    target[4] = label
    with pytest.raises((IndexError, ValueError), match=rf"target.*{label}"):
        sk.invariance_loss(logits, variant_logits, target)
    loss = sk.invariance_loss(logits.requires_grad_(), variant_logits, target, validate=False)
    loss.backward()
    assert loss.isnan()
    assert logits.grad[4].isnan().all()


@pytest.mark.parametrize("classes", FORMS)
def test_second_derivatives_raise(dense_device, classes):
    logits, variant_logits, target = (each.to(dense_device) for each in make_inputs(classes, 6, 3))
    loss = sk.invariance_loss(logits.requires_grad_(), variant_logits, target)
    with pytest.raises(RuntimeError, match=r"second deriv|twice"):
        torch.autograd.grad(loss, logits, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize(
    ("classes", "name", "value", "error"),
    [
        (None, "logits", torch.zeros(0), ValueError),
        (None, "logits", torch.zeros(6, 2, 2), ValueError),
        (None, "logits", torch.zeros(6, dtype=torch.int64), TypeError),
        (None, "variant_logits", torch.zeros(1), ValueError),
        (None, "variant_logits", torch.zeros(3, 1), ValueError),
        (None, "variant_logits", torch.zeros(3, device="meta"), ValueError),
        (None, "target", torch.zeros(5), ValueError),
        (None, "target", torch.full((6,), 1.5), ValueError),
        (None, "target", torch.full((6,), math.nan), ValueError),
        (5, "variant_logits", torch.zeros(3, 4), ValueError),
        (5, "target", torch.zeros(6), TypeError),
    ],
)
def test_a_bad_argument_is_named(classes, name, value, error):
    names = ["logits", "variant_logits", "target"]
    arguments = dict(zip(names, make_inputs(classes, 6, 3), strict=True))
    with pytest.raises(error, match=rf"\b{name}\b"):
        sk.invariance_loss(**arguments | {name: value})
