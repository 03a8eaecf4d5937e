"""ogbn-arxiv and ogbn-mag, from the folders in OGB's zip files."""

from pathlib import Path

import polars as pl
from torch import Tensor

from ..graphs.timed import TimedGraph, symmetric
from .published import check_ids, check_rows, locate, read_numbers


class _Download:
    """One data set's folder, given itself or as the folder that it was unzipped in."""

    def __init__(self, folder: Path, name: str) -> None:
        inside = (folder / name, folder / f"ogbn_{name}")
        self.root = next((each for each in inside if each.is_dir()), folder)
        self.source = (
            f"Download and unzip https://snap.stanford.edu/ogb/data/nodeproppred/{name}.zip"
        )

    def path(self, stem: str) -> Path:
        return locate(self.root / f"{stem}.csv", self.source)

    def column(self, stem: str, nodes: int) -> Tensor:
        path = self.path(stem)
        return check_rows(path, read_numbers(path, pl.Int64, 1)[:, 0], nodes)

    def ids(self, stem: str, width: int, nodes: int) -> Tensor:
        path = self.path(stem)
        return check_ids(path, read_numbers(path, pl.Int64, width).T, nodes)

    def papers(self, features: str, labels: str, citations: str, split: str) -> TimedGraph:
        x = read_numbers(self.path(f"{features}/node-feat"), pl.Float32)
        edge_index = symmetric(self.ids(f"{citations}/edge", 2, len(x)), len(x))
        year = self.column(f"{features}/node_year", len(x))
        y = self.column(f"{labels}/node-label", len(x))
        train, val, test = (
            self.ids(f"{split}/{s}", 1, len(x))[0] for s in ("train", "valid", "test")
        )
        return TimedGraph(x, edge_index, year, y, train, val, test)


def read_arxiv(path: Path) -> TimedGraph:
    return _Download(path, "arxiv").papers("raw", "raw", "raw", "split/time")


def read_mag(path: Path) -> TimedGraph:
    files = _Download(path, "mag")
    cites = "raw/relations/paper___cites___paper"
    graph = files.papers("raw/node-feat/paper", "raw/node-label/paper", cites, "split/time/paper")

    def relation(*triple: str) -> Tensor:
        file = files.path(f"raw/relations/{'___'.join(triple)}/edge")
        edges = read_numbers(file, pl.Int64, 2).T
        if "paper" in triple:
            check_ids(file, edges[triple[::2].index("paper")], len(graph.x))
        return edges

    authors = relation("author", "writes", "paper").flip(0)
    graph.paths = {
        "author": [authors],
        "field": [relation("paper", "has_topic", "field_of_study")],
        "institution": [authors, relation("author", "affiliated_with", "institution")],
    }
    return graph
