"""Run under torchrun by test_distributed.py: compares each rank with a single process."""

import pytest
import torch
import torch.distributed as dist

import sild
import sild_kernels as sk
from sild.graphs.shards import sum_gradients
from sild.models import inputs
from sild.tasks import make_task
from support import assert_close, random_edges
from toys import community_events, link_data, node_data


def few_links():
    graph = sild.DynamicGraph.from_events(*community_events(length=5, events=24), 5)
    return sild.LinkData(graph, 3, 4, "all")


CASES = [
    (link_data, {"invariance": 10.0}),
    (link_data, {"backbone": "gat", "pair_features": False, "score": "dot", "invariance": 10.0}),
    (lambda: link_data(directed=True), {"model": "egcn", "objective": "vrex"}),
    (lambda: link_data(length=4), {"stamp": True}),  # It trains on one snapshot.
    (lambda: link_data(length=4), {"activity": False, "model": "gcrn"}),
    (link_data, {"train_for": "rank", "invariance": 10.0, "refit": True}),
    # An untrained DySAT's rows are nearly parallel, so a cosine's gradient would lose its digits.
    (link_data, {"train_for": "rank", "model": "dysat", "objective": "vrex", "score": "dot"}),
    (node_data, {"invariance": 10.0}),
    (lambda: node_data(timed=True), {"backbone": "gcn"}),
    (few_links, {"most_values": 16 * 20}),  # Some batches have fewer links than there are ranks.
    (few_links, {"most_values": 16 * 20, "pair_features": False}),
    (node_data, {"most_values": 16 * 100, "layers": 1}),
    (lambda: node_data(timed=True), {"model": "dysat", "objective": "groupdro"}),
]


def observe(make, changes):
    changes = dict(changes)
    inputs._MOST_VALUES = changes.pop("most_values", 2**26)
    settings = sild.Settings(epochs=4, **changes)
    task = make_task(make(), settings, torch.device("cpu"))
    loss = task.loss()
    loss.backward()
    sum_gradients(task.model)
    grads = torch.cat([p.grad.flatten() for p in task.model.parameters() if p.grad is not None])
    return loss, grads, sild.train(make(), settings, device="cpu", progress_bar=False)


def check_stamp(variant, bounds):
    torch.manual_seed(0)
    edges, time = random_edges(50, 50, 300, hub=200), torch.randint(6, (50,))
    x, upstream = torch.randn(2, 50, 3)
    expected = sk.reference.stamp_aggregate(
        exact := x.double().requires_grad_(), edges, time, variant
    )
    expected.backward(upstream.double())
    own = slice(*bounds[dist.get_rank() :][:2])
    mine = edges[:, (edges[1] >= own.start) & (edges[1] < own.stop)]
    rows = x[own].requires_grad_()
    out = sk.ShardedStampGraph(mine, time, bounds, variant).aggregate(rows)
    out.backward(upstream[own])
    assert_close(out, expected[own], "out")
    assert_close(rows.grad, exact.grad[own], "grad of x")


if __name__ == "__main__":
    alone = [observe(*case) for case in CASES]
    dist.init_process_group("gloo")
    for case, (loss, grads, metrics) in zip(CASES, alone, strict=True):
        shared = observe(*case)
        assert_close(shared[0], loss, f"loss of {case}")
        assert_close(shared[1], grads, f"gradients of {case}")
        assert shared[2]["curves"]["loss"] == pytest.approx(metrics["curves"]["loss"], rel=1e-4)
        assert shared[2]["test"] == pytest.approx(metrics["test"], abs=1e-3)
        assert shared[2]["untrained"] == pytest.approx(metrics["untrained"], abs=1e-6)
    for variant in ("stamp", "mag"):
        check_stamp(variant, [0, 17, 50] if dist.get_world_size() == 2 else [0, 17, 17, 50])
    dist.destroy_process_group()
