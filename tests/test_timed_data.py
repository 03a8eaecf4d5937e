"""The loaders, on small files written in each publisher's layout."""

import gzip

import numpy as np
import pytest
import torch

pytest.importorskip("polars")

from sild.datasets.catalogue import DATASETS, TIMED
from sild.stamp import fit, load
from support import real_data

PAPERS = {
    "{features}/node-feat": "1,0\n0.5,-1e-2\n0,1\n2,2\n",
    "{features}/node_year": "2016\n2017\n2018\n2019\n",
    "{labels}/node-label": "0\n1\n1\n0\n",
    "{cites}/edge": "1,0\n0,1\n3,1\n",
    "{split}/train": "0\n1\n",
    "{split}/valid": "2\n",
    "{split}/test": "3\n",
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def write_papers(root, **folders):
    for stem, text in PAPERS.items():
        write(root / f"{stem.format(**folders)}.csv.gz", text)


def edges(graph):
    return sorted(map(tuple, graph.edge_index.T.tolist()))


def splits(graph):
    return [graph.train.tolist(), graph.val.tolist(), graph.test.tolist()]


@pytest.fixture
def arxiv(tmp_path):
    write_papers(tmp_path / "arxiv", features="raw", labels="raw", cites="raw", split="split/time")
    return tmp_path / "arxiv"


@pytest.fixture
def pokec(tmp_path):
    users = [(1, 1, 2005), (16, 0, 2011), (3, "null", 2009), (4, 0, 2010), (5, 1, 2012)]
    rows = (
        f"{user}\t1\t{10 + user}\t{gender}\tkraj {user % 2}, mesto\t2012-05-25 11:20:00.0\t"
        f"{year}-04-03 00:00:00.0\t{0 if user == 4 else 20 + user}\t{text}\tnull\t\n"
        for (user, gender, year), text in zip(users, ['"185 cm', *["null"] * 4], strict=True)
    )
    write(tmp_path / "soc-pokec-profiles.txt.gz", "".join(rows))
    write(tmp_path / "soc-pokec-relationships.txt", "1\t16\n3\t1\n5\t4\n4\t5\n")
    return tmp_path


def test_arxiv(arxiv):
    for folder in (arxiv, arxiv.parent):
        graph = load("ogbn-arxiv", folder)
        assert torch.equal(graph.x, torch.tensor([[1, 0], [0.5, -0.01], [0, 1], [2, 2]]))
        assert edges(graph) == [(0, 1), (1, 0), (1, 3), (3, 1)]
        assert graph.time.tolist() == [2016, 2017, 2018, 2019]
        assert graph.y.tolist() == [0, 1, 1, 0]
        assert splits(graph) == [[0, 1], [2], [3]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("edge", "0,4\n", "names node 4"),
        ("edge", "0;1\n", "1 columns"),
        ("edge", "source,target\n0,1\n", "line 1, column 1: 'source' is not a whole"),
        ("edge", "0,1\n2\n", "line 2"),
        ("edge", "", "cannot be read"),
        ("node_year", "2016\n\n2018\n2019\n", "3 values for 4 nodes"),
        ("node-feat", "1,0\nnan,1\n0,1\n2,2\n", "line 2"),
    ],
)
def test_a_broken_file_is_named(arxiv, name, text, message):
    write(arxiv / "raw" / f"{name}.csv.gz", text)
    with pytest.raises(ValueError, match=message) as error:
        load("ogbn-arxiv", arxiv)
    assert f"{name}.csv.gz" in str(error.value)


def test_mag(tmp_path):
    write_papers(
        tmp_path,
        features="raw/node-feat/paper",
        labels="raw/node-label/paper",
        cites="raw/relations/paper___cites___paper",
        split="split/time/paper",
    )
    for relation, text in {
        "author___writes___paper": "7,0\n7,3\n",
        "paper___has_topic___field_of_study": "2,5\n",
        "author___affiliated_with___institution": "7,1\n",
    }.items():
        write(tmp_path / "raw/relations" / relation / "edge.csv.gz", text)
    graph = load("ogbn-mag", tmp_path)
    assert edges(graph) == [(0, 1), (1, 0), (1, 3), (3, 1)]
    assert {name: [each.tolist() for each in path] for name, path in graph.paths.items()} == {
        "author": [[[0, 3], [7, 7]]],
        "field": [[[2], [5]]],
        "institution": [[[0, 3], [7, 7]], [[7], [1]]],
    }
    assert fit(graph, "sage", "mag", 0, epochs=2)["untrained"]["neighbour vote"] == 0


def test_pokec(pokec):
    graph = load("pokec", pokec)  # Users 1, 4, 5 and 16.
    assert graph.time.tolist() == [2005, 2010, 2012, 2011]
    assert graph.y.tolist() == [1, 0, 1, 0]
    assert edges(graph) == [(0, 3), (1, 2), (2, 1), (3, 0)]
    assert splits(graph) == [[0, 1], [3], [2]]
    # Public, completion, age, two regions, and three texts, and whether the age is unknown.
    assert graph.x.shape == (4, 9)
    assert graph.x[1, 2] == pytest.approx(0, abs=1e-6)  # An age of 0 stands at the mean.
    assert (graph.x[:, 8] > 0).tolist() == [False, True, False, False]
    assert graph.x.dtype == torch.float32
    assert (graph.x[:, 5] > 0).tolist() == [True, False, False, False]


def test_pokec_rejects_a_friend_with_no_profile(pokec):
    write(pokec / "soc-pokec-relationships.txt", "1\t2\n")
    with pytest.raises(ValueError, match="user 2"):
        load("pokec", pokec)


def test_pubmed_layout(tmp_path):
    x = {"x_data": [1.0, 2.0], "x_indices": [1, 0], "x_indptr": [0, 1, 1, 2], "x_shape": [3, 2]}
    np.savez(tmp_path / "pubmed", **x, edge_index=[[2], [0]], y=[0, 1, 2], year=[2003, 2006, 2007])
    graph = load("pubmed", tmp_path)
    assert graph.x.tolist() == [[0, 1], [0, 0], [2, 0]]
    assert edges(graph) == [(0, 2), (2, 0)]
    assert splits(graph) == [[0], [1], [2]]
    np.savez(tmp_path / "pubmed", **x)
    with pytest.raises(ValueError, match="keys"):
        load("pubmed", tmp_path)


def test_real_pubmed():
    graph = load("pubmed", real_data("pubmed"))
    assert (graph.x.shape, graph.edge_index.shape) == ((19717, 500), (2, 88648))
    assert sum(map(len, splits(graph))) == 19717


@pytest.mark.parametrize("name", [name for name in TIMED if "path" in DATASETS[name].takes])
def test_a_missing_file_says_where_to_get_it(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"https://.*--data"):
        load(name, tmp_path)
