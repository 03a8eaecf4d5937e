"""The data sets by name, and what the paper reports on the generated ones."""

from collections.abc import Callable
from pathlib import Path

from ..datasets.block_models import aggregation_skew, boundary_asymmetry
from ..graphs.timed import TIMED_DATASETS, TimedGraph, load_timed

GENERATORS: dict[str, Callable[[int], TimedGraph]] = {
    "aggregation-skew": aggregation_skew,
    "boundary-asymmetry": boundary_asymmetry,
}
DATASETS = (*GENERATORS, *TIMED_DATASETS)

# Table 2: mean test accuracy, from 0 to 1, by (data set, model, first propagation).
PAPER = {
    (dataset, model, first): accuracy
    for (dataset, first), column in {
        ("aggregation-skew", "plain"): (0.2036, 0.1951, 0.3569, 0.2453),
        ("aggregation-skew", "stamp"): (0.7573, 0.8471, 0.8924, 0.9062),
        ("boundary-asymmetry", "plain"): (0.4089, 0.6689, 0.7789, 0.7300),
        ("boundary-asymmetry", "mag"): (0.9356, 0.9189, 0.9889, 0.9911),
    }.items()
    for model, accuracy in zip(("sgc", "gcn", "sage", "revgat"), column, strict=True)
}


def load(name: str, folder: Path | str | None = None, seed: int = 0) -> TimedGraph:
    """Generates a benchmark from `seed`, or reads a real data set from `folder`."""
    if name not in DATASETS:
        raise ValueError(f"unknown data set {name!r}: choose from {', '.join(DATASETS)}")
    return GENERATORS[name](seed) if name in GENERATORS else load_timed(name, folder)
