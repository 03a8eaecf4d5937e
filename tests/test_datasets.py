"""The named data sets."""

import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import sild
from commands import command
from sild.datasets import collab
from sild.datasets.cache import cached
from sild.datasets.link_synthetic import link_synthetic
from sild.datasets.node_synthetic import HIGH, node_synthetic
from sild.graphs.citations import complete_trajectories
from sild.graphs.timed import split_by_time
from sild.tasks.metrics import auc
from support import random_edges, real_data


def write_collab(folder, late_text="late words"):
    for number, field in enumerate(collab.FIELDS):
        texts = {year: late_text if year > 2000 else f"w{year} x{number}" for year in collab.YEARS}
        lines = [f"V\tT\tA{number},B{y % 3},C{y}\t{y}\t{text}" for y, text in texts.items()]
        (folder / f"{field}.txt").write_text("\n".join(lines) + "\n")


def test_collabs_quirks(tmp_path):
    write_collab(tmp_path)
    lines = [
        'V\tT\t"Ann O\'Neil,Bo"\t1991\tsome text',
        "V\tCounting \tP\tBo\t1992",
        'V\tA \tSAT\tCy,Bo\t1993#"text"',
        "",
        "V\tT\t\t1994\tno author",
    ]
    (tmp_path / "Data Mining.txt").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    assert [paper[1:] for paper in collab.read_papers(tmp_path)[:4]] == [
        (["Ann O'Neil", "Bo"], 1991, "some text"),
        (["Bo"], 1992, "Counting \tP"),
        (["Cy", "Bo"], 1993, '"text"'),
        ([], 1994, "no author"),
    ]
    (tmp_path / "Theory.txt").write_text("V\tT\tBo\t2012\ttext")
    with pytest.raises(ValueError, match=r"line 1 of .*Theory\.txt"):
        collab.read_papers(tmp_path)
    (tmp_path / "Theory.txt").write_text("")
    with pytest.raises(ValueError, match="holds no papers"):
        collab.read_papers(tmp_path)


def word_counts(corpus, vector_size, **_):
    """Stands in for `Word2Vec`: every vector depends on the whole corpus."""
    words = [word for text in corpus for word in text]
    index = {word: number for number, word in enumerate(dict.fromkeys(words))}
    shares = [[words.count(word) / len(words)] * vector_size for word in index]
    return SimpleNamespace(wv=SimpleNamespace(key_to_index=index, vectors=shares))


@pytest.mark.parametrize("embedding", ["gensim", "stand-in"])
def test_past_only_features_ignore_later_papers(tmp_path, monkeypatch, embedding):
    if embedding == "gensim":
        pytest.importorskip("gensim")
    else:
        monkeypatch.setitem(sys.modules, "gensim.models", SimpleNamespace(Word2Vec=word_counts))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    features = []
    for text in ("late words", "w1990 w1991 other"):
        write_collab(tmp_path, text)
        features.append(sild.load("collab-past", tmp_path).graph.x)
    assert torch.equal(features[0][:11], features[1][:11])
    assert not torch.equal(features[0][11], features[1][11])


