"""Cuts by minute and by second: millions of snapshots, nearly all of them empty."""

import pytest
import torch

pytest.importorskip("polars")

import sild
from commands import write
from sild.files import EdgeOptions, read_events
from toys import community_events, write_events

START = 1_700_000_040  # 2023-11-14T22:14:00


@pytest.mark.parametrize(
    ("every", "snapshots", "last"),
    [
        ("minute", [0, 0, 1, 61], "2023-11-14T23:15"),
        ("second", [0, 58, 59, 3660], "2023-11-14T23:15:01"),
    ],
)
def test_periods_start_on_the_clock(tmp_path, every, snapshots, last):
    rows = [("a", "b", START + seconds) for seconds in (1.5, 59.9, 60, 3661)]
    events = read_events(write(tmp_path / "e.csv", rows, "src,dst,time"), EdgeOptions(every=every))
    assert (events.snapshot.tolist(), events.summary()["last"]) == (snapshots, last)


@pytest.fixture
def month(tmp_path):
    _, edges, when = community_events(length=2_600_000, events=3000)
    return write_events(tmp_path / "e.csv", edges, when + START)


def test_the_summary_stays_short(month):
    events = read_events(month, EdgeOptions(every="second"))
    summary, step = events.summary(), events.summary()["snapshots_per_count"]
    assert summary["snapshots"] > 2_500_000 and len(summary["labels"]) <= 20_000
    assert sum(summary["counts"]) == 3000
    assert sum(summary["counts"][:5000]) == (events.snapshot < 5000 * step).sum()
    assert f"each line below counts {step}" in events.describe()


def test_links_train_and_predict_by_second(month, tmp_path):
    data = sild.from_files(month, every="second")
    result = sild.train(data, out=tmp_path / "run", epochs=2, progress_bar=False)
    assert result["test"] > 0.8  # Links stay within four communities.
    assert 100 < len(result["by_snapshot"]) <= 256
    top = sild.Predictor(tmp_path / "run").top(3, ["n0", "n4"])
    assert all(int(name[1:]) % 4 == 0 for name in top["target"])


def test_labels_by_second_need_times(month):
    graph = sild.from_files(month, every="second").graph
    links, when, _ = graph.between(range(graph.num_snapshots))
    is_linking, node = links[0] < 20, torch.arange(graph.num_nodes)
    # A node is asked about just as it links, or a long time from any link: the label says which.
    when = torch.where(is_linking, when, (when - 50).clamp(min=0)).long()
    split = torch.bucketize(when, torch.tensor([1_500_000, 2_000_000]))
    data = sild.NodeData(graph, links[0].long(), is_linking.long(), split, 2, when)
    assert sild.train(data, epochs=20, progress_bar=False)["test"] > 0.98
    with pytest.raises(ValueError, match="give the labels times"):
        sild.train(sild.NodeData(graph, node, node % 2, node % 3, 2))
