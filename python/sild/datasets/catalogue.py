"""Every named data set: its loader and its default settings. Importing this imports no torch."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..graphs.dynamic import LinkData, NodeData


class Dataset(NamedTuple):
    loader: str  # "module.function" in this folder
    takes: tuple[str, ...]  # which of path, shift, seed and every
    defaults: dict[str, Any]  # what it changes in `Settings`, chosen on its validation split
    timed: bool = False  # Its loader gives a `TimedGraph`, so STAMP's models can use it too.
    folder: str | None = None  # under data/, if that is not its name
    shift: float = 0.8  # by default, if it takes one


_COLLAB = {
    "backbone": "gat",
    "hidden": 32,
    "layers": 1,
    "scale": 5.0,
    "invariance": 1e-4,
    "samples": 1000,
    "weight_decay": 5e-7,
    "epochs": 100,
}
_LINKS = _COLLAB | {"invariance": 1e-2, "samples": 100}
_NODES = {"activity": False, "patience": 100, "epochs": 100}
_BANDS = {"activity": False, "layers": 1, "scale": 5.0, "epochs": 100}
_PUBMED = {"activity": False, "standardise": False, "invariance": 1e-3, "epochs": 100}
DATASETS = {
    "node-synthetic-small": Dataset(
        "node_synthetic.small", ("shift", "seed"), _NODES | {"epochs": 150}, shift=0.95
    ),
    "node-synthetic": Dataset("node_synthetic.node_synthetic", ("shift", "seed"), _NODES),
    "node-synthetic-slow": Dataset("node_synthetic.slow", ("shift", "seed"), _NODES),
    "node-synthetic-interleaved": Dataset("node_synthetic.interleaved", ("shift", "seed"), _NODES),
    "link-bands": Dataset("link_bands.link_bands", ("shift", "seed"), _BANDS, shift=0.9),
    "collab": Dataset("collab.read", ("path",), _COLLAB),
    "collab-past": Dataset("collab.read_past", ("path",), _COLLAB, folder="collab"),
    "link-synthetic": Dataset("link_synthetic.read", ("path", "shift"), _LINKS, folder="collab"),
    "dida-collab": Dataset("dida.read_collab", ("path",), _COLLAB),
    "dida-yelp": Dataset("dida.read_yelp", ("path",), {"invariance": 1e-2, "samples": 1000}),
    "tgbl-wiki": Dataset("tgbl_wiki.read", ("path", "every"), {}),
    "pubmed": Dataset("pubmed.read", ("path",), _PUBMED, timed=True),
    "ogbn-arxiv": Dataset("ogb.read_arxiv", ("path",), {}, timed=True),
    "ogbn-mag": Dataset("ogb.read_mag", ("path",), {}, timed=True),
    "pokec": Dataset("pokec.read", ("path",), {}, timed=True),
    "aggregation-skew": Dataset("block_models.aggregation_skew", ("seed",), {}, timed=True),
    "boundary-asymmetry": Dataset("block_models.boundary_asymmetry", ("seed",), {}, timed=True),
}
TIMED = [name for name, dataset in DATASETS.items() if dataset.timed]


def default_path(name: str, root: str | Path = "data") -> Path:
    return Path(root, DATASETS[name].folder or name)


def read(
    name: str,
    among: list[str],
    path: str | Path | None,
    shift: float | None,
    seed: int,
    every: str | None = None,
) -> Any:
    """What the data set's loader returns."""
    if name not in among:
        raise ValueError(f"the data set must be one of {', '.join(among)}, got {name!r}")
    shift = DATASETS[name].shift if shift is None else shift
    if not 0 <= shift <= 1:
        raise ValueError(f"shift must be from 0 to 1, got {shift}")
    given = {"path": Path(path or default_path(name)).expanduser(), "shift": shift, "seed": seed}
    if every is not None and "every" not in DATASETS[name].takes:
        raise ValueError(f"{name} comes cut into snapshots, so it takes no --every")
    given["every"] = every
    module, function = DATASETS[name].loader.split(".")
    loader = getattr(importlib.import_module(f".{module}", __package__), function)
    return loader(**{argument: given[argument] for argument in DATASETS[name].takes})


def load(
    name: str,
    path: str | Path | None = None,
    shift: float | None = None,
    history: int = 5,
    every: str | None = None,
) -> "LinkData | NodeData":
    """A named data set, with its default settings in `source.defaults`.

    Args:
        name: As for `sild train --dataset`.
        path: Your copy of its files; by default under `data/`.
        shift: Of a synthetic data set, from 0 to 1; by default its own.
        history: A citation graph's snapshots of virtual past (Eq. 17).
        every: tgbl-wiki's snapshots: "second", the default, "minute", "hour" or "day".

    Examples:
        >>> sild.load("node-synthetic-small", shift=0.4).graph.x.shape
        torch.Size([1000, 4])
    """
    from ..graphs.citations import citation_data

    data = read(name, list(DATASETS), path, shift, seed=0, every=every)
    data = citation_data(data, history) if DATASETS[name].timed else data
    data.source.name, data.source.defaults = name, dict(DATASETS[name].defaults)
    return data
