"""Activity at any cell, against a step through every snapshot in float64."""

import pytest
import torch

from sild import DynamicGraph
from sild.graphs.activity import FAST, SLOW, Activity
from support import random_edges


def stepped(graph):
    sums, out = torch.zeros(graph.num_nodes, 5, dtype=torch.float64), []
    for t in range(graph.num_snapshots):
        sums *= torch.tensor([0, FAST, SLOW, 1, SLOW], dtype=torch.float64)
        for u, v in graph.between(range(t, t + 1))[0].t().tolist():
            sums[u, : 4 if graph.symmetric else 5] += 1
            sums[v, :4] += 1
        out.append(torch.cat([sums.log1p(), sums[:, [0, 3]] > 0], 1))
    return torch.cat(out).float()


def every_cell(graph):
    cells = torch.cartesian_prod(*map(torch.arange, (graph.num_snapshots, graph.num_nodes)))
    return Activity(graph).at(*cells.t())


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("length", "events"), [(1, 0), (5, 60), (700, 12), (400, 3000)])
def test_activity_is_the_decayed_count_of_earlier_links(length, events, directed):
    x, edges, when = torch.zeros(9, 0), random_edges(8, 8, events), torch.randint(length, (events,))
    graph = DynamicGraph.from_events(x, edges, when, length, directed=directed)
    torch.testing.assert_close(whole := every_cell(graph), stepped(graph), rtol=1e-6, atol=1e-7)
    seen = when <= length // 2
    early = DynamicGraph.from_events(
        x, edges[:, seen], when[seen], length // 2 + 1, directed=directed
    )
    assert torch.equal(every_cell(early), whole[: 9 * early.num_snapshots])
