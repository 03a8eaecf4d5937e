"""What an edge file holds, and the report on it."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from .columns import Columns
from .ids import Nodes
from .timeline import FEW_TIMES, Timeline

_LISTED = 40  # Snapshots in the text report; more are cut short in the middle.
_BAR = 30
_MOST_COUNTS = 20_000  # With more snapshots than this, each count covers several.


@dataclasses.dataclass(eq=False)
class Events:
    nodes: Nodes
    edge_index: np.ndarray  # [2, E], int64: a column per row of the file, not symmetrised
    time: np.ndarray  # [E], with dates as Unix seconds
    snapshot: np.ndarray  # [E], int64
    weight: np.ndarray | None  # [E], float32
    timeline: Timeline
    notes: list[str]
    columns: Columns
    directed: bool
    bipartite: bool  # Whether a flag or the file said so; `nodes.targets` may also be inferred.
    rows: int  # in the file, those of weight 0 too
    obstacles: list[str]  # Why the file cannot be trained on as it was read.

    @property
    def ids(self) -> pl.Series:
        return self.nodes.ids

    def summary(self) -> dict[str, Any]:
        source, target = self.edge_index
        if not self.directed:
            source, target = np.minimum(source, target), np.maximum(source, target)
        links = pl.DataFrame({"pair": source * len(self.ids) + target, "t": self.snapshot})
        counts, targets = [], self.nodes.targets
        step = -(-self.timeline.count // _MOST_COUNTS)
        if self.timeline.count <= FEW_TIMES or not self.obstacles:
            counts = np.bincount(
                self.snapshot // step, minlength=-(-self.timeline.count // step)
            ).tolist()
        return {
            "nodes": len(self.ids),
            "events": self.rows,
            "snapshots": self.timeline.count,
            "columns": {role: name for role, (_, name) in self.columns.items()},
            "directed": self.directed,
            "target_nodes": None if targets is None else int(targets.sum()),
            "loops": int((source == target).sum()),
            "repeats": len(source) - links.n_unique(),
            "first": self.timeline.label(0),
            "last": self.timeline.label(self.timeline.count - 1),
            "counts": counts,
            "snapshots_per_count": step,
            "labels": [self.timeline.label(t * step) for t in range(len(counts))],
            "notes": self.notes + self.obstacles,
        }

    def describe(self) -> str:
        """`summary` as text."""
        s = self.summary()
        counts = s["counts"]
        sides = "" if s["target_nodes"] is None else f" ({s['target_nodes']:,} only targets)"
        uncut = "" if counts else f" distinct times (more than {FEW_TIMES} need a cut)"
        lines = [
            f"columns    {', '.join(f'{role} = {name}' for role, name in s['columns'].items())}",
            f"nodes      {s['nodes']:,}{sides}",
            f"events     {s['events']:,}, {'directed' if s['directed'] else 'undirected'}; "
            f"{s['loops']:,} loops, {s['repeats']:,} repeats within a snapshot",
            f"snapshots  {s['snapshots']:,}{uncut}, from {s['first']} to {s['last']}",
        ]
        if counts and s["snapshots_per_count"] > 1:
            lines[-1] += f"; each line below counts {s['snapshots_per_count']:,}"
        width, most = max(map(len, s["labels"]), default=0), max(counts, default=1)
        bars = [
            f"  {label:<{width}} {count:>10,} {'#' * -(-count * _BAR // most)}".rstrip()
            for label, count in zip(s["labels"], counts, strict=True)
        ]
        if len(bars) > _LISTED:
            bars[_LISTED // 2 : -_LISTED // 2] = [f"  ... {len(bars) - _LISTED:,} more"]
        return "\n".join(lines + bars + [f"note: {note}" for note in s["notes"]])
