"""What a researcher adds from outside, and what a maintainer adds with one row."""

import ast
import graphlib
import json
import runpy
import statistics
import subprocess
import sys

import numpy as np
import pytest
import torch

import sild
import sild_kernels as sk
from commands import command, metrics_of
from sild.datasets import catalogue
from sild.models import registry
from sild.models.heads import LinkModel
from sild.models.inputs import Snapshots
from sild.tasks import metrics
from support import ROOT, assert_close, environment, random_edges
from toys import community_events, hub_labels, hub_links, link_data, write_events

EXAMPLE = ROOT / "examples/own_model.py"


def forget():
    for kind, table in registry._TABLES.items():
        for name in set(table) - set(registry._BUILT_IN[kind]):
            del table[name]


@pytest.fixture(autouse=True)
def fresh_registry():
    yield
    forget()


def test_an_own_backbone_and_objective_train_and_load(tmp_path, device):
    runpy.run_path(EXAMPLE)
    own = {"backbone": "sage", "objective": "focal", "epochs": 40, "device": device}
    result = sild.train(hub_labels(), out=tmp_path, **own)
    assert result["test"] > 0.85
    assert type(result.model.encoder.backbone.layers[0]).__name__ == "Sage"
    pytest.importorskip("polars")
    loaded = sild.Predictor(tmp_path, device=device).model.state_dict()
    assert all(torch.equal(loaded[k], v) for k, v in result.model.state_dict().items())
    forget()
    with pytest.raises(ValueError, match=r"backbone 'sage' is not registered.*register_backbone"):
        sild.Predictor(tmp_path)
    command("predict", tmp_path, "--import", EXAMPLE)


def test_an_own_objective_is_the_loss():
    sild.register_objective("seven", lambda logits, target, each: 0 * each.mean(logits).sum() + 7)
    result = sild.train(link_data(), objective="seven", invariance=0, price=0, epochs=2)
    assert result["curves"]["loss"] == [7, 7]


def test_an_own_layer_may_need_its_output_for_its_gradient():
    class Squashed(sk.nn.SnapshotGCNConv):
        def forward(self, x, graph):
            return super().forward(x, graph).tanh()

    sild.register_backbone("squashed", Squashed, norm="gcn", self_loops=True)
    assert (
        sild.train(hub_links(), backbone="squashed", pair_features=False, epochs=40)["test"] > 0.85
    )


@pytest.mark.parametrize("activity", [False, True])
@pytest.mark.parametrize("norm", [None, "mean", "gcn"])
def test_a_one_hop_backbone_gives_the_same_from_fewer_rows(norm, activity, device):
    class WithRoot(torch.nn.Linear):
        def forward(self, x, graph):
            own = super().forward(x)
            return sk.snapshot_spmm(own.tanh(), graph) + own

    edges, when = random_edges(60, 60, 400), torch.randint(8, (400,))
    graph = sild.DynamicGraph.from_events(torch.randn(60, 3), edges, when, 8)
    settings, seen = sild.Settings(backbone="own", activity=activity), []
    for one_hop in (False, True):
        sild.register_backbone("own", WithRoot, norm, norm == "gcn", one_hop=one_hop)
        torch.manual_seed(0)
        model = LinkModel(settings, 3, directed=False).to(device)
        snapshots = Snapshots(graph, settings, model.encoder.scaling, device)
        cells = snapshots.cells(torch.tensor([7, 7, 4]), torch.tensor([0, 1, 2]), model.window)
        out = model.embed(cells)[0][cells.place]
        grads = torch.autograd.grad(out.square().sum(), [*model.encoder.parameters()])
        seen.append((cells.rows, out, torch.cat([grad.flatten() for grad in grads])))
    (all_rows, expected, expected_grads), (rows, out, grads) = seen
    assert rows < all_rows / 2
    assert_close(out, expected, "embeddings")
    assert_close(grads, expected_grads, "gradients")


