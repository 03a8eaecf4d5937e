"""A model over the field of some cells gives what it gives over all cells."""

import dataclasses

import pytest
import torch

import sild
from sild import DynamicGraph, LinkData, Settings
from sild.graphs.activity import HORIZON
from sild.models import inputs
from sild.models.heads import LinkModel
from sild.models.inputs import Snapshots, has_two_ways
from sild.settings import PAPER
from sild.tasks import make_task, negatives
from support import assert_close, random_edges
from toys import every_cell, link_data, node_data

CPU, N = torch.device("cpu"), 23
MODELS = [
    {},
    {"activity": False, "layers": 3},
    {"layers": 1, "mask": False},
    {"root": False, "window": 2},
    PAPER,
    {"backbone": "gat", "heads": 2, "window": 1},
    {"backbone": "gcn", "activity": False, "layers": 3},
    {"backbone": "gcn", "stamp": True},
    {"stamp": True, "activity": False},
]
GRAPHS = {
    "narrow": {"width": 1},
    "wide and directed": {"width": 40, "directed": True},
    "weighted": {"width": 40, "weighted": True},
    "one way": {"width": 2, "directed": True, "one_way": True},
    "changing features": {"width": 3, "changes": True},
}


def bursts(width, weighted=False, changes=False, **kind):
    """Links in three bursts, with a long and a short silence. Three nodes have none."""
    length = HORIZON + 40
    snapshot = torch.randint(5, (150,)) + torch.tensor([0, 12, length - 7]).repeat(50)
    x, weight = torch.randn(*[length] * changes, N, width), torch.rand(150) if weighted else None
    edges = random_edges(N - 3, N - 3, 150)
    return DynamicGraph.from_events(x, edges, snapshot, length, weight, **kind)


@pytest.mark.filterwarnings("ignore:.*bin_width")
@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize("changes", MODELS, ids=lambda each: "-".join(map(str, each.values())))
def test_embeddings_and_gradients_equal_the_dense_ones(device, changes, kind):
    graph, settings = bursts(**GRAPHS[kind]), Settings(**changes)
    if settings.stamp or settings.backbone == "gat":
        graph.weight = None
    model = LinkModel(settings, graph.x.shape[-1], False, has_two_ways(graph, settings)).to(device)
    model.encoder.scaling.fit(graph, graph.num_snapshots, True)
    field, dense = (Snapshots(graph, settings, model.encoder.scaling, device) for _ in range(2))
    dense.is_dense = True
    for count in (3, 400):
        snapshot = torch.cat([torch.randint(20, (count,)), torch.randint(-45, 0, (count,))])
        asked = snapshot % graph.num_snapshots, torch.randint(N, snapshot.shape)
        asked[0][0], asked[1][0] = 0, graph.links[1, 0]  # Some message reaches this cell.
        upstream, seen = torch.randn(2 * count, settings.hidden, device=device), []
        for snapshots in (field, dense):
            cells = snapshots.cells(*asked, model.window)
            out = model.embed(cells)[0][cells.place]
            grads = torch.autograd.grad(out, [*model.parameters()], upstream, allow_unused=True)
            seen.append((out, torch.cat([grad.flatten() for grad in grads if grad is not None])))
        for name, actual, expected in zip(("embeddings", "gradients"), *seen, strict=True):
            assert_close(actual, expected, name)


@pytest.mark.parametrize("model", ["dysat", "gcrn"])
def test_late_cells_asked_for_alone_still_read_the_whole_past(model):
    graph, settings = link_data().graph, Settings(model=model)
    encoder = LinkModel(settings, graph.x.shape[-1], directed=False).encoder
    snapshot, node = torch.tensor([5, 3, 4, 3]), torch.tensor([0, 1, 1, 7])
    cells = Snapshots(graph, settings, encoder.scaling, CPU).cells(snapshot, node, window=1)
    expected = every_cell(encoder, graph, settings)[0][snapshot, node]
    assert_close(encoder(cells)[0][cells.place], expected, "embeddings")


