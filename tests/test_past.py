"""Decayed sums, walks and shortlists, against their definitions."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sild import DynamicGraph
from sild.graphs.candidates import Candidates
from sild.graphs.decay import Decayed
from sild.graphs.history import PairHistory
from sild.graphs.past import PAIR_SUMS, Past, training_period
from sild.graphs.walks import Walks
from support import assert_close, random_edges
from toys import KINDS, timed_graph


class Largest(TorchDispatchMode):
    """The most elements that any one tensor has had."""

    elements = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


@pytest.mark.parametrize(("events", "keys"), [(0, 1), (1, 1), (2, 1), (700, 1), (900, 40)])
def test_decayed_sums_follow_their_definition(events, keys):
    key, time = torch.randint(keys, (events,)) * 10**12, (torch.rand(events) * 50).sort().values
    rate, amount = torch.tensor([0.0, 0.05, 2.0]), torch.rand(3, events)
    asked, now = torch.randint(keys + 1, (300,)) * 10**12, torch.randint(60, (300,))
    age = (now[:, None] - time).double()
    counted = (asked[:, None] == key) & (age > 0)
    expected = torch.stack(
        [(counted * a * (-r * age.abs()).exp()).sum(1) for r, a in zip(rate, amount, strict=True)]
    )
    actual = Decayed(key, time, rate, list(amount)).at(asked, now)
    torch.testing.assert_close(actual.t().double(), expected, rtol=1e-5, atol=1e-8)


def test_a_pairs_history_does_not_list_its_repeats():
    days, asked = 400, 5000
    edges = torch.tensor([[0], [1]]).expand(2, days)
    graph = DynamicGraph.from_events(torch.zeros(2, 0), edges, torch.arange(days), days)
    pairs, t = edges[:, :1].expand(2, asked), torch.full((asked,), days - 1)
    with Largest() as largest:
        features = PairHistory(graph, range(days), graph.x).features(pairs, t)
        Past(graph, days, graph.x).pair(*pairs, t)
    assert largest.elements <= features.numel()


def every_feature(graph, t, period=6.0):
    candidates, nodes = Candidates(Past(graph, period, graph.x)), graph.num_nodes
    sources = candidates.sources(torch.arange(nodes), torch.full((nodes,), t))
    shortlist = candidates.shortlist(sources, 4, graph.first_seen().long() + 1)
    return candidates.features(sources, torch.arange(nodes**2)).view(nodes, nodes, -1), shortlist


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("t", [1, 4])
def test_features_and_shortlists_ignore_their_snapshot_and_later_ones(kind, t):
    whole, early = (every_feature(timed_graph(kind, before=end), t) for end in (8, t))
    assert torch.equal(whole[0], early[0])
    assert torch.equal(whole[1], early[1])
    assert not torch.equal(whole[0], every_feature(timed_graph(kind), t + 1)[0])


def test_an_undirected_pair_has_the_same_features_from_either_end():
    features, _ = every_feature(timed_graph("undirected"), 6)
    torch.testing.assert_close(features, features.transpose(0, 1))


def test_the_time_scales_do_not_depend_on_the_cut():
    edges, time = random_edges(40, 40, 150), torch.rand(150, dtype=torch.float64)
    found = []
    for length in (50, 1_000_000):
        snapshot, within = (time * length).long(), time * length % 1
        graph = DynamicGraph.from_events(torch.zeros(40, 0), edges, snapshot, length, within=within)
        assert training_period(graph, length) == pytest.approx(length, rel=0.15)
        with Largest() as largest:
            past = Past(graph, length, graph.x)
            found.append(past.pair(*edges, torch.full((150,), length))[0])
        assert largest.elements <= length + 10_000
    alone = found[0][:, PAIR_SUMS.index(("links", "ever"))] == found[1][:, 0]  # no link merged
    assert alone.sum() > 140
    torch.testing.assert_close(found[0][alone], found[1][alone], atol=1e-3, rtol=0)


def test_a_stray_date_does_not_stretch_the_time_scales():
    snapshot = torch.cat([torch.zeros(1).long(), 5000 + torch.arange(300) // 10])
    graph = DynamicGraph.from_events(torch.zeros(99, 0), random_edges(99, 99, 301), snapshot, 5030)
    assert training_period(graph, 5030) == pytest.approx(30, rel=0.1)


@pytest.mark.parametrize("kind", ["undirected", "bipartite"])
def test_walks_are_powers_of_the_faded_adjacency(kind):
    graph, t = timed_graph(kind), 5
    walks, nodes = Walks(Past(graph, 40.0, graph.x)), graph.num_nodes
    links, snapshot, _ = graph.between(range(t))
    age = t - snapshot.double() - graph.latest[: len(snapshot)].clamp(max=0.999)
    faded = (-walks.rate[:, None] * age).exp() * (links[0] != links[1])
    adjacency = torch.zeros(len(faded), nodes**2, dtype=torch.float64)
    adjacency = adjacency.index_add_(1, links[0] * nodes + links[1], faded).view(-1, nodes, nodes)
    expected = adjacency = adjacency + adjacency.mT
    through = adjacency * adjacency[0].sum(1, keepdim=True).clamp(min=1).rsqrt()
    for reach in walks.from_sources(torch.arange(nodes), torch.full((nodes,), t), 3, 10**6):
        assert_close(reach.at(torch.arange(nodes**2)).t().reshape(expected.shape), expected, "mass")
        expected = expected @ through


def test_a_walk_through_a_hub_keeps_to_its_budget_and_to_the_latest_links():
    leaf = torch.arange(1, 2001)
    graph = DynamicGraph.from_events(
        torch.zeros(2001, 0), torch.stack([leaf * 0, leaf]), leaf - 1, 2000
    )
    walks = Walks(Past(graph, 2000.0, graph.x))
    reached = walks.from_sources(torch.tensor([5]), torch.tensor([1500]), 2, 50)[-1]
    assert reached.key.tolist() == list(range(1451, 1501))