@pytest.mark.parametrize("norm", ["gcn", "cheb", "cheb_rw"])
def test_one_hop_refuses_a_norm_that_reads_edges_outside_the_field(norm):
    with pytest.raises(ValueError, match=f"one_hop takes .* got norm='{norm}'"):
        sild.register_backbone("own", torch.nn.Linear, norm, one_hop=True)


@pytest.mark.parametrize("kind", ["model", "backbone", "objective"])
def test_an_unknown_name_gets_no_stand_in(kind):
    with pytest.raises(ValueError, match=f"the {kind} 'gin' is not registered"):
        sild.train(link_data(), **{kind: "gin"})


def test_a_built_in_name_keeps_its_meaning():
    with pytest.raises(ValueError, match="built-in"):
        sild.register_backbone("gcn", torch.nn.Linear)


def test_changes_keep_the_data_sets_other_settings(tmp_path):
    data, seen = link_data(), []
    data.source.defaults, data.val_start = {"hidden": 6, "epochs": 50}, np.int64(data.val_start)
    changes = {"epochs": np.int64(3), "seed": np.int32(1), "lr": np.float32(0.5), "scale": 1}
    result = sild.train(data, out=tmp_path, on_epoch=seen.append, **changes)
    saved = json.loads((tmp_path / "settings.json").read_text())["settings"]
    assert [saved[name] for name in ("hidden", "epochs", "seed", "lr")] == [6, 3, 1, 0.5]
    assert [(epoch.number, epoch.val) for epoch in seen] == list(
        enumerate(result["curves"]["val"], 1)
    )
    assert seen[0].model is result.model


def test_a_callback_does_not_change_the_result():
    noisy = sild.train(link_data(), epochs=4, on_epoch=lambda epoch: torch.rand(9))
    assert noisy == sild.train(link_data(), epochs=4)


def test_seeds_give_a_mean_and_a_deviation(tmp_path, capsys):
    pytest.importorskip("polars")
    edges, out = write_events(tmp_path / "e.csv", *community_events()[1:]), tmp_path / "run"
    flags = "train", "--edges", edges, "--epochs", 3, "--seed", 4, "--out", out
    command(*flags)
    first = (out / "metrics.json").stat().st_mtime_ns
    command(*flags, "--seeds", 3)
    scores = [sild.train(sild.from_files(edges), epochs=3, seed=s)["test"] for s in (4, 5, 6)]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    assert f"{mean:.4f} ± {deviation:.4f}" in capsys.readouterr().out
    summary = json.loads((out / "seeds.json").read_text())["test"]
    assert summary == {"mean": mean, "deviation": deviation, "scores": scores}
    assert metrics_of(out / "seed-6")["test"] == scores[2]
    assert (out / "metrics.json").stat().st_mtime_ns == first


def test_a_metric_and_a_data_set_are_one_row_each(monkeypatch):
    monkeypatch.setitem(metrics.NODE_METRICS, "examples", lambda _, label: torch.tensor(len(label)))
    row = catalogue.Dataset("block_models.aggregation_skew", ("seed",), {"epochs": 2}, timed=True)
    monkeypatch.setitem(catalogue.DATASETS, "mine", row)
    result = sild.train(sild.load("mine"))
    assert (result["examples"], len(result["curves"]["loss"])) == (400, 2)


def test_imports_run_in_no_circle():
    package, needs = ROOT / "python/sild", {}
    for path in package.rglob("*.py"):
        needs[path] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                home = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for name in node.names:
                    places = home.with_suffix(".py"), home / f"{name.name}.py", home / "__init__.py"
                    needs[path].add(next(place for place in places if place.exists()))
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(needs)


def test_generated_data_trains_without_polars(tmp_path):
    code = "import sys; sys.modules['polars'] = None; import bench.files, sild.cli; sild.cli.main()"
    flags = ["train", "--dataset", "aggregation-skew", "--epochs", "1", "--out", tmp_path]
    subprocess.run([sys.executable, "-c", code, *flags], env=environment(), check=True)
    assert metrics_of(tmp_path)["metric"] == "accuracy"
