"""Negative sampling, AUC and the untrained predictors, each against a plain definition."""

import itertools
import random
from collections import Counter

import pytest
import torch
from sklearn.metrics import roc_auc_score

from sild import DynamicGraph
from sild.graphs.history import FAST, PairHistory, untrained_scores
from sild.graphs.sampling import NegativeSampler
from sild.tasks.metrics import auc
from support import random_edges


def random_graph(nodes, length, events, kind):
    edges, targets = random_edges(nodes, nodes, events), None
    if kind == "bipartite":
        targets = torch.arange(nodes) % 2 == 1
        edges = edges // 2 * 2 + torch.tensor([[0], [1]])
    snapshot = torch.randint(length, (events,))
    options = {"directed": kind == "directed", "targets": targets}
    graph = DynamicGraph.from_events(torch.randn(nodes, 3), edges, snapshot, length, **options)
    return graph, set(zip(*edges.tolist(), snapshot.tolist(), strict=True))


@pytest.mark.parametrize("kind", ["undirected", "directed", "bipartite"])
@pytest.mark.parametrize("whom", ["all", "active", "known"])
def test_negatives_are_uniform_over_exactly_the_non_links(device, kind, whom):
    graph, events = random_graph(12, 4, 40, kind)
    snapshot = torch.arange(3).repeat_interleave(20_000)
    sampler = NegativeSampler(graph, range(1, 4), whom, snapshot).to(device)
    drawn = Counter(zip(*sampler.draw().tolist(), (snapshot + 1).tolist(), strict=True))
    for t in range(1, 4):
        times = {"all": None, "active": [t], "known": range(t)}[whom]
        nodes = range(12) if times is None else {n for e in events if e[2] in times for n in e[:2]}
        free = {
            (u, v, t)
            for u, v in itertools.permutations(nodes, 2)
            if (u, v, t) not in events
            and (kind != "undirected" or (v, u, t) not in events)
            and (kind != "bipartite" or (u % 2, v % 2) == (0, 1))
        }
        assert {key for key in drawn if key[2] == t} == free
        assert all(0.6 < drawn[key] * len(free) / 20_000 < 1.4 for key in free)


def test_a_full_snapshot_is_an_error():
    edges = torch.tensor([[0, 0, 1], [1, 2, 2]])
    graph = DynamicGraph.from_events(torch.zeros(3, 0), edges, torch.ones(3, dtype=torch.long), 2)
    with pytest.raises(ValueError, match="snapshot 1 is too dense"):
        NegativeSampler(graph, range(1, 2), "all", torch.zeros(3, dtype=torch.long))


@pytest.mark.parametrize("levels", [1, 3, 10**6])
def test_auc_equals_scikit_learns(device, levels):
    label = torch.rand(5000) < 0.3
    score = ((torch.rand(5000) + label / 4) * 0.79 * levels).floor()
    assert float(auc(score.to(device), label.to(device))) == pytest.approx(
        roc_auc_score(label, score), abs=1e-12
    )


@pytest.mark.parametrize("kind", ["undirected", "directed"])
def test_untrained_predictors_follow_their_definitions(kind, monkeypatch):
    monkeypatch.setattr("sild.graphs.history._MOST_LOOKUPS", 7)
    graph, events = random_graph(10, 5, 60, kind)
    rng = random.Random(0)
    queries = [(*rng.sample(range(10), 2), rng.randrange(1, 5)) for _ in range(200)]
    table = torch.tensor(queries).t()
    features = PairHistory(graph, range(1, 5), graph.x).features(table[:2], table[2])
    scores = untrained_scores(features, has_features=True)
    links = {(*sorted(e[:2]), e[2]) for e in events} if kind == "undirected" else events
    for i, (u, v, t) in enumerate(queries):
        past = [e for e in links if e[2] <= t]
        when = {e[2] for e in past if {u, v} == set(e[:2])}
        one, other = ({sum(e[:2]) - n for e in past if n in e[:2]} - {n} for n in (u, v))
        degrees = [sum(e[:2].count(n) for e in past) for n in (u, v)]
        expected = {
            "linked before": float(bool(when)),
            "popularity": degrees[0] * degrees[1],
            "recent links + common neighbours": sum(FAST ** (t - s) for s in when)
            + 0.05 * len(one & other),
            "feature cosine": float(torch.cosine_similarity(graph.x[u], graph.x[v], dim=0)),
        }
        assert {k: float(v[i]) for k, v in scores.items()} == pytest.approx(expected, abs=1e-5)


def test_history_ignores_later_snapshots():
    graph, _ = random_graph(10, 5, 80, "directed")
    early = DynamicGraph(graph.x, graph.links[:, : graph.ptr[3]], graph.ptr[:4], directed=True)
    pairs, t = random_edges(10, 10, 100), torch.randint(3, (100,))
    whole, part = (
        PairHistory(g, range(g.num_snapshots), g.x).features(pairs, t) for g in (graph, early)
    )
    assert torch.equal(whole, part)
