"""Reads a graph file into a table of events."""

import itertools
from pathlib import Path

import numpy as np

FORMAT = "a table of source, target and time, in any form that `sild inspect` reads with no flag"


def read_events(name: str, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns [3, E] (source, target, time) and, where the file has them, the nodes' times."""
    if name == "collab":
        return _read_collab(path), None
    if name == "pubmed":
        with np.load(path) as arrays:
            edges, year = arrays["edge_index"].astype(np.int64), arrays["year"].astype(np.int64)
        return np.vstack([edges, year[edges].max(0)]), year
    events = read_edge_list(path)
    if name == "enron":  # lists each undirected edge once
        events = np.hstack([events, events[[1, 0, 2]]])
    return events, None


def _read_collab(folder: Path) -> np.ndarray:
    from sild.datasets.collab import read_papers

    ids: dict[str, int] = {}
    events = [
        (u, v, paper.year)
        for paper in read_papers(folder)
        for u, v in itertools.permutations([ids.setdefault(a, len(ids)) for a in paper.authors], 2)
    ]
    return np.array(events, np.int64).T


def read_edge_list(path: Path) -> np.ndarray:
    """Returns [3, E]. Ids that are whole numbers stay as they are, and so keep their order."""
    from sild.files.edges import scan_events  # Only here, since it needs polars.

    try:
        events = scan_events(path)
    except OSError as error:
        raise ValueError(error) from error
    numbers, ends = events.ids.str.to_integer(strict=False), events.edge_index
    if not numbers.has_nulls() and numbers.is_unique().all():
        ends = numbers.to_numpy()[ends]
    whole = events.time.dtype.kind == "i"
    return np.vstack([ends, events.time if whole else events.snapshot])
