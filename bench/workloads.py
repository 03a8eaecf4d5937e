"""The sizes to run: the papers' tables, the real graphs, a user's own, and random draws."""

import math
import random
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from bench.settings import Settings

# An op belongs to one family, and runs on the workloads that name it.
STAMP, BATCH, SNAPSHOTS = "stamp", "batch", "snapshots"
DEGREES = ("uniform", "heavy", "hub")


@dataclass(frozen=True)
class Workload:
    name: str
    families: tuple[str, ...] = (STAMP, SNAPSHOTS)
    nodes: int = 10_000
    edges: int = 100_000  # over all snapshots
    width: int = 16
    steps: int = 16  # T; for a graph file, the most snapshots to cut it into
    timestamps: int = 16
    window: int = 6
    samples: int = 100  # S of the invariance loss
    classes: int = 0  # 0 for link prediction
    features: int = 32  # of the nodes, for a training step
    degrees: str = "heavy"
    communities: bool = False
    dtype: str = "float32"
    backward: bool = True
    scale: float = 1.0
    file: Path | None = None
    skipped: tuple[str, str] | None = None  # status and reason

    def scaled(self, factor: float) -> "Workload":
        if self.file:
            return self
        nodes, edges = (max(2, round(size * factor)) for size in (self.nodes, self.edges))
        return replace(self, nodes=nodes, edges=edges, scale=self.scale * factor)


SHAPE_KEYS = ("nodes", "edges", "width", "steps", "timestamps", "window", "samples", "classes")

# Each with the factor that shrinks it for the quick run.
_ARXIV = Workload("arxiv-like", (STAMP,), 169_343, 2_300_000, 128, timestamps=35)
_STAMP_SIZES = {
    _ARXIV: 0.1,
    Workload("mag-like", (STAMP,), 736_389, 10_800_000, 128, timestamps=10): 0.02,
    Workload("pokec-like", (STAMP,), 1_632_803, 30_600_000, 65, timestamps=13): 0.015,
}
GENERATED = {
    **_STAMP_SIZES,
    **{
        replace(w, name=f"{w.name}-communities", communities=True): quick
        for w, quick in _STAMP_SIZES.items()
    },
    replace(_ARXIV, name="mini-batch", families=(BATCH,)): 1.0,
    Workload("collab-like", (SNAPSHOTS,), 23_035, 152_000, 16, 16, samples=1000): 0.125,
    Workload("yelp-like", (SNAPSHOTS,), 13_095, 131_000, 16, 24, samples=1000): 0.125,
    Workload(
        "aminer-like", (SNAPSHOTS,), 43_141, 1_700_000, 32, 17, classes=20, features=128
    ): 0.05,
    Workload(
        "node-synthetic",
        (SNAPSHOTS,),
        5_000,
        22_500_000,
        16,
        100,
        classes=5,
        features=4,
        degrees="uniform",
    ): 0.02,
}

# Paths are relative to the data folder. The event logs are cut into weeks and months.
REAL = (
    Workload("collab", steps=16, samples=1000, file=Path("collab")),
    Workload("pubmed", (STAMP,), width=500, steps=64, file=Path("pubmed/pubmed.npz")),
    Workload("pubmed", (SNAPSHOTS,), steps=64, classes=3, file=Path("pubmed/pubmed.npz")),
    Workload("enron", steps=11, samples=1000, file=Path("enron.csv")),
    Workload("college-msg", steps=28, samples=1000, file=Path("CollegeMsg.txt")),
    Workload("bitcoin-alpha", steps=63, samples=1000, file=Path("soc-sign-bitcoinalpha.csv.gz")),
)

# Elements touched by the largest step of a random case: a few seconds for the slowest peer.
_WIDE_WORK = {STAMP: 3e8, SNAPSHOTS: 6e7}


def _draw(rng: random.Random, name: str, family: str) -> Workload:
    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    # The node count is drawn once, so that the work bound does not crowd out large graphs.
    nodes = between(100, 5e6)
    while True:
        steps = between(1, 512) if family == SNAPSHOTS else 1
        w = Workload(
            name,
            (family,),
            nodes,
            edges=between(nodes * steps / 4, nodes * steps * 64),
            width=between(1, 1024),
            steps=steps,
            timestamps=between(2, 1e6),
            window=between(1, 32) if family == SNAPSHOTS else 1,
            samples=between(2, 1000) if family == SNAPSHOTS else 2,
            classes=rng.choice((0, between(2, 64))),
            degrees=rng.choice(DEGREES),
            dtype=rng.choice(("float32", "float32", "float16", "bfloat16")),
            backward=rng.random() < 0.75,
        )
        dense = nodes * steps * w.width * max(w.window, steps / 64, w.width / 64)
        loss = w.samples * (nodes * w.classes or 2 * w.edges) if family == SNAPSHOTS else 0
        if max(dense, loss, w.edges * max(w.width, 12)) <= _WIDE_WORK[family]:
            return w


def _located(workload: Workload, settings: Settings) -> Workload:
    assert workload.file
    path = Path(settings.data or "") / workload.file
    if not (settings.data and path.exists()):
        return replace(workload, skipped=("absent", "not under --data or $SILD_DATA"))
    if not (settings.full or settings.workloads):
        return replace(workload, skipped=("not run", "use --full or --workload"))
    return replace(workload, file=path)


def select(settings: Settings) -> list[Workload]:
    shape: dict[str, Any] = settings.shape
    if settings.graph:
        path = Path(settings.graph)
        chosen = [Workload(path.name, file=path, **shape)]
    elif shape:
        chosen = [Workload("custom", **shape)]
    elif settings.seed is not None:
        chosen = [
            _draw(random.Random(f"{name} {family}"), name, family)
            for family in (STAMP, SNAPSHOTS)
            for name in (f"wide-{settings.seed}-{i}" for i in range(settings.cases))
        ]
    else:
        chosen = [w if settings.full else w.scaled(quick) for w, quick in GENERATED.items()]
        chosen += [_located(w, settings) for w in REAL]
    return [
        replace(
            w.scaled(settings.scale),
            dtype=settings.dtype or w.dtype,
            backward=w.backward and not settings.forward_only,
        )
        for w in chosen
        if matches(w.name, settings.workloads)
    ]


def matches(name: str, patterns: list[str]) -> bool:
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)
