"""The named data sets and their default settings. Importing this does not import torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..graphs.dynamic import LinkData, NodeData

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
_NODES = {"activity": False, "patience": 100, "epochs": 100}
# What each data set changes in `Settings`, chosen on its validation split.
DEFAULTS: dict[str, dict[str, Any]] = {
    "node-synthetic-small": _NODES,
    "node-synthetic": _NODES,
    "collab": _COLLAB,
    "collab-past": _COLLAB,
    "link-synthetic": _COLLAB | {"invariance": 1e-2, "samples": 100},
    "pubmed": {"activity": False, "standardise": False, "invariance": 1e-3, "epochs": 100},
    "dida-collab": _COLLAB,
    "dida-yelp": {"invariance": 1e-2, "samples": 1000},
}
SHIFTED = ("node-synthetic-small", "node-synthetic", "link-synthetic")


def load(
    name: str, path: str | Path | None = None, shift: float = 0.8, history: int = 5
) -> "LinkData | NodeData":
    """A named data set. `shift` is for the synthetic ones and `history` for PubMed (Eq. 17)."""
    if name not in DEFAULTS:
        raise ValueError(f"the data set must be one of {', '.join(DEFAULTS)}, got {name!r}")
    if not 0 <= shift <= 1:
        raise ValueError(f"shift must be from 0 to 1, got {shift}")
    data = _read(name, path, shift, history)
    data.source.name, data.source.defaults = name, DEFAULTS[name]
    return data


def _read(name: str, path: str | Path | None, shift: float, history: int) -> "LinkData | NodeData":
    from ..graphs import citations, timed
    from . import collab, dida, link_synthetic, node_synthetic

    if name == "node-synthetic-small":
        return node_synthetic.node_synthetic(shift, seed=0, nodes=1000)
    if name == "node-synthetic":
        return node_synthetic.node_synthetic(shift, seed=0)
    path = Path(
        path or f"data/{'collab' if name == 'link-synthetic' else name.removesuffix('-past')}"
    )
    if name == "pubmed":
        return citations.citation_data(timed.load_timed(name, path), history)
    if name == "link-synthetic":
        return link_synthetic.link_synthetic(collab.load_collab(path, hold_out=False), shift)
    if name in dida.LAYOUTS:
        return dida.load_dida(name, path)
    return collab.load_collab(path, past_only=name == "collab-past")
