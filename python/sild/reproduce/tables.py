"""The cells of both papers' tables: what each one runs, and what the paper reports for it."""

import dataclasses
import functools
import operator
from typing import Any

from ..settings import PAPER

SHIFTS = (0.4, 0.6, 0.8)


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]  # A data set, then ":" and its shift or STAMP's first propagation.
    rows: dict[str, dict[str, Any]]  # Each row's changes to the data set's default settings.
    paper: dict[str, tuple[float | None, ...]] = dataclasses.field(
        default_factory=dict
    )  # in percent
    by_snapshot: bool = False  # The score is the mean of each test snapshot's, as in the papers.
    seeds: int = 3


_OURS: dict[str, dict[str, Any]] = {
    "SILD": {},
    "SILD w/o gate": {"price": 0.0},
    "SILD w/o I": {"invariance": 0.0},
    "SILD w/o M": {"mask": False},
}
_LINKS = _OURS | {"SILD w/o pair features": {"pair_features": False}}
_PAPERS = {"SILD as in the paper": PAPER} | {
    name: PAPER | {"model": name.lower()} for name in ("GCRN", "EGCN", "DySAT", "DIDA")
}
# The paper puts these losses on its best baseline, which is DySAT on most of its data sets.
_LOSSES = {
    name: PAPER | {"model": "dysat", "objective": name.lower()}
    for name in ("IRM", "VREx", "GroupDRO")
}
_BACKBONES = {f"backbone {name}": {"backbone": name} for name in ("sum", "gcn", "gat", "dida")}
_CITATIONS: dict[str, dict[str, Any]] = _OURS | {
    "SILD w/o Eq. 17": {"history": 0},
    "SILD with STAMP first": {"stamp": True},
    "SILD as in the paper": PAPER,
}
_MASKS = {name: _OURS[name] for name in ("SILD", "SILD w/o gate", "SILD w/o M")}
_CONDITIONS: dict[str, dict[str, Any]] = {
    "with negatives among all nodes": {"negatives": "all"},
    "with up to 1,000 epochs": {"epochs": 1000},
    "with the whole-sequence filter": {"whole_sequence": True},
}
_CONDITIONS["with all three"] = functools.reduce(operator.or_, _CONDITIONS.values())
_STAMP_MODELS: dict[str, dict[str, Any]] = {"sgc": {}, "gcn": {}, "sage": {}, "revgat": {}}

TABLES = (
    Table(
        "Labels under a strong shift: test accuracy",
        tuple(f"node-synthetic{band}:0.98" for band in ("", "-slow", "-interleaved")),
        _MASKS,
        seeds=5,
    ),
    Table("Links under a strong shift: shifted test AUC", ("link-bands:0.9",), _MASKS, seeds=5),
    Table(
        "Collab: shifted test AUC",
        ("collab", "collab-past"),
        _LINKS | _PAPERS | _LOSSES,
        {
            "SILD as in the paper": (84.09, None),
            "GCRN": (69.72, None),
            "EGCN": (76.15, None),
            "DySAT": (76.59, None),
            "DIDA": (81.87, None),
            "IRM": (75.42, None),
            "VREx": (76.24, None),
            "GroupDRO": (76.33, None),
        },
        by_snapshot=True,
    ),
    Table(
        "Link-Synthetic: test AUC",
        tuple(f"link-synthetic:{shift}" for shift in SHIFTS),
        _LINKS | _PAPERS | _LOSSES,
        {
            "SILD as in the paper": (85.95, 84.69, 78.01),
            "GCRN": (72.57, 72.29, 67.26),
            "EGCN": (69.00, 62.70, 60.13),
            "DySAT": (70.24, 64.01, 62.19),
            "DIDA": (85.20, 82.89, 72.59),
            "IRM": (69.40, 63.97, 62.66),
            "VREx": (70.44, 63.99, 62.21),
            "GroupDRO": (70.30, 64.05, 62.13),
        },
        by_snapshot=True,
    ),
    Table(
        "An experiment, not a forecast: test AUC under the paper's conditions",
        ("collab", "link-synthetic:0.8"),
        {"SILD as in the paper": PAPER} | {name: PAPER | own for name, own in _CONDITIONS.items()},
        {"with all three": (84.09, 78.01)},
        by_snapshot=True,
    ),
    Table(  # One label time is one environment, and DIDA would need a billion edges.
        "Node-Synthetic: test accuracy",
        tuple(f"node-synthetic:{shift}" for shift in SHIFTS),
        _OURS | {name: changes for name, changes in _PAPERS.items() if name != "DIDA"},
        {
            "SILD as in the paper": (43.62, 39.78, 38.64),
            "GCRN": (27.19, 25.95, 29.26),
            "EGCN": (24.01, 22.75, 24.98),
            "DySAT": (40.95, 37.94, 30.90),
        },
    ),
    Table("PubMed by year: test accuracy", ("pubmed",), _CITATIONS),
    Table(
        "Collab by backbone and lambda: shifted test AUC",
        ("collab",),
        _BACKBONES | {f"lambda {value:g}": {"invariance": value} for value in (1e-2, 1, 100)},
        by_snapshot=True,
    ),
    Table(
        "STAMP's synthetic benchmarks: test accuracy",
        (
            "aggregation-skew:plain",
            "aggregation-skew:stamp",
            "boundary-asymmetry:plain",
            "boundary-asymmetry:mag",
        ),
        _STAMP_MODELS,
        {
            "sgc": (20.36, 75.73, 40.89, 93.56),
            "gcn": (19.51, 84.71, 66.89, 91.89),
            "sage": (35.69, 89.24, 77.89, 98.89),
            "revgat": (24.53, 90.62, 73.00, 99.11),
        },
    ),
    Table(
        "STAMP on PubMed: test accuracy",
        ("pubmed:plain", "pubmed:stamp", "pubmed:mag"),
        _STAMP_MODELS,
    ),
)
