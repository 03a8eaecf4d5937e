"""The models and the trainer."""

import dataclasses
import types

import pytest
import torch

import sild
from bench.peers.model import Form, PygSild
from bench.peers.spectral import Dft, Fft
from conftest import needs_gpu
from sild import DynamicGraph, LinkData, NodeData, Settings
from sild.graphs.rows import Edges
from sild.models.objectives import Environments, cross_entropy
from sild.models.registry import OBJECTIVES
from sild.settings import PAPER
from sild.tasks import make_task
from sild.training.loop import fit
from sild.training.step import Step
from support import assert_close, random_edges
from toys import hub_labels, hub_links, link_data, node_data

CPU = torch.device("cpu")
VARIANTS = [
    {},
    {"backbone": "gcn", "stamp": True},
    {"backbone": "gat", "heads": 2, "dropout": 0.2},
    {"backbone": "dida"},
    {"mask": False},
    {"invariance": 0.0},
    {"model": "gcrn", "objective": "irm"},
    {"model": "egcn", "objective": "vrex"},
    {"model": "dysat", "objective": "groupdro"},
    {"model": "dida"},
]


def train(data, device="cpu", **settings):
    return sild.train(data, Settings(**settings), device=device, progress_bar=False)


@pytest.mark.parametrize("make", [link_data, node_data])
@pytest.mark.parametrize(
    ("model", "form"),
    [
        (PAPER | {"heads": 2}, Form("blocks", Fft)),
        (PAPER | {"heads": 2}, Form("loop", Dft)),
        (PAPER | {"heads": 2}, Form("loop", Dft, active=True)),
        ({}, Form("plain", Fft)),
        ({}, Form("CSR", Dft, active=True)),
        ({}, Form("embedding_bag", Dft)),
    ],
)
def test_the_fused_model_follows_pygs_loss_curve(device, make, model, form):
    settings = Settings(**model | {"invariance": 10.0, "window": 4})
    task = make_task(make(), settings, device)
    twin, curves = PygSild(make(), settings, device, form), []
    for model, loss in ((twin, twin.loss()), (task.model, task.loss)):
        torch.manual_seed(1)
        step = Step(model, loss, settings, replay=False)
        curves.append(torch.stack([step() for _ in range(15)]))
    assert curves[0][-1] < 0.95 * curves[0][0]
    torch.testing.assert_close(curves[1], curves[0], rtol=1e-4, atol=0)


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_each_model_learns_links_and_classes(device, changes):
    assert train(hub_links(), device, epochs=40, pair_features=False, **changes)["test"] > 0.85
    assert train(hub_labels(), device, epochs=40, **changes)["test"] > 0.85


def test_those_tasks_cannot_be_solved_without_messages(monkeypatch):
    monkeypatch.setattr(Edges, "into", lambda edges, rows: Edges(edges.ends[:, :0]))
    assert train(hub_links(), epochs=40, pair_features=False)["test"] < 0.6  # Chance is 0.5,
    assert train(hub_labels(), epochs=40)["test"] < 0.4  # and 0.25.


@pytest.mark.parametrize("changes", VARIANTS, ids=str)
def test_link_embeddings_ignore_later_snapshots(changes):
    data = link_data()
    task = make_task(data, Settings(**changes), CPU)

    def embedded(length):
        asked = torch.cartesian_prod(torch.arange(length), torch.arange(data.graph.num_nodes))
        cells = task.snapshots.cells(*asked.t(), task.model.window)
        return task.model.eval().embed(cells)[0][cells.place]

    short, long = embedded(3), embedded(7)
    assert_close(long[: len(short)], short, "embeddings")


def test_training_and_validation_ignore_the_test_snapshots():
    data = link_data()
    graph, other = data.graph, link_data()
    later = slice(int(graph.ptr[data.test_start]), None)
    other.graph.links[:, later] = random_edges(61, 61, graph.links[:, later].shape[1]).sort(0)[0]
    first, second = (train(each, epochs=5) for each in (data, other))
    assert first["curves"] == second["curves"]
    assert first["test"] != second["test"]


@pytest.mark.parametrize("negatives", ["known", "active"])
@pytest.mark.parametrize("nodes", [300, 20_000])
def test_independent_random_snapshots_score_a_half(negatives, nodes):
    edges, snapshot = random_edges(nodes, nodes, 24_000), torch.randint(8, (24_000,))
    graph = DynamicGraph.from_events(torch.zeros(nodes, 0), edges, snapshot, 8)
    metrics = train(LinkData(graph, 5, 6, negatives), epochs=15)
    for score in (metrics["test"], *metrics["untrained"].values()):
        assert score == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("make", [link_data, node_data])
def test_a_seed_decides_the_metrics_and_leaves_the_callers_generator(device, make):
    data = make()
    before = torch.get_rng_state()
    first, again, other = (train(data, device, epochs=6, seed=seed) for seed in (3, 3, 4))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), before)


