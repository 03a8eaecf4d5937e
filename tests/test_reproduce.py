"""The generated tasks on which the mask matters, and the parts of the tables that are ours."""

import torch

import sild
from sild.datasets.link_bands import link_bands
from sild.reproduce import cells
from sild.reproduce.tables import Table
from sild.reproduce.whole_sequence import train_leaking
from sild.settings import PAPER
from support import random_edges


def test_link_bands_shifts_only_its_fast_pattern():
    data = link_bands(0.9, seed=0)
    u, v = data.graph.between(range(1, 2))[0].long()

    def alike(x, sign):
        """The mean cosine of linked nodes, in the slow or in the fast part of two snapshots."""
        part = x[0] + sign * x[1]
        return torch.cosine_similarity(part[u], part[v]).mean()

    assert min(alike(data.graph.x, 1), alike(data.shifted.x, 1), alike(data.graph.x, -1)) > 0.7
    assert alike(data.shifted.x, -1) < 0.3


def test_the_causal_mask_survives_that_shift():
    data = sild.load("link-bands")
    masked, plain = (sild.train(data, mask=mask, epochs=60)["test"] for mask in (True, False))
    assert masked > plain + 0.1


def test_only_the_whole_sequence_filter_sees_the_last_snapshot():
    """Validation comes before that snapshot, so only a leak lets it change the score."""
    x, snapshot = torch.randn(60, 8), torch.arange(400) // 50
    edges, others = (random_edges(60, 60, 400) for _ in range(2))
    settings, scores = sild.Settings(**PAPER, epochs=2), []
    for last in (edges, others):
        graph = sild.DynamicGraph.from_events(
            x, torch.where(snapshot < 7, edges, last), snapshot, 8
        )
        data = sild.LinkData(graph, 5, 6, "active")
        scores.append(
            [train(data, settings, device="cpu")["val"] for train in (train_leaking, sild.train)]
        )
    leaking, causal = map(set, zip(*scores, strict=True))
    assert (len(leaking), len(causal)) == (2, 1)


def test_a_table_can_average_its_snapshots():
    parts = [{"test": 0.5, "untrained": {"rule": 0.25}}, {"test": 1.0, "untrained": {"rule": 0.5}}]
    parts.append({"test": None, "untrained": {}})
    metrics = {"test": 0.875, "untrained": {"rule": 0.125}, "by_snapshot": parts}
    pooled, averaged = (Table("", (), {}, by_snapshot=each) for each in (False, True))
    assert cells._scores(pooled, metrics) == {"model": 87.5, "rule": 12.5}
    assert cells._scores(averaged, metrics) == {"model": 75, "rule": 37.5}


def test_a_result_from_before_the_gate_is_not_taken_for_a_gated_one():
    table = Table("", (), {"gated": {}, "ungated": {"price": 0.0}})
    gated, ungated = (cells._recipe(table, "collab", row, 0) for row in table.rows)
    earlier = gated | {"settings": {k: v for k, v in gated["settings"].items() if k != "price"}}
    assert cells._key(earlier) == cells._key(ungated) != cells._key(gated)
