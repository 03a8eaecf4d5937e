"""STAMP's models, its two benchmarks, its guarantee and the PyG example."""

import runpy
import sys
from dataclasses import replace

import pytest
import torch

import sild_kernels as sk
from sild.datasets.block_models import aggregation_skew, boundary_asymmetry
from sild.datasets.catalogue import DATASETS
from sild.graphs.timed import split_by_time
from sild.reproduce.tables import TABLES
from sild.stamp import fit, load, models
from sild.stamp.models import FIRST, MODELS
from sild.stamp.reversible import couple
from support import ROOT, assert_close, random_edges, real_data


@pytest.fixture
def graph():
    y = torch.arange(60) % 3
    x = torch.eye(3)[y] + torch.randn(60, 3)
    return split_by_time(x, random_edges(60, 60, 200), torch.arange(60) // 12, y, 2, 3)


def spread(message, group):
    """The largest distance of a group's mean message from the overall mean."""
    means = torch.stack([message[group == each].mean(0) for each in group.unique()])
    return (means - message.mean(0)).norm(dim=1).max()


def plain_mean(graph):
    return sk.stamp_aggregate(graph.x, graph.edge_index, torch.zeros_like(graph.time))


def test_stamp_gives_every_label_and_time_the_same_first_moment():
    # With no noise, each feature is its own expectation.
    graph = aggregation_skew(0, signal=0, noise=0)
    community = graph.time * 5 + graph.y
    assert spread(sk.stamp_aggregate(graph.x, graph.edge_index, graph.time), community) < 1e-5
    assert spread(plain_mean(graph), community) > 1


def test_stamp_mag_gives_a_label_nearly_the_same_first_moment_at_every_time():
    graph = boundary_asymmetry(0, noise=0)
    ours = sk.stamp_aggregate(graph.x, graph.edge_index, graph.time, variant="mag")
    plain = plain_mean(graph)
    for label in graph.y.unique():
        nodes = graph.y == label
        assert spread(ours[nodes], graph.time[nodes]) < 0.02
        assert spread(plain[nodes], graph.time[nodes]) > 0.15


@pytest.mark.parametrize(
    ("dataset", "first"), [("aggregation-skew", "stamp"), ("boundary-asymmetry", "mag")]
)
@pytest.mark.parametrize("model", ["sgc", "gcn"])
def test_the_matching_variant_gains_20_points(dataset, first, model):
    graph = load(dataset, None, 0)
    assert fit(graph, model, first, 0)["test"] >= fit(graph, model, "plain", 0)["test"] + 0.2


@pytest.mark.parametrize("first", FIRST)
@pytest.mark.parametrize("model", MODELS)
def test_the_same_seed_gives_the_same_result(graph, model, first, device):
    before = torch.get_rng_state()
    result = fit(graph.to(device), model, first, 1, epochs=5)
    assert torch.equal(torch.get_rng_state(), before)
    assert result == fit(graph.to(device), model, first, 1, epochs=5)
    assert result["metric"] == "accuracy"
    assert result["untrained"]["majority class"] == pytest.approx(1 / 3)


def test_test_labels_do_not_reach_training(graph):
    y = graph.y.index_copy(0, graph.test, graph.y[graph.test].roll(1))
    a, b = (fit(each, "sage", "stamp", 0, 40) for each in (graph, replace(graph, y=y)))
    assert (a["val"], a["epoch"]) == (b["val"], b["epoch"])


def test_only_the_first_propagation_is_replaced(graph):
    from torch_geometric.nn.conv.gcn_conv import gcn_norm

    (source, target), weight = gcn_norm(graph.edge_index, num_nodes=60)
    plain = torch.zeros(60, 60).index_put_((target, source), weight)
    first = sk.stamp_aggregate(graph.x, torch.stack([source, target]), graph.time)
    assert_close(models.SGC(graph, "plain").message, plain @ plain @ graph.x, "plain")
    assert_close(models.SGC(graph, "stamp").message, plain @ first, "stamp")


@pytest.mark.parametrize("first", ["plain", "stamp"])
def test_revgat_has_the_gradients_of_its_stored_form(graph, first, monkeypatch):
    network = models.RevGAT(replace(graph, x=graph.x.double()), first).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)

    def gradients():
        torch.manual_seed(1)
        return torch.autograd.grad(network().square().sum(), list(network.parameters()))

    recomputed = gradients()
    monkeypatch.setattr(models, "couple_reversibly", lambda steps, h, _: couple(steps, h))
    pairs = zip(network.named_parameters(), recomputed, gradients(), strict=True)
    for (name, _), ours, stored in pairs:
        assert_close(ours, stored, f"grad of {name}")


def test_revgat_stores_no_more_activations_when_deeper(graph):
    def stored(hops):
        network, sizes = models.RevGAT(replace(graph, hops=hops), "stamp"), []

        def count(tensor):
            sizes.append(0 if isinstance(tensor, torch.nn.Parameter) else tensor.numel())

        with torch.autograd.graph.saved_tensors_hooks(count, lambda _: None):
            network()
        return sum(sizes)

    assert stored(8) == stored(1) > 0


def test_path_mean_goes_out_and_back():
    x = torch.tensor([[2.0], [4.0], [9.0], [1.0]])
    authors = torch.tensor([[0, 1, 1, 2], [0, 0, 1, 2]])  # Their means: 3, 4 and 9.
    institutions = torch.tensor([[0, 2, 3], [0, 0, 1]])
    assert models.path_mean(x, [authors]).flatten().tolist() == [3, 3.5, 9, 0]
    assert models.path_mean(x, [authors, institutions]).flatten().tolist() == [6, 3, 6, 0]


def test_bad_arguments_are_named(graph):
    with pytest.raises(ValueError, match="'gin'"):
        fit(graph, "gin", "plain", 0)
    with pytest.raises(ValueError, match="epochs"):
        fit(graph, "gcn", "plain", 0, epochs=0)
    with pytest.raises(ValueError, match="val split"):
        fit(replace(graph, val=graph.val[:0]), "gcn", "plain", 0)
    with pytest.raises(ValueError, match="'cora'"):
        load("cora", None, 0)


def test_the_papers_tables_use_our_names():
    for table in TABLES:
        assert all(column.partition(":")[0] in DATASETS for column in table.columns)
        assert set(table.paper) <= set(table.rows)
        assert all(len(row) == len(table.columns) for row in table.paper.values())


def test_the_pubmed_example_learns(monkeypatch, capsys):
    pytest.importorskip("polars")
    monkeypatch.setattr(sys, "argv", ["", str(real_data("pubmed")), "--epochs", "12"])
    runpy.run_path(str(ROOT / "examples" / "stamp_pubmed.py"), run_name="__main__")
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [row[0] for row in rows] == ["mean", "STAMP", "STAMP-mag"]
    assert all(float(row[-1]) > 0.5 for row in rows)
