"""What every op promises about the rest of PyTorch: compile, autocast, streams, CUDA graphs."""

import doctest
import importlib
import os
import shutil
import subprocess
import sys
import types

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import sild_kernels as sk
from conftest import needs_gpu
from sild_kernels import _backend
from support import ROOT, assert_close, random_edges

N, D = 30, 20


def cases(device, length=5):
    """Each op as a function of float tensors alone, with inputs for it."""
    edge_list = [random_edges(N, N, 40, hub=140).to(device) for _ in range(length)]
    graph = sk.snapshot_graph(edge_list, N, norm="gcn", self_loops=True)
    stamp = sk.stamp_graph(edge_list[0], torch.randint(4, (N,), device=device))
    pairs, label = edge_list[0], torch.randint(3, (N,), device=device)
    variant = torch.randn(40, 3, device=device)
    h, mlp = (length, N, D), [(8, 2 * D), (8,), (1, 8), (1,)]
    table = {
        "stamp": (lambda x: sk.stamp_aggregate(x, stamp), [(N, D)]),
        "spmm": (lambda x: sk.snapshot_spmm(x, graph), [h]),
        "bias": (lambda x, b: sk.snapshot_spmm(x, graph, bias=b), [h, (D,)]),
        "learned": (
            lambda x, w: sk.snapshot_spmm(x, graph, w.exp(), validate=not x.is_cuda),
            [(N, D), (graph.num_edges,)],
        ),
        "attention": (
            lambda *a: sk.snapshot_attention(*a, graph),
            [(length, N, 2, 10), (length, N, 2), (N, 2)],
        ),
        "edge scores": (
            lambda x, s, e: sk.snapshot_attention(x, s, s, graph, negative_slope=0.5, score_edge=e),
            [(length, N, 2, 10), (length, N, 2), (graph.num_edges, 2)],
        ),
        "batch": (lambda x, b: sk.snapshot_spmm(x, graph, bias=b), [(2, *h), (D,)]),
        "linear": (lambda *a: sk.linear(*a, relu=True), [(length, 500, D), (7, D), (7,)]),
        "edge_dot": (lambda a, b: sk.edge_dot(a, b, pairs, validate=False), [(N, D), (N, D)]),
        "narrow pairs": (lambda a, b: sk.edge_dot(a, b, pairs, validate=False), [(N, 3), (N, 3)]),
        "one table": (lambda a: sk.edge_dot(a, a, pairs, validate=False), [(N, D)]),
        "filter": (lambda *a: torch.stack(sk.spectral_filter(*a, tau=2.0)), [h, *mlp]),
        "window": (lambda *a: sk.spectral_filter(*a, window=3)[0], [h, *mlp]),
        "indexed": (
            lambda *a: sk.spectral_filter(*a[:-1], gate=a[-1], index=pairs - 3, validate=False)[0],
            [(N, D), *mlp, (2,)],
        ),
        "split": (lambda *a: torch.view_as_real(sk.spectral_split(*a)[1]), [h, *mlp]),
        "mask": (sk.spectral_mask, [h, (length // 2 + 1, N, 1)]),
        "classes": (
            lambda z: sk.invariance_loss(z, variant.to(z), label, validate=False),
            [(N, 3)],
        ),
        "binary": (
            lambda z: sk.invariance_loss(z, variant[:, 0].to(z), label > 0, validate=False),
            [(N,)],
        ),
    }
    return {
        name: (op, [(torch.randn(shape, device=device) / 2).requires_grad_() for shape in shapes])
        for name, (op, shapes) in table.items()
    }


NAMES = list(cases("cpu"))


def results(op, inputs):
    out = op(*inputs)
    upstream = torch.linspace(1, 2, out.numel(), device=out.device).view_as(out).to(out.dtype)
    return [out.detach(), *torch.autograd.grad(out, inputs, upstream)]


def assert_all_close(actual, expected, tolerance=1e-5):
    for number, (one, other) in enumerate(zip(actual, expected, strict=True)):
        assert_close(one, other, f"result {number}", tolerance)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.calls.append((op, args))
        return op(*args, **kwargs or {})


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
def test_inductor_compiles_every_op_as_one_graph(device):
    ops, groups = zip(*cases(device).values(), strict=True)

    def everything(*flat):
        rest = iter(flat)
        parts = [op(*[next(rest) for _ in group]) for op, group in zip(ops, groups, strict=True)]
        return torch.cat([part.flatten() for part in parts])

    inputs = [each for group in groups for each in group]
    compiled = torch.compile(everything, fullgraph=True)
    assert_all_close(results(compiled, inputs), results(everything, inputs))


def test_layers_compile_with_dynamic_shapes(device):
    layers = sk.nn.SnapshotGATConv(4, 3, 2), sk.nn.SnapshotGCNConv(6, 6), sk.nn.SpectralFilter(6)
    gat, gcn, mask = (layer.to(device) for layer in layers)

    def model(x, graph):
        return mask(gcn(gat(x, graph), graph))[0]

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for nodes in (9, 14, 4500):
        edges = [random_edges(nodes, nodes, 50).to(device) for _ in range(5)]
        graph = sk.snapshot_graph(edges, nodes, norm="gcn", self_loops=True)
        x = [torch.randn(nodes, 4, device=device, requires_grad=True)]
        assert_all_close(*(results(lambda x: f(x, graph), x) for f in (compiled, model)))  # noqa: B023


def test_another_release_does_not_share_compiled_graphs(tmp_path):
    copy = shutil.copytree(ROOT / "sild_kernels", tmp_path / "sild_kernels")
    script = "import sild_kernels, torch; print(torch.compiler.config.cache_key_tag)"
    env, tags = os.environ | {"TORCH_COMPILE_CACHE_KEY_TAG": "own"}, []
    for edit in ("", "", "# changed"):
        with (copy / "_gather.py").open("a") as file:
            file.write(edit)
        tags.append(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env))
    assert tags[0] == tags[1] != tags[2]
    assert tags[0].startswith(b"own")


def test_the_one_call_form_works_inside_a_compiled_model():
    edges, time, x = random_edges(N, N, 90), torch.randint(3, (N,)), torch.randn(N, 2)
    compiled = torch.compile(lambda x: sk.stamp_aggregate(x + 1, edges, time), backend="aot_eager")
    assert_close(compiled(x), sk.reference.stamp_aggregate(x.double() + 1, edges, time), "out")


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(device, name):
    case = cases(device)[name]
    with Recorder() as recorder:
        results(*case)
    ours = {op: args for op, args in reversed(recorder.calls) if op.namespace == "sild_kernels"}
    assert ours
    for op, args in ours.items():
        learns = "backward" not in op.name()

        def fresh(arg, learns=learns):
            if not isinstance(arg, torch.Tensor):
                return arg
            return arg.detach().clone().requires_grad_(learns and arg.dtype == torch.float32)

        args = [fresh(arg) for arg in args]
        if op.name().endswith("invariance_loss"):  # Its state is only partly written.
            checks = "test_schema", "test_autograd_registration", "test_faketensor"
            torch.library.opcheck(op, args, test_utils=checks)
        else:
            torch.library.opcheck(op, args)


@pytest.mark.parametrize("name", NAMES)
def test_the_work_launched_does_not_grow_with_t(device, name):
    counts = []
    for length in (4, 12):
        case = cases(device, length)[name]
        with Recorder() as recorder:
            results(*case)
        counts.append(len(recorder.calls))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("name", NAMES)
def test_autocast_keeps_float32_inputs_exact(device, name):
    op, inputs = cases(device)[name]
    with torch.autocast(device.type, torch.bfloat16):
        inside = results(op, inputs)
    assert_all_close(inside, results(op, inputs), 0)


def test_layers_under_autocast(device):
    graph = sk.snapshot_graph([random_edges(N, N, 90)] * 4, N, self_loops=True).to(device)
    gat, mask = sk.nn.SnapshotGATConv(4, 4, 2).to(device), sk.nn.SpectralFilter(8).to(device)
    x = torch.randn(N, 4, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        out = mask(gat(x, graph))[0]
    out.sum().backward()
    assert out.dtype == torch.bfloat16
    assert mask.lin1.weight.grad.dtype == torch.float32
    assert_close(out, mask(gat(x, graph))[0], "out", 2e-2)


@pytest.mark.parametrize("name", NAMES)
def test_threads_do_not_change_the_bits(name):
    op, inputs = cases("cpu", 64)[name]
    before, runs = torch.get_num_threads(), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        runs.append(results(op, inputs))
    torch.set_num_threads(before)
    assert_all_close(*runs, 0)


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_serves_a_device_with_no_kernels(monkeypatch, name):

    def in_float64():  # Two float32 sums that nearly cancel need not agree.
        torch.manual_seed(0)
        op, inputs = cases("cpu")[name]
        return results(op, [each.detach().double().requires_grad_() for each in inputs])

    expected = in_float64()
    monkeypatch.setattr(_backend, "sparse_path", lambda device: "reference")
    monkeypatch.setattr(_backend, "dense_path", lambda device: "reference")
    # The CPU prepares the graphs of such a device, and runs nothing else.
    preparing = {
        k: getattr(_backend.native.cpu, k) for k in ("sort_edges", "plan_hubs", "stamp_weights")
    }
    monkeypatch.setattr(_backend.native, "cpu", types.SimpleNamespace(**preparing))
    assert_all_close(in_float64(), expected, 1e-11)


def test_the_fallback_warns_once_and_names_the_remedy():
    with pytest.warns(UserWarning, match="move the tensors") as caught:
        paths = [
            choose(torch.device("xpu")) for choose in (_backend.sparse_path, _backend.dense_path)
        ]
    assert paths == ["reference"] * 2
    assert len(caught) == 1
    assert "move the tensors" in sk.build_info("xpu")["devices"]["xpu"]["reason"]


def test_meta_tensors_give_shapes():
    graph = sk.snapshot_graph([random_edges(N, N, 9)] * 2, N).to("meta")
    assert sk.snapshot_spmm(torch.empty(N, 3, device="meta"), graph).shape == (2, N, 3)


PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (sk, sk.nn, sk.reference, importlib.import_module("sild_kernels.pyg"))
    for name in module.__all__
    if callable(value := getattr(module, name))
}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example_that_runs(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(PUBLIC[name]):
        runner.run(example)
    assert runner.tries
    assert not runner.failures


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_slow_producer_on_a_side_stream(name):
    op, inputs = cases("cuda")[name]
    new = [torch.randn_like(each).requires_grad_() for each in inputs]
    expected = results(op, new)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        for each, value in zip(inputs, new, strict=True):
            each.detach().copy_(value)
        actual = results(op, inputs)
    torch.cuda.synchronize()
    assert_all_close(actual, expected, 0)


def capture(function):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(graph, stream=stream):
        return graph, function()


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
def test_cuda_graph_replay_with_new_values(name):
    op, inputs = cases("cuda")[name]
    graph, actual = capture(lambda: results(op, inputs))
    for each in inputs:
        each.detach().normal_()
    graph.replay()
    assert_all_close(actual, results(op, [each.detach().requires_grad_() for each in inputs]), 0)


@needs_gpu
def test_each_replay_draws_a_new_dropout_mask():
    snapshots = sk.snapshot_graph([random_edges(N, N, 200)], N).to("cuda")
    x, score = torch.randn(N, 1, 4, device="cuda"), torch.zeros(N, 1, device="cuda")
    graph, out = capture(lambda: sk.snapshot_attention(x, score, score, snapshots, dropout=0.5))
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(out, first)


@needs_gpu
def test_mixed_devices_raise_and_the_process_goes_on():
    graph = sk.stamp_graph(torch.tensor([[0], [1]]), torch.zeros(2))
    with pytest.raises(ValueError, match="x is on cuda:0 but the graph is on cpu"):
        sk.stamp_aggregate(torch.ones(2, device="cuda:0"), graph)
    assert sk.stamp_aggregate(torch.ones(2, device="cuda"), graph.to("cuda")).tolist() == [0, 1]
    assert sk.build_info("cuda:0")["devices"]["cuda:0"] == {"sparse": "cuda", "dense": "triton"}
