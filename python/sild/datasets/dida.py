"""The processed Collab and Yelp files that DIDA's authors publish (Zhang et al., NeurIPS 2022)."""

import functools
import itertools
import pickle
from pathlib import Path

import numpy as np
import torch

from ..graphs.dynamic import DynamicGraph, LinkData

_LISTS = ("edge_index_list", "pedges", "nedges")


def _read(path: Path) -> dict:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is not a file: download the processed data linked from "
            "https://github.com/wondergo2017/DIDA and pass the file as --data"
        )
    # NumPy's arrays of plain numbers run no code. Files from NumPy 1 use the second name.
    rebuild = np.empty(0).__reduce__()[0]
    arrays: list = [np.ndarray, np.dtype, rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    arrays += [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    try:
        with torch.serialization.safe_globals(arrays):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError) as error:
        raise ValueError(f"{path} is not a torch file of plain tensors, lists and dicts") from error
    parts = [content.get(part) if isinstance(content, dict) else None for part in ("train", "test")]
    if not all(isinstance(p, dict) and set(_LISTS) <= set(p) for p in parts) or "x" not in content:
        raise ValueError(
            f"{path} must hold x, train and test, the last two with {', '.join(_LISTS)}"
        )
    return content


def _load(path: Path, snapshots: int, val_start: int, first_target: int | None = None) -> LinkData:
    """One snapshot validates. `first_target` is where a bipartite graph's second side starts."""
    content = _read(path)
    for part, key in itertools.product(("train", "test"), _LISTS):
        if (found := len(content[part][key])) != snapshots:
            raise ValueError(
                f"{path} has {found} snapshots in its {part} {key}, not {snapshots}: "
                "it is another data set's file"
            )
    x = content["x"]
    x = torch.stack(list(map(torch.as_tensor, x))) if isinstance(x, list) else torch.as_tensor(x)
    targets = None if first_target is None else torch.arange(x.shape[-2]) >= first_target
    graphs, published = {}, {}
    for role, part in (("graph", "train"), ("shifted", "test")):
        edges, positives, negatives = (
            [torch.as_tensor(each).long() for each in content[part][key]] for key in _LISTS
        )
        snapshot = torch.repeat_interleave(torch.tensor([each.shape[1] for each in edges]))
        graphs[role] = DynamicGraph.from_events(
            x, torch.cat(edges, 1), snapshot, len(edges), targets=targets
        )
        published[role] = list(zip(positives, negatives, strict=True))
    return LinkData(graphs["graph"], val_start, val_start + 1, "all", graphs["shifted"], published)


read_collab = functools.partial(_load, snapshots=16, val_start=10)
read_yelp = functools.partial(_load, snapshots=24, val_start=15, first_target=3972)
