"""The checks behind `sild diagnose`."""

import json
from pathlib import Path

import pytest
import torch

from sild.graphs.timed import TimedGraph, symmetric
from sild.stamp import load
from sild.stamp.diagnose import diagnose
from support import random_edges


def bare(edge_index, time, x=None):
    """No labels and no splits."""
    nodes, none = len(time), torch.zeros(0, dtype=torch.long)
    x = torch.zeros(nodes, 0) if x is None else x
    return TimedGraph(x, edge_index, time, torch.full((nodes,), -1), none, none, none)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("aggregation-skew", "STAMP fits"), ("boundary-asymmetry", "STAMP-mag fits")],
)
def test_each_benchmark_gets_its_variant(name, verdict, tmp_path):
    found = diagnose(load(name, None, 0), tmp_path / "new")
    assert found["verdict"].startswith(verdict)
    assert Path(found["plot"]).read_bytes().startswith(b"\x89PNG")
    assert json.loads(json.dumps(found, allow_nan=False)) == found


@pytest.mark.parametrize("step", [1, 0.1])
def test_a_graph_worked_out_on_paper(step, tmp_path):
    time = torch.tensor([3, 2, 2, 1, 0, 0]) * step
    x = torch.tensor([[0.0], [1], [1], [2], [5], [5]])
    found = diagnose(bare(torch.tensor([[0, 2, 4, 5], [1, 1, 1, 1]]), time, x), tmp_path)
    assert found["coverage"] == pytest.approx(3 / 4)
    assert found["imbalance"] == pytest.approx(1 / 2 - 1 / 3)
    assert found["drift"] == pytest.approx(1)
    assert found["symmetry"] == 0  # An edge from one step ahead, and none from one step behind.
    assert found["one_sided"] == pytest.approx(2 / 4)


def test_fine_times_ask_for_bins_and_cost_no_table(tmp_path):
    nodes = 200_000  # N x distinct times would be 40 billion cells.
    graph = bare(random_edges(nodes, nodes, nodes), 1_700_000_000 + torch.arange(nodes))
    assert "--bin-width" in diagnose(graph, tmp_path)["verdict"]
    binned = diagnose(graph, tmp_path, bin_width=20_000)
    assert (binned["times"], binned["drift"]) == (10, None)


def test_drift_rules_out_stamp_mag(tmp_path):
    time = torch.arange(2000) // 100
    graph = bare(symmetric(random_edges(2000, 2000, 6000), 2000), time, time[:, None].float())
    assert diagnose(graph, tmp_path)["verdict"].startswith("Neither")
    graph.x = torch.randn(2000, 8)
    assert diagnose(graph, tmp_path)["verdict"].startswith("STAMP-mag")


def test_one_time_fits_neither(tmp_path):
    found = diagnose(bare(random_edges(9, 9, 20), torch.zeros(9)), tmp_path)
    assert "share one time" in found["verdict"]


def test_bad_input_is_named(tmp_path):
    edges = torch.tensor([[0], [1]])
    with pytest.raises(ValueError, match="no edges"):
        diagnose(bare(edges[:, :0], torch.arange(2)), tmp_path)
    with pytest.raises(ValueError, match="finite time"):
        diagnose(bare(edges, torch.tensor([0, torch.nan])), tmp_path)
    with pytest.raises(ValueError, match="bin_width"):
        diagnose(bare(edges, torch.arange(2)), tmp_path, bin_width=0)