@pytest.mark.parametrize("changes", [{}, PAPER], ids=["default", "paper"])
def test_rows_follow_the_links_and_not_the_cells(changes):
    nodes, length, settings = 10**6, 2 * 10**6, Settings(**changes)
    edges, when = torch.tensor([[0, 1], [1, 2]]), torch.tensor([5, 10**6])
    graph = DynamicGraph.from_events(torch.zeros(nodes, 1), edges, when, length)
    snapshots = Snapshots(graph, settings, inputs.Scaling(1), CPU)
    cells = snapshots.cells(torch.arange(1000, length, 999), torch.arange(2002) % 4, window=6)
    assert cells.rows < 20 and cells.index.shape[1] < 20
    none = torch.empty(0, dtype=torch.long)
    assert LinkModel(settings, 1, False).embed(snapshots.cells(none, none, 6))[0].shape == (0, 16)


@pytest.mark.parametrize("pair_features", [False, True])
@pytest.mark.parametrize("whom", ["known", "active", "all"])
@pytest.mark.parametrize("bipartite", [False, True])
def test_a_step_is_the_same_whether_or_not_it_prepares_its_cells(
    monkeypatch, pair_features, whom, bipartite
):
    edges, targets = (
        random_edges(20, 20, 200) * 2 + torch.tensor([[0], [1]]),
        torch.arange(40) % 2 == 1,
    )
    graph = DynamicGraph.from_events(
        torch.randn(40, 2),
        edges,
        torch.randint(9, (200,)),
        9,
        targets=targets if bipartite else None,
    )
    losses = []
    for spare in (0, 100):
        monkeypatch.setattr(negatives, "_SPARE_ROWS", spare)
        task = make_task(LinkData(graph, 7, 8, whom), Settings(pair_features=pair_features), CPU)
        assert task.replayable == bool(spare)
        losses.append(task.loss())
    assert_close(*losses, "loss")


@pytest.mark.parametrize("make", [link_data, node_data, lambda: node_data(timed=True)])
def test_batches_cover_the_examples_and_evaluate_alike(monkeypatch, make):
    settings = Settings(invariance=0.0, epochs=30)
    whole = make_task(make(), settings, CPU)
    expected = sild.train(make(), settings, progress_bar=False)
    monkeypatch.setattr(inputs, "_MOST_VALUES", 16 * 100)
    parted = make_task(make(), settings, CPU)
    assert parted.num_batches > 1 == whole.num_batches and not parted.replayable
    with torch.no_grad():
        assert_close(parted.val.logits(), whole.val.logits(), "logits")
    if isinstance(whole.data, LinkData):
        assert torch.equal(torch.cat([b.links for b in parted.batches], 1), whole.batches[0].links)
    result = sild.train(make(), dataclasses.replace(settings, epochs=15), progress_bar=False)
    assert result["test"] > expected["test"] - 0.05


@pytest.mark.parametrize("first", [0, 2, 30])
def test_a_grid_gives_what_the_index_gives(device, monkeypatch, first):
    graph, settings = bursts(2), Settings()
    model, seen = LinkModel(settings, 2, False).to(device), []
    snapshots = Snapshots(graph, settings, model.encoder.scaling, device)
    asked = first + torch.randint(20, (300,)), torch.randint(2, N, (300,))
    for spare in (0, 100):
        monkeypatch.setattr("sild.models.cells._SPARE_WINDOWS", spare)
        cells = snapshots.cells(*asked, model.window)
        assert (cells.grid is not None) == bool(spare)
        seen.append(torch.stack(model.embed(cells))[:, cells.place])
    assert_close(*seen, "embeddings")


def test_a_dense_model_refuses_what_cannot_fit():
    edges = torch.tensor([[0, 0, 0, 0], [1, 1, 1, 1]])
    graph = DynamicGraph.from_events(
        torch.zeros(10**5, 0), edges, torch.arange(4) * 10**6, 4 * 10**6
    )
    with pytest.raises(ValueError, match="computes every cell"):
        sild.train(LinkData(graph, 2 * 10**6, 3 * 10**6, "all"), model="gcrn", pair_features=False)
