"""A training step (sampling, loss, gradients, Adam) of the paper's model and the default one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bench.peers.model import Form, PygSild
from bench.peers.spectral import Dft, Fft
from bench.spec import Candidate, Case, Context, Function, Op, Target
from sild import DynamicGraph, LinkData, NodeData, Settings
from sild.settings import PAPER
from sild.tasks import Task, make_task
from sild.training.step import Step
from sild_kernels.nn import SpectralFilter

_SPLIT = (0.4, 0.6)  # where the labelled nodes' validation and test shares start


def setup(model: dict[str, Any], context: Context) -> Case:
    w, graph, (steps, nodes, width) = context.workload, context.graph, context.shape
    x, edges, counts = torch.randn(nodes, w.features), graph.edge_index.cpu(), graph.counts
    if not w.classes:  # The last snapshot needs links to predict, then come validation and test.
        extra = graph.snapshots()[counts.index(max(counts))].cpu()
        edges, counts = torch.cat([edges, extra, extra, extra], 1), [*counts, *[max(counts)] * 3]
    dynamic = DynamicGraph(x, edges, torch.tensor([0, *counts]).cumsum(0), one_way=True)
    data: LinkData | NodeData
    if w.classes:
        node, label = torch.arange(nodes), torch.randint(w.classes, (nodes,))
        split = torch.bucketize(torch.randperm(nodes), torch.tensor(_SPLIT) * nodes, right=True)
        data = NodeData(dynamic, node, label, split, w.classes)
    else:
        data = LinkData(dynamic, steps + 1, steps + 2, "all")
    settings = replace(Settings(**model), hidden=width, window=w.window, samples=w.samples)
    # The floor: two layers and the filter each read and write [T, N, D], forward and backward,
    # and each layer reads the edges three times.
    traffic = 4 * (12 * steps * nodes * width + 6 * graph.edges)
    sizes = {
        "T": steps,
        "N": nodes,
        "E": graph.edges,
        "D": width,
        "S": w.samples,
        **context.degrees,
    }
    return Case(context, sizes, extras={"data": data, "settings": settings}, other_bytes=traffic)


def _given(case: Case) -> tuple[LinkData | NodeData, Settings, torch.device]:
    return case.extras["data"], case.extras["settings"], case.context.device


def _stepper(
    task: Task, model: nn.Module, loss: Callable[[], Tensor], mask: SpectralFilter
) -> Function:
    if task.num_batches > 1:
        raise NotImplementedError(f"this graph trains in {task.num_batches} batches, not one step")
    step = Step(model, loss, task.settings, replay=task.replayable)
    torch.manual_seed(0)
    return lambda: [step(), mask.lin1.weight.grad]  # type: ignore[list-item]


def ours(case: Case) -> Function:
    task = make_task(*_given(case))
    assert task.model.filter is not None
    return _stepper(task, task.model, task.loss, task.model.filter)


def _build(form: Form, case: Case) -> Function:
    model = PygSild(*_given(case), form)
    return _stepper(model.task, model, model.loss(), model.mask)


def _peer(form: Form) -> Candidate:
    graph = {"loop": "PyG, loop", "blocks": "PyG"}.get(form.graph, form.graph)
    parts = (
        graph,
        "active rows" * form.active,
        "torch.fft" * (form.transform is Fft),
        form.compiled and f"{form.compiled} compiled",
    )
    return Candidate(", ".join(filter(None, parts)), partial(_build, form), bool(form.compiled))


def _op(name: str, model: dict[str, Any], best: str, *others: Form) -> Op:
    """Each form that wins for one of the step's ops is in some peer."""
    forms = [
        Form(best),
        Form(best, active=True),
        Form(best, Dft, "loss"),
        Form(best, Fft, "loss"),
        Form(best, Dft, "filter and loss"),
        *others,
        Form(best, Dft, "loss", active=True),
        Form(best, Dft, "filter and loss", active=True),
    ]
    return Op(
        name,
        partial(setup, model),
        ours,
        peers=[*map(_peer, forms)],
        today=partial(_build, Form("plain", Fft)),
        target=Target(cpu=12, gpu=12, cpu_least=5, memory=5),
        self_contained=True,
        tolerance=5e-3,  # The gradient compared passes through ReLUs, which rounding can flip.
    )


OPS = [
    _op(
        "step",
        PAPER,
        "loop",
        Form("blocks", Dft, "loss"),
        Form("blocks", Dft, "all"),
        Form("blocks", Dft, "loss", active=True),
    ),
    _op(
        "step_default",
        {},
        "embedding_bag",
        Form("CSR", Dft, "loss"),
        Form("CSR", Dft, "loss", active=True),
    ),
]
