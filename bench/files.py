"""Reads a graph file into a table of events."""

import gzip
import itertools
import re
from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np

_COLUMNS = (
    ("src", "source"),
    ("dst", "target"),
    ("time", "timestamp", "snapshot", "year"),
)
_COMMENT = re.compile(r"[#%]+\s")  # not a spreadsheet's #N/A
FORMAT = (
    "a UTF-8 text file (or .gz) of whole numbers, one edge a line: source, target, time; "
    "in another order or with more columns, start it with a header naming src, dst and time"
)


def read_events(name: str, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """Returns [3, E] (source, target, time) and, where the file has them, the nodes' times."""
    if name == "collab":
        return _read_collab(path), None
    if name == "pubmed":
        with np.load(path) as arrays:
            edges, year = arrays["edge_index"].astype(np.int64), arrays["year"].astype(np.int64)
        return np.vstack([edges, year[edges].max(0)]), year
    if name == "bitcoin-alpha":
        return np.loadtxt(path, np.int64, delimiter=",", usecols=(0, 1, 3)).T, None
    events = read_edge_list(path)
    if name == "enron":  # lists each undirected edge once
        events = np.hstack([events, events[[1, 0, 2]]])
    return events, None


def _read_collab(folder: Path) -> np.ndarray:
    from sild.data.collab import read_papers

    ids: dict[str, int] = {}
    events = [
        (u, v, paper.year)
        for paper in read_papers(folder)
        for u, v in itertools.permutations([ids.setdefault(a, len(ids)) for a in paper.authors], 2)
    ]
    return np.array(events, np.int64).T


def read_edge_list(path: Path) -> np.ndarray:
    """Returns [3, E]; raises ValueError, naming the line, on anything but `FORMAT`."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as f:
            return _parse(f)
    except (ValueError, OverflowError, OSError, EOFError) as error:
        raise ValueError(f"{path.name}: {error}. Expected {FORMAT}.") from error


def _parse(lines: Iterable[str]) -> np.ndarray:
    values = array("q")
    separator, columns, width = None, [0, 1, 2], 0
    for number, line in enumerate(lines, 1):
        if not line.strip(",; \t\n") or _COMMENT.match(line):
            continue
        if not width:
            separator = next((mark for mark in "\t;," if mark in line), None)
        cells = [cell.strip(' "\n') for cell in line.split(separator)]
        if not width:
            width = 3
            if not re.match(r"[-+\d]", cells[0]):
                columns, width = _header(cells, number), len(cells)
                continue
        if len(cells) != width:
            raise ValueError(f"line {number} has {len(cells)} columns, not {width}")
        try:
            values.extend([int(cells[column]) for column in columns])
        except (ValueError, OverflowError):
            raise ValueError(f"line {number} is not whole numbers: {line.strip()!r}") from None
    if not values:
        raise ValueError("no edges")
    return np.array(values, np.int64).reshape(-1, 3).T


def _header(cells: list[str], number: int) -> list[int]:
    columns = []
    for names in _COLUMNS:
        found = [i for i, cell in enumerate(cells) if cell.lower() in names]
        if len(found) != 1:
            raise ValueError(f"line {number}, {cells}, needs one column named {' or '.join(names)}")
        columns += found
    return columns
