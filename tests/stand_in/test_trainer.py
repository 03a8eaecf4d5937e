"""Training, resuming and predicting on the GPU path."""

import json

import pytest
import torch

import sild
from sild import DynamicGraph, LinkData, NodeData, Settings
from sild.models import inputs
from sild.settings import PAPER
from sild.tasks import make_task
from sild.training import loop
from sild.training.step import Step
from toys import community_events, write_events

from . import queue

# Small, since the interpreter takes a millisecond for each line of a kernel.
NODES, LENGTH, SMALL = 12, 5, {"window": 2, "samples": 4, "hidden": 4}
EPOCHS = 4  # Two warm up, one captures and replays, and one only replays.
VARIANTS = [
    {},
    PAPER,
    {"backbone": "gcn", "stamp": True, "mask": False},
    {"model": "gcrn", "objective": "irm"},
    {"model": "egcn", "objective": "vrex"},
    {"model": "dysat", "objective": "groupdro", "heads": 2, "dropout": 0.2},
    {"model": "dida", "invariance": 0.0},
]


def links():
    graph = DynamicGraph.from_events(*community_events(NODES, LENGTH, 50), LENGTH, directed=True)
    return LinkData(graph, LENGTH - 2, LENGTH - 1, "all")


def labels():
    when, node = torch.cartesian_prod(torch.arange(4), torch.arange(4)).t()
    return NodeData(links().graph, node, node % 2, (when - 1).clamp(min=0), 2, when)


def train(data, device, out=None, **changes):
    changes = {"epochs": EPOCHS} | changes | SMALL
    return sild.train(data, out=out, device=device, progress_bar=False, **changes)


def assert_same_run(actual, expected):
    assert actual["curves"]["loss"] == pytest.approx(expected["curves"]["loss"], rel=1e-4)
    assert actual["curves"]["val"] == pytest.approx(expected["curves"]["val"], abs=1e-3)
    assert actual["test"] == pytest.approx(expected["test"], abs=1e-3)


def test_ranking_trains_as_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr("sild.tasks.links._LEAST_VALIDATION", 1)
    with queue.counting() as tally:
        result = train(links(), gpu, train_for="rank")
    assert tally.launches.count("graph") == 2 * (EPOCHS - 2)
    assert_same_run(result, expected := train(links(), "cpu", train_for="rank"))
    assert result["ranking"]["mrr"] == pytest.approx(expected["ranking"]["mrr"], abs=1e-3)


@pytest.mark.parametrize("make", [links, labels])
@pytest.mark.parametrize("changes", VARIANTS, ids=lambda each: "-".join(map(str, each.values())))
def test_each_model_trains_as_on_the_cpu(gpu, make, changes):
    with queue.counting() as tally:
        result = train(make(), gpu, **changes)
    assert tally.launches.count("graph") == 2 * (EPOCHS - 2)
    assert_same_run(result, train(make(), "cpu", **changes))


@pytest.mark.parametrize(("make", "changes"), [(links, {}), (links, PAPER), (labels, {})])
def test_batches_train_as_on_the_cpu_with_no_replay(gpu, monkeypatch, make, changes):
    monkeypatch.setattr(inputs, "_MOST_VALUES", 7 * SMALL["hidden"])
    task = make_task(make(), Settings(**changes | SMALL), gpu)
    assert task.num_batches > 1 and not task.replayable
    assert_same_run(*(train(make(), on, **changes, epochs=1) for on in (gpu, "cpu")))


def test_an_epoch_is_two_replays_and_reads_back_two_numbers(gpu):
    marks = []
    with queue.counting() as tally:

        def mark(epoch):
            marks.append((len(tally.launches), len(tally.synchronisations)))

        train(labels(), gpu, on_epoch=mark)
    (launched, waited), (then_launched, then_waited) = marks[-2:]
    last = tally.launches[launched:then_launched]
    assert [name for name in last if name != "clone"] == ["graph"] * 2
    assert then_waited - waited == 2


@pytest.mark.parametrize(("make", "most"), [(links, 180), (labels, 120)])
def test_a_steps_launches(gpu, make, most):
    def launches(**changes):
        task = make_task(make(), Settings(**SMALL, **changes), gpu)
        step = Step(task.model, task.loss, task.settings, replay=False)
        step()
        with queue.counting() as tally:
            step()
        return len(tally.launches)

    plain, gated = launches(price=0), launches()
    assert plain <= most
    # The filter and the price each find the gate. Sharing that would round away the exact zero of
    # the price's gradient on equal gates, and Adam would magnify what is left.
    assert gated - plain <= 60


def test_an_interrupted_run_resumes(gpu, tmp_path, monkeypatch):
    def interrupt(epoch):
        if epoch.number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "_SAVE_EVERY", -1)
    with pytest.raises(KeyboardInterrupt):
        train(labels(), gpu, tmp_path, epochs=7, on_epoch=interrupt)
    epochs = []
    resumed = train(labels(), gpu, tmp_path, epochs=7, on_epoch=lambda e: epochs.append(e.number))
    assert epochs == [4, 5, 6, 7]
    assert_same_run(resumed, train(labels(), "cpu", epochs=7))


def test_the_command_and_the_predictor(gpu, tmp_path):
    testing = pytest.importorskip("polars.testing")
    from sild.cli import main

    edges = write_events(tmp_path / "edges.csv", *community_events(30, LENGTH, 150)[1:])
    flags = [f"--{name}={value}" for name, value in (SMALL | {"epochs": EPOCHS}).items()]
    with queue.counting() as tally:
        main(
            ["train", f"--edges={edges}", f"--out={tmp_path / 'links'}", f"--device={gpu}", *flags]
        )
    assert {"window_backward_kernel", "gather", "graph"} <= set(tally.launches)
    assert json.loads((tmp_path / "links/metrics.json").read_text())["best_epoch"] >= 1
    train(labels(), gpu, tmp_path / "labels", epochs=1)
    for folder, ask in (("links", lambda each: each.top(3)), ("labels", sild.Predictor.classes)):
        on_gpu, on_cpu = (ask(sild.Predictor(tmp_path / folder, device=on)) for on in (gpu, "cpu"))
        testing.assert_frame_equal(on_gpu, on_cpu, rel_tol=1e-4)


def test_stamps_own_models_train_as_on_the_cpu(gpu):
    from sild.graphs.timed import TimedGraph
    from sild.stamp import fit

    x, edges, _ = community_events(NODES, LENGTH, 50)
    node = torch.arange(NODES)
    graph = TimedGraph(x, edges, node // 4, node % 4, *node.split(4))
    on_gpu, on_cpu = (fit(graph.to(on), "sage", "stamp", epochs=EPOCHS) for on in (gpu, "cpu"))
    assert on_gpu == on_cpu
