"""Under every transform of PyTorch's, an op gives the right answer or says that it cannot."""

import io
import re

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import sild_kernels as sk
from sild_kernels import _library, _transforms, _untraced
from support import assert_close, random_edges
from test_torch_features import NAMES, D, N, assert_all_close, cases, results

OTHERS = ["attention", "edge scores", "filter", "window", "indexed", "split", "classes", "binary"]
LINEAR = [name for name in NAMES if name not in OTHERS] + ["one call", "layer"]


@pytest.fixture(params=["fast", "public"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(_transforms, "FAST", request.param == "fast")


def case(name, dtype=torch.float32):
    edges, time = random_edges(N, N, 90), torch.randint(3, (N,))
    conv = sk.nn.StampConv(D, 3).to(dtype) if name == "layer" else None
    op, inputs = {
        "one call": (lambda x: sk.stamp_aggregate(x, edges + 0, time), [torch.randn(N, D)]),
        "layer": (lambda x: conv(x, edges, time), [torch.randn(N, D)]),
        **cases("cpu"),
    }[name]
    return op, tuple(each.detach().to(dtype) for each in inputs)


def leaves(inputs):
    return [each.clone().requires_grad_() for each in inputs]


def random_like(inputs):
    return tuple(map(torch.randn_like, inputs))


def difference(function, inputs, tangents, step=1e-5):
    """The central difference, whose error in float64 is about the step's square."""
    moved = [[x + s * t for x, t in zip(inputs, tangents, strict=True)] for s in (step, -step)]
    return (function(*moved[0]) - function(*moved[1])) / (2 * step)


@pytest.mark.parametrize("name", LINEAR)
def test_forward_mode_gives_the_derivative(either_path, name):
    op, inputs = case(name, torch.float64)
    tangents = random_like(inputs)
    expected = difference(op, inputs, tangents)
    assert_close(func.jvp(op, inputs, tangents)[1], expected, "jvp", 1e-8)
    with torch.no_grad(), forward_ad.dual_level():
        out = op(*map(forward_ad.make_dual, inputs, tangents))
        assert_close(forward_ad.unpack_dual(out).tangent, expected, "dual", 1e-8)
    only_last = lambda last: op(*inputs[:-1], last)  # noqa: E731
    expected = difference(only_last, inputs[-1:], tangents[-1:])
    assert_close(func.jvp(only_last, inputs[-1:], tangents[-1:])[1], expected, "last", 1e-8)


@pytest.mark.parametrize("name", LINEAR)
def test_the_two_modes_nest_either_way(name):
    op, inputs = case(name, torch.float64)
    inner, outer = random_like(inputs), random_like(inputs)
    loss = lambda *a: op(*a).sin().sum()  # noqa: E731
    slope = lambda *a: func.jvp(loss, a, inner)[1]  # noqa: E731
    every = tuple(range(len(inputs)))

    def dot(grads, tangents):
        return sum((grad * tangent).sum() for grad, tangent in zip(grads, tangents, strict=True))

    expected = difference(slope, inputs, outer, 1e-6)
    for order, value in {
        "forward twice": func.jvp(slope, inputs, outer)[1],
        "reverse of forward": dot(func.grad(slope, every)(*inputs), outer),
        "forward of reverse": dot(func.jvp(func.grad(loss, every), inputs, outer)[1], inner),
    }.items():
        assert_close(value, expected, order, 1e-6)


def test_a_tangent_of_another_dtype():
    op, (x, weight) = case("learned")
    tangent = torch.randn_like(x).double()
    with forward_ad.dual_level():
        out = forward_ad.unpack_dual(op(forward_ad.make_dual(x, tangent), weight)).tangent
    assert_close(out, op(tangent.float(), weight), "tangent", 1e-5)


@pytest.mark.parametrize("name", OTHERS)
def test_the_other_ops_refuse_forward_mode(either_path, name):
    op, inputs = case(name)
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        func.jvp(op, inputs, inputs)


@pytest.mark.parametrize("name", LINEAR + OTHERS)
def test_vjp_is_the_backward_pass(either_path, name):
    op, inputs = case(name)
    out, pull = func.vjp(op, *inputs)
    upstream, own = torch.randn_like(out), leaves(inputs)
    assert_all_close(pull(upstream), torch.autograd.grad(op(*own), own, upstream))


@pytest.mark.parametrize("name", LINEAR + OTHERS)
def test_vmap_over_each_input_and_gradients_through_it(name):
    op, inputs = case(name)
    for position, value in enumerate(inputs):
        axes = tuple(-1 if each is value else None for each in inputs)
        batched = [*inputs[:position], torch.randn(*value.shape, 2) / 2, *inputs[position + 1 :]]

        def in_turn(*a, position=position):
            members = a[position].unbind(-1)
            return torch.stack([op(*a[:position], each, *a[position + 1 :]) for each in members])

        assert_all_close(*(results(f, leaves(batched)) for f in (torch.vmap(op, axes), in_turn)))


@pytest.mark.parametrize("name", LINEAR)
def test_jacobians(name):
    op, inputs = case(name)
    few = lambda *a: op(*a).flatten()[-3:]  # noqa: E731
    expected = torch.autograd.functional.jacobian(few, inputs)
    assert_all_close(func.jacrev(few, tuple(range(len(inputs))))(*inputs), expected)
    start, *rest = inputs
    along = lambda scales: few(start * scales[0] + scales[1], *rest)  # noqa: E731
    assert_close(func.jacfwd(along)(torch.ones(2)), func.jacrev(along)(torch.ones(2)), "jacfwd")


def test_a_graph_can_be_an_argument_of_a_transform():
    graph, x = sk.snapshot_graph([random_edges(N, N, 90)] * 2, N), torch.randn(3, N, 2)
    loss = lambda x, graph: sk.snapshot_spmm(x, graph).square().sum()  # noqa: E731
    grads = torch.vmap(func.grad(loss), (0, None))(x, graph)
    assert_close(grads[1], torch.autograd.grad(loss(own := leaves(x)[1], graph), own)[0], "grad")


def test_a_graphs_fixed_parts_refuse_transforms():
    edges, x, weight = random_edges(N, N, 9), torch.ones(N, 1), torch.ones(9)
    loss = lambda w, x=x: sk.snapshot_spmm(x, sk.snapshot_graph([edges], N, [2 * w])).sum()  # noqa: E731
    for transformed in (
        func.grad(loss),
        func.jacfwd(loss),
        func.grad(lambda w: func.grad(loss, 1)(w, x).sum()),
    ):
        with pytest.raises(ValueError, match="pass learned weights"):
            transformed(weight)
    with pytest.raises(ValueError, match="cannot map over a graph's edges, times"):
        torch.vmap(lambda time: sk.stamp_aggregate(x, edges, time))(torch.zeros(2, N))


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", **options)


def test_vmap_inside_torch_compile():
    op, (x, bias) = case("bias")
    inputs = leaves([torch.stack([x, x.square()]), bias])
    mapped = torch.vmap(op, (0, None))
    assert_all_close(results(compiled(mapped, fullgraph=True), inputs), results(mapped, inputs))


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
@pytest.mark.parametrize("transform", [func.jacfwd, func.jacrev])
def test_derivatives_inside_torch_compile_are_right_or_raise(either_path, transform):
    op, (x,) = case("stamp")
    try:
        jacobian = compiled(transform(lambda scale: op(x * scale).sum(0)))(torch.ones(()))
    except RuntimeError as error:
        assert re.search("no forward-mode derivative|setup_context", str(error))
    else:
        assert_close(jacobian, op(x).sum(0), "jacobian")


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
@pytest.mark.parametrize("name", LINEAR + OTHERS)
def test_jit_trace_is_refused(name):
    with pytest.raises(RuntimeError, match=r"use torch\.export"):
        if name == "layer":
            inputs = torch.ones(N, D), random_edges(N, N, 90), torch.zeros(N)
            torch.jit.trace(sk.nn.StampConv(D, 3), inputs)
        else:
            torch.jit.trace(*case(name))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stamp, self.gcn = sk.nn.StampConv(3, 4), sk.nn.SnapshotGCNConv(4, 4)
        self.gat, self.filter = sk.nn.SnapshotGATConv(4, 2, 2), sk.nn.SpectralFilter(4)

    def forward(self, x, stamp, graph, time=None):
        return self.filter(self.gat(self.gcn(self.stamp(x, stamp, time), graph), graph))[0]


def model_inputs(edges, nodes=N):
    graph = sk.snapshot_graph([edges, edges.flip(0)], nodes, norm="gcn", self_loops=True)
    return torch.randn(nodes, 3), sk.stamp_graph(edges, torch.randint(3, (nodes,))), graph


@pytest.mark.parametrize("strict", [False, True])
def test_export_takes_prepared_graphs_as_inputs(strict):
    model, edges = Model(), random_edges(N, N, 90)
    program = torch.export.export(model, model_inputs(edges), strict=strict)
    torch.export.save(program, file := io.BytesIO())
    exported, other = torch.export.load(file).module(), model_inputs((edges + 1) % N)
    assert_close(exported(*other), model(*other), "out")
    with pytest.raises((AssertionError, RuntimeError), match=r"(?i)guard|expected"):
        exported(*model_inputs(edges, N + 1))
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        func.jvp(lambda x: exported(x, *other[1:]), other[:1], other[:1])


def test_one_exported_program_serves_graphs_of_other_sizes():
    model, examples = Model(), torch.export.AdditionalInputs()
    inputs = [model_inputs(random_edges(N, N, 90 * k, hub=300 * k)) for k in (1, 2, 3)]
    for each in inputs[:2]:
        examples.add(each)
    exported = torch.export.export(model, inputs[0], dynamic_shapes=examples).module()
    assert_close(exported(*inputs[2]), model(*inputs[2]), "out")


def test_preparing_cannot_be_recorded():
    edges = random_edges(N, N, 90)
    x, _, graph = model_inputs(edges)
    inputs = x, edges, graph, torch.zeros(N)
    with pytest.raises(RuntimeError, match="prepare it first"):
        torch.export.export(Model(), inputs)
    with pytest.raises(RuntimeError, match="prepare it first"):
        make_fx(lambda x, edges: sk.stamp_aggregate(x, edges, inputs[-1]))(x, edges)


@pytest.mark.parametrize("name", NAMES)
def test_a_gradient_of_zeros_that_has_no_memory(name):
    op, inputs = cases("cpu")[name]
    assert not any(grad.any() for grad in torch.autograd.grad(op(*inputs).sgn().sum(), inputs))


def test_a_tensor_that_wraps_others_never_reaches_a_kernel():
    op, (h, mask) = case("mask")
    with torch.no_grad(), pytest.raises(TypeError, match=r"needs a plain tensor.*TwoTensor"):
        op(h, TwoTensor(mask, mask))


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch._C, "_len_torch_dispatch_stack"),
        (torch._C, "_are_functorch_transforms_active"),
        (forward_ad, "_current_level"),
        (_transforms, "Function"),  # whose base class has the `apply`
    ],
)
def test_every_op_runs_without_one_of_torchs_private_names(monkeypatch, owner, name):
    table = [case(each) for each in LINEAR + OTHERS]
    expected = [results(op, leaves(inputs)) for op, inputs in table]
    assert _transforms._has_private_names()
    with monkeypatch.context() as patch:
        if owner is _transforms:
            patch.setattr(owner, name, type("Function", (), {}))
        else:
            patch.delattr(owner, name)
        found = _transforms._has_private_names()
    assert not found
    # Torch itself still needs the names, so only this package loses sight of them.
    monkeypatch.setattr(_transforms, "FAST", found)
    for module in (_library, _transforms, _untraced):
        monkeypatch.setattr(module, "torch", Without(torch, "_C"))
        monkeypatch.setattr(module, "forward_ad", Without(forward_ad, "_current_level"), False)
    for (op, inputs), wanted in zip(table, expected, strict=True):
        assert_all_close(results(op, leaves(inputs)), wanted)


class Without:
    def __init__(self, module, name):
        vars(self).update({key: value for key, value in vars(module).items() if key != name})