def test_early_stopping_keeps_the_best_epoch():
    metrics = train(link_data(), patience=3, lr=0.1)
    scores = metrics["curves"]["val"]
    assert len(scores) == metrics["best_epoch"] + 3
    assert metrics["val"] == max(scores) == scores[metrics["best_epoch"] - 1]
    assert metrics["test"] == train(link_data(), epochs=metrics["best_epoch"], lr=0.1)["test"]


@pytest.mark.parametrize(("plateau", "epochs"), [(float("inf"), 7), (3, 5)])
def test_a_tie_renews_the_patience_up_to_the_plateau(plateau, epochs):
    model, scores = torch.nn.Linear(1, 1), iter([0.1, 0.5, 0.5, 0.4, 0.5, 0.3, 0.3, 0.9])
    task = types.SimpleNamespace(
        settings=Settings(patience=2),
        num_batches=1,
        replayable=False,
        loss=lambda: model.weight.sum(),
        validate=lambda: torch.tensor(next(scores)),
    )
    how = {"resumable": True, "replay": False, "show": False, "plateau": plateau}
    progress = fit(task, torch.nn.ModuleDict({"model": model}), **how)
    assert (len(progress.scores), progress.best_epoch) == (epochs, 5)


def test_the_variant_classifier_trains_apart():
    task = make_task(node_data(), Settings(), CPU)
    _, variant = task.train.part_logits(0, variant=True)
    variant.sum().backward()
    trained = {
        name.split(".")[0] for name, each in task.model.named_parameters() if each.grad is not None
    }
    assert trained == {"f_var"}


@pytest.mark.parametrize("shape", [(12,), (12, 3)])
def test_objectives_follow_their_definitions(shape):
    logits, environment = torch.randn(shape), torch.arange(12) % 3
    target = torch.randint(2, (12,)).to(torch.float if len(shape) == 1 else torch.long)
    scale = torch.ones(3, requires_grad=True)
    risks = torch.stack(
        [cross_entropy(scale[e] * logits[e::3], target[e::3]).mean() for e in range(3)]
    )
    expected = {
        "irm": risks.mean() + 2 * torch.autograd.grad(risks.sum(), scale)[0].square().mean(),
        "vrex": risks.mean() + 2 * risks.var(),
        "groupdro": (2 * risks).softmax(0) @ risks,
    }
    for name, value in expected.items():
        assert_close(OBJECTIVES[name](logits, target, Environments(environment, 2.0)), value, name)


def test_directed_links_are_scored_apart():
    edges = random_edges(40, 40, 1500).sort(0)[0]
    x = torch.linspace(0, 1, 40)[:, None]
    graph = DynamicGraph.from_events(x, edges, torch.randint(6, (1500,)), 6, directed=True)
    assert train(LinkData(graph, 4, 5, "all"), epochs=40, pair_features=False)["test"] > 0.75


def test_settings_that_cannot_work_are_named():
    weighted = link_data()
    weighted.graph = dataclasses.replace(
        weighted.graph, weight=torch.ones(weighted.graph.links.shape[1])
    )
    for data, changes, message in (
        (link_data(), {"heads": 3}, "multiple of heads"),
        (link_data(), {"lr": 1e30}, "diverged"),
        (node_data(), {"objective": "irm"}, "at least two snapshots"),
        (weighted, {"backbone": "gat"}, "no edge weights"),
    ):
        with pytest.raises(ValueError, match=message):
            train(data, **changes)


@needs_gpu
@pytest.mark.parametrize("make", [link_data, node_data])
def test_cuda_graph_replay_changes_nothing(make):
    runs = [
        sild.train(make(), Settings(epochs=8), device="cuda", cuda_graph=on) for on in (True, False)
    ]
    assert runs[0]["curves"]["loss"] == pytest.approx(runs[1]["curves"]["loss"], rel=1e-5)


@pytest.mark.parametrize("changes", [{}, {"backbone": "gat"}, {"model": "dida"}], ids=str)
@pytest.mark.parametrize("step", [1, -1])
def test_directed_messages_are_told_apart(changes, step):
    """On a ring, a node's label is the feature of the neighbour on one side."""
    node, bits = torch.arange(300), torch.randint(2, (300,))
    ring = torch.stack([node, node.roll(-1)]).repeat(1, 2)
    graph = DynamicGraph.from_events(
        bits[:, None], ring, torch.arange(600) // 300, 2, directed=True
    )
    data = NodeData(graph, node, bits.roll(step), node % 3, 2)
    assert train(data, epochs=60, **changes)["test"] > 0.95


def test_an_event_of_weight_0_is_no_link():
    edges, when = torch.tensor([[0, 1], [1, 2]]), torch.zeros(2, dtype=torch.long)
    graph = DynamicGraph.from_events(torch.zeros(3, 0), edges, when, 1, torch.tensor([0.0, 2.0]))
    assert (graph.links.tolist(), graph.weight.tolist()) == ([[1], [2]], [2])
