"""Ratios, floors and verdicts, worked out from saved rows."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from bench.results import OURS, TODAY, Row


def grouped[K: Hashable](rows: Iterable[Row], key: Callable[[Row], K]) -> dict[K, list[Row]]:
    groups: dict[K, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio]
    return geometric_mean(known) if known else None


def transfer_seconds(row: Row, size: int) -> float | None:
    return size / row.bandwidth if size and row.bandwidth else None


def is_unstructured(row: Row) -> bool:
    """Whether the row has a lower target for a graph with no communities."""
    return row.device == "cpu" and bool(row.target.get("cpu_unstructured"))


def speed_target(row: Row) -> float:
    if is_unstructured(row):
        return row.target["cpu_unstructured"]
    return row.target["cpu" if row.device == "cpu" else "gpu"]


def over_today(rows: list[Row]) -> float | None:
    """For one workload: the time of what users write today over ours, both with default pages."""
    seconds = {row.candidate: row.seconds for row in rows if row.seconds and not row.huge_pages}
    return seconds[TODAY] / seconds[OURS] if {TODAY, OURS} <= seconds.keys() else None


@dataclass(frozen=True)
class Score:
    """One workload under one page setting."""

    ours: Row
    peer: Row  # the fastest
    ratio: float  # its time over ours
    memory_ratio: float | None
    complete: bool  # No peer was left out, so the fastest is known.


def score(rows: list[Row]) -> Score | None:
    """An inaccurate peer still counts: leaving it out could only flatter us."""
    ours = next((row for row in rows if row.candidate == OURS), None)
    peers = {row.candidate: row for row in rows if row.is_peer and row.seconds}
    if not (ours and ours.seconds and peers):
        return None
    best, name = min((row.seconds or 0.0, name) for name, row in peers.items())
    rival = peers.get(ours.target["memory_peer"] or name)
    memory = None
    if rival and rival.peak_bytes and ours.peak_bytes:
        memory = rival.peak_bytes / ours.peak_bytes
    complete = all(row.status != "not run" for row in rows if row.is_peer)
    return Score(ours, peers[name], best / ours.seconds, memory, complete)


@dataclass(frozen=True)
class Summary:
    """One op on one device, under one page setting and one target."""

    rows: list[Row]
    scores: list[Score]
    over_today: float | None

    @property
    def name(self) -> str:
        return self.rows[0].op + ", no communities" * is_unstructured(self.rows[0])

    @property
    def counted(self) -> list[Score]:
        return [s for s in self.scores if s.complete]

    @property
    def ratio(self) -> float | None:
        return _mean(s.ratio for s in self.counted)

    @property
    def needed(self) -> float:
        return speed_target(self.rows[0])

    @property
    def least_needed(self) -> float:
        return self.rows[0].target.get("cpu_least", 1) if self.rows[0].device == "cpu" else 1

    @property
    def worst(self) -> Score:
        return min(self.scores, key=lambda s: s.ratio)

    @property
    def memory_ratio(self) -> float | None:
        return _mean(s.memory_ratio for s in self.counted)

    @property
    def memory_needed(self) -> float | None:
        return None if self.rows[0].device == "cpu" else self.rows[0].target["memory"]

    @property
    def verdict(self) -> str:
        if any(row.fails_run for row in self.rows):
            return "FAILED"
        if not self.scores:
            return "no ratio"
        if self.ratio is None:
            return "peers not run"
        if self.ratio < self.needed or self.worst.ratio < self.least_needed:
            return "missed"
        if self.memory_needed and self.memory_ratio and self.memory_ratio < self.memory_needed:
            return "missed in memory"
        return "met"


def summarise(rows: list[Row]) -> list[Summary]:
    """A pass with no peers, beside one that has them, gives only the time over today's."""
    summaries = []
    for _, both in sorted(grouped(rows, lambda r: (r.device, r.op, is_unstructured(r))).items()):
        today = _mean(map(over_today, grouped(both, lambda r: r.case).values()))
        passes = list(grouped(both, lambda r: r.huge_pages).values())
        telling = [each for each in passes if any(r.is_peer or r.fails_run for r in each)]
        for group in telling or passes[:1]:
            scores = map(score, grouped(group, lambda r: r.case).values())
            summaries.append(Summary(group, [s for s in scores if s], today))
    return summaries
