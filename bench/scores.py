"""Ratios, floors and verdicts, worked out from saved rows."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean
from typing import TypeVar

from bench.results import OURS, Row

K = TypeVar("K", bound=Hashable)

_FLOOR_SHARE = 0.8  # of the floor's speed, asked for where the target would be under the floor


def grouped(rows: Iterable[Row], key: Callable[[Row], K]) -> dict[K, list[Row]]:
    groups: dict[K, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def transfer_seconds(row: Row, size: int) -> float | None:
    return size / row.bandwidth if size and row.bandwidth else None


def speed_target(row: Row) -> float:
    return row.target["cpu" if row.device == "cpu" else "gpu"]


@dataclass(frozen=True)
class Score:
    """One workload under one page setting."""

    ours: Row
    ratio: float  # the fastest peer's time over ours
    needed: float  # the target, after the floor rule
    memory_ratio: float | None


def score(rows: list[Row]) -> Score | None:
    """An inaccurate peer still counts: leaving it out could only flatter us."""
    ours = next((row for row in rows if row.candidate == OURS), None)
    peers = {row.candidate: row for row in rows if row is not ours and row.seconds}
    if not (ours and ours.seconds and peers):
        return None
    best, name = min((row.seconds or 0.0, name) for name, row in peers.items())
    needed, floor = speed_target(ours), transfer_seconds(ours, ours.floor_bytes)
    if floor and best / needed < floor:
        needed = best / floor * _FLOOR_SHARE
    rival = peers.get(ours.target["memory_peer"] or name)
    memory = None
    if rival and rival.peak_bytes and ours.peak_bytes:
        memory = rival.peak_bytes / ours.peak_bytes
    return Score(ours, best / ours.seconds, needed, memory)


@dataclass(frozen=True)
class Summary:
    """One op on one device under one page setting."""

    rows: list[Row]
    scores: list[Score]

    @property
    def ratio(self) -> float:
        return geometric_mean(s.ratio for s in self.scores)

    @property
    def needed(self) -> float:
        return geometric_mean(s.needed for s in self.scores)

    @property
    def worst(self) -> Score:
        return min(self.scores, key=lambda s: s.ratio)

    @property
    def memory_ratio(self) -> float | None:
        ratios = [s.memory_ratio for s in self.scores if s.memory_ratio]
        return geometric_mean(ratios) if ratios else None

    @property
    def memory_needed(self) -> float | None:
        return None if self.rows[0].device == "cpu" else self.rows[0].target["memory"]

    @property
    def verdict(self) -> str:
        if any(row.fails_run for row in self.rows):
            return "FAILED"
        if not self.scores:
            return "no ratio"
        if self.ratio < self.needed or self.worst.ratio < 1:
            return "missed"
        if self.memory_needed and self.memory_ratio and self.memory_ratio < self.memory_needed:
            return "missed in memory"
        return "met"


def summarise(rows: list[Row]) -> list[Summary]:
    summaries = []
    for _, group in sorted(grouped(rows, lambda r: (r.device, r.op, r.huge_pages)).items()):
        scores = map(score, grouped(group, lambda r: r.case).values())
        summaries.append(Summary(group, [s for s in scores if s]))
    return summaries