def test_without_gensim_train_says_so_and_reproduce_goes_on(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gensim.models", None)
    (folder := tmp_path / "collab").mkdir()
    write_collab(folder, "not in the cache")
    with pytest.raises(SystemExit, match="Collab needs gensim"):
        command("train", "--dataset", "collab", "--data", folder, "--out", tmp_path / "run")
    only = "--only", "collab/SILD", "aggregation-skew:stamp/sgc"
    command("reproduce", "--data", tmp_path, "--out", tmp_path / "tables", "--seeds", 1, *only)
    assert "skipping collab: Collab needs gensim" in capsys.readouterr().err
    assert len(list(tmp_path.glob("tables/aggregation-skew-*.json"))) == 1


def test_real_collab_passes_the_paper():
    pytest.importorskip("gensim")
    folder = real_data("collab")
    assert len(collab.read_papers(folder)) == 18_464
    data = sild.load("collab", folder)
    settings = sild.Settings(**data.source.defaults | {"epochs": 40})
    metrics = sild.train(data, settings, progress_bar=False)
    assert metrics["test"] > max(0.88, *metrics["untrained"].values())


def test_a_cached_value_is_computed_once_for_its_inputs():
    assert cached("test", b"a", lambda: torch.ones(1)) == 1
    assert cached("test", b"a", lambda: torch.zeros(1)) == 1
    assert cached("test", b"b", lambda: torch.zeros(1)) == 0


def test_node_synthetic_has_the_stated_rates():
    data = node_synthetic(0.8, seed=0, nodes=500, length=50)
    (u, v), t, _ = data.graph.between(range(50))
    assert data.split.bincount().tolist() == [200, 100, 200]
    assert (u < v).all()
    assert len(torch.stack([u, v, t]).unique(dim=1).t()) == len(t)
    for label, frequency in enumerate(HIGH):
        members = int((data.label == label).sum())
        inside = t[(data.label[u] == label) & (data.label[v] == label)].bincount()
        rate = inside / math.comb(members, 2) / 10  # A tenth of the nodes, ten times the rate.
        amplitude = torch.fft.rfft(rate)[round(50 * frequency)].real / 25
        assert amplitude == pytest.approx(5e-3, rel=0.1)


@pytest.mark.parametrize("shift", [0.4, 0.8])
def test_link_synthetic_gives_away_training_links_but_few_test_links(shift):
    edges, snapshot = random_edges(2000, 2000, 3000), torch.randint(6, (3000,))
    graph = sild.DynamicGraph.from_events(torch.zeros(2000, 0), edges, snapshot, 6)
    x = link_synthetic(sild.LinkData(graph, 3, 4, "all"), shift).graph.x
    for t, share in ((2, shift), (5, 0.1)):
        links = graph.between(range(t, t + 1))[0]
        pairs = torch.cat([links, random_edges(2000, 2000, links.shape[1])], 1)
        score = x[t - 1][pairs].prod(0).sum(1)
        found = auc(score, torch.arange(len(score)) < links.shape[1])
        assert found == pytest.approx(0.5 + share / 2, abs=0.07)


def test_trajectory_completion_only_feeds_the_newer_node():
    timed = split_by_time(
        torch.zeros(3, 1), torch.tensor([[2], [0]]), torch.tensor([0, 1, 3]), torch.zeros(3), 0, 1
    )
    (source, target), snapshot, _ = complete_trajectories(
        timed.x, timed.edge_index, timed.time, 2
    ).between(range(4))
    messages = sorted(zip(snapshot.tolist(), source.tolist(), target.tolist(), strict=True))
    assert messages == [(1, 0, 2), (2, 0, 2), (3, 0, 2), (3, 2, 0)]


@pytest.mark.parametrize(
    ("name", "length", "tested"), [("dida-collab", 16, 5), ("dida-yelp", 24, 8)]
)
def test_didas_files(tmp_path, name, length, tested):
    def lists(count):
        return [random_edges(40, 40, count) + torch.tensor([[0], [3972]]) for _ in range(length)]

    def part(count):
        links = lists(count)
        both = [torch.cat([each, each.flip(0)], 1) for each in links]
        return {
            "edge_index_list": both,
            "pedges": links,
            "nedges": [n.numpy() for n in lists(count)],
        }

    torch.save({"x": np.ones((4012, 3)), "train": part(30), "test": part(7)}, tmp_path / "file")
    data = sild.load(name, tmp_path / "file")
    metrics = sild.train(data, sild.Settings(epochs=1), progress_bar=False)
    assert (data.graph.targets is not None) == (name == "dida-yelp")
    assert len(metrics["by_snapshot"]) == tested
    assert metrics["test_links"]["scored"] == 7 * tested
    with pytest.raises(ValueError, match=f"has {length} snapshots.*another data set's"):
        sild.load("dida-yelp" if name == "dida-collab" else "dida-collab", tmp_path / "file")


def test_a_dida_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"x": Payload()}, tmp_path / "file")
    with pytest.raises(ValueError, match="not a torch file of plain tensors"):
        sild.load("dida-collab", tmp_path / "file")
    assert not (tmp_path / "ran").exists()
