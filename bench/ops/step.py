"""One SILD training step in the paper's configuration: sampling, loss, gradients and Adam."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from bench.peers.model import PygSild
from bench.peers.spectral import Dft, Fft, Transform
from bench.spec import Candidate, Case, Context, Function, Op, Target
from sild import DynamicGraph, LinkData, NodeData, Settings
from sild.settings import PAPER
from sild.tasks import Task, make_task
from sild.training.step import Step

_SPLIT = (0.4, 0.6)  # where the labelled nodes' validation and test shares start


def setup(context: Context) -> Case:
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
    settings = replace(Settings(**PAPER), hidden=width, window=w.window, samples=w.samples)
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


def _task(case: Case) -> Task:
    return make_task(case.extras["data"], case.extras["settings"], case.context.device)


def _stepper(task: Task, model: nn.Module, loss: Callable[[], Tensor], mask: nn.Module) -> Function:
    step = Step(model, loss, task.settings)
    torch.manual_seed(0)
    return lambda: [step(), next(mask.parameters()).grad]  # type: ignore[list-item]


def ours(case: Case) -> Function:
    task = _task(case)
    assert task.model.filter is not None
    return _stepper(task, task.model, task.loss, task.model.filter)


def _peer(name: str, transform: Transform, compiled: bool) -> Candidate:
    def build(case: Case) -> Function:
        model = PygSild(task := _task(case), transform)
        return _stepper(task, model, model.loss(compiled), model.mask)

    return Candidate(name, build, compiled=compiled)


OPS = [
    Op(
        "step",
        setup,
        ours,
        peers=[_peer("PyG", Fft, False), _peer("PyG, compiled", Dft, True)],
        target=Target(cpu=8, gpu=10, memory=5),
        self_contained=True,
        tolerance=5e-3,  # The gradient compared passes through ReLUs, which rounding can flip.
    )
]
