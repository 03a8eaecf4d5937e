"""TGB's tgbl-wiki-v2 (Huang et al. 2023): a month of Wikipedia edits, from Kumar et al. 2019."""

from pathlib import Path

import numpy as np
import torch

from ..files import EdgeOptions, read_events
from ..graphs.asked import EventData
from ..graphs.dynamic import SPLITS, DynamicGraph, Source

_NAMES = ("tgbl-wiki_edgelist_v2.csv", "wikipedia.csv", "wikipedia.csv.gz")
_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
_SPLIT_AT = 0.70, 0.85  # quantiles of the events' times


def _events(path: Path) -> np.ndarray:
    """`[3, E]`: user, page and second. TGB's edge features, which follow, are unused."""
    files = [path / name for name in _NAMES] if path.is_dir() else [path]
    if (file := next(filter(Path.is_file, files), None)) is None:
        raise FileNotFoundError(
            f"tgbl-wiki is not at {path}: get it from https://tgb.complexdatalab.com, "
            f"and pass --data with {_NAMES[0]} or its folder"
        )
    events = read_events(file, EdgeOptions(every="day", date_format="%s", bipartite=True))
    numbers = events.ids.cast(float, strict=False)
    if numbers.has_nulls() or events.time.min() < 0:
        raise ValueError(f"{file} must have numbers as ids, and times that are 0 or more")
    return np.vstack([numbers.to_numpy()[events.edge_index], events.time]).astype(np.int64)


def read(path: Path, every: str | None) -> EventData:
    """An event is predicted from the whole periods before its own. Its time decides its split."""
    if (seconds := _SECONDS.get(every or "second")) is None:
        raise ValueError(f"tgbl-wiki is cut --every {', '.join(_SECONDS)}, got {every!r}")
    user, page, time = torch.from_numpy(_events(path))
    (users, user), (pages, page) = (side.unique(return_inverse=True) for side in (user, page))
    nodes, snapshot = len(users) + len(pages), time // seconds
    events = torch.stack([user, page + len(users), snapshot, time])
    graph = DynamicGraph.from_events(
        torch.zeros(nodes, 0),
        events[:2],
        snapshot,
        int(snapshot.max()) + 1,
        within=time % seconds / seconds,
        targets=torch.arange(nodes) >= len(users),
    )
    split = torch.bucketize(time.double(), torch.from_numpy(np.quantile(time.numpy(), _SPLIT_AT)))
    if len(split.unique()) < len(SPLITS):
        raise ValueError(f"{path} has too few distinct times to split")
    val_start, test_start = (int(snapshot[split == number].min()) for number in (1, 2))
    parts = {name: events[:, split == number] for number, name in enumerate(SPLITS)}
    parts["train"] = events[:, (snapshot > 0) & (snapshot < val_start)]
    ids = [f"user {n}" for n in users.tolist()] + [f"page {n}" for n in pages.tolist()]
    return EventData(graph, val_start, test_start, source=Source(ids=ids), events=parts)
