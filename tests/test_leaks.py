"""A score comes only from what could be known: these labels are coin flips."""

import datetime
import random

import pytest

pytest.importorskip("polars")

import sild
from commands import write

MONDAY = datetime.datetime(2024, 1, 1)
CUTS = [{}, {"every": "day"}, {"every": "week"}, {"every": "month"}, {"snapshots": 9}]


def accuracy(data, **changes):
    return sild.train(data, sild.Settings(epochs=40, **changes), progress_bar=False)["test"]


def flips(folder, delay, weeks=18):
    """Each Monday 40 fresh nodes get a label, and each positive one an edge `delay` days later."""
    rng, labels, edges = random.Random(0), [], []
    for week in range(weeks):
        when = MONDAY + datetime.timedelta(weeks=week)
        edges.append(("hub", "other", when.date()))
        for i in range(40):
            labels.append((f"n{week}-{i}", rng.randrange(2), when.date()))
            if labels[-1][1]:
                edges.append((labels[-1][0], "hub", (when + datetime.timedelta(delay)).date()))
    return {
        "edges": write(folder / "e.csv", edges, "src,dst,date"),
        "labels": write(folder / "y.csv", labels, "id,label,labelled_on"),
    }


@pytest.mark.parametrize(("delay", "low", "high"), [(4, 0.35, 0.65), (-3, 0.99, 1)])
def test_a_label_is_predicted_from_earlier_events_only(tmp_path, delay, low, high):
    assert low <= accuracy(sild.from_files(**flips(tmp_path, delay), every="week")) <= high


@pytest.mark.parametrize("cut", CUTS, ids=str)
@pytest.mark.parametrize("delay", [0, 4])
def test_no_cut_shows_a_label_the_event_that_it_caused(tmp_path, cut, delay):
    data = sild.from_files(**flips(tmp_path, delay), **cut)
    assert (data.graph.first_seen()[data.node] > data.snapshot).all()


@pytest.mark.parametrize("cut", [{}, {"snapshots": 7}], ids=str)
@pytest.mark.parametrize("seed", range(4))
def test_a_label_sees_no_event_from_its_time_on(tmp_path, cut, seed):
    rng = random.Random(seed)
    times = [rng.randrange(0, 40, seed + 1) / (1 + seed % 2) for _ in range(60)]
    dated = [rng.randrange(45) / (1 + seed % 2) for _ in range(60)]
    edges = write(tmp_path / "e", [(f"n{i}", "hub", t) for i, t in enumerate(times)], "src,dst,t")
    rows = [(f"n{i}", i % 2, t) for i, t in enumerate(dated)]
    data = sild.from_files(edges, labels=write(tmp_path / "y", rows, "id,label,t"), **cut)
    place = dict(zip(data.source.ids, data.graph.first_seen().tolist(), strict=True))
    for node, last in zip(data.node.tolist(), data.snapshot.tolist(), strict=True):
        own = dated[int(data.source.ids[node][1:])]
        seen = [t for i, t in enumerate(times) if place[f"n{i}"] <= last]
        assert max(seen) < own
        assert cut or len(seen) == sum(t < own for t in times)


@pytest.mark.parametrize("head", ["id,noise,label", "id,noise,answer", ""])
def test_the_label_is_never_a_feature(tmp_path, head):
    rng = random.Random(0)
    rows = [(i, rng.random(), rng.randrange(2)) for i in range(40)]
    edges = write(tmp_path / "e", [(i, (i + 1) % 40, i % 4) for i in range(40)], "src,dst,t")
    features = labels = write(tmp_path / "nodes", rows, head)
    if "label" not in head:
        labels = write(tmp_path / "y", [(i, label) for i, _, label in rows], "id,label")
    data = sild.from_files(edges, features, labels)
    assert data.graph.x[data.node].tolist() == [[pytest.approx(row[1])] for row in rows]
