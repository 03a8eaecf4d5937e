"""The cuts that turn times into snapshot numbers."""

import dataclasses
from typing import Any

import numpy as np
import polars as pl

from ..settings import PERIODS, EdgeOptions
from .times import Times

FEW_TIMES = 256  # Up to this many distinct times are snapshots as they are.
_UNITS = dict(zip(PERIODS, "YMWDhms", strict=True))  # NumPy's
_DAY = 86_400
_MONDAY = 3 * _DAY  # NumPy's weeks start on Thursday, as 1970 did.
_MOST_SNAPSHOTS = 2**26  # Two years of seconds. Even an empty snapshot takes 8 bytes.
_GOOD_COUNT = 30  # Enough snapshots for a spectrum and three splits, yet quick to train.
_USUAL_GAPS = 3  # A silence that the history had this often, as nights and weekends, is no gap.
_UNEVEN = 1.5  # Months differ in length, but by less than a skipped one adds.


def _period(seconds: np.ndarray, every: str) -> np.ndarray:
    seconds = (seconds // 1).astype(np.int64) + (_MONDAY if every == "week" else 0)
    return seconds.view("M8[s]").astype(f"M8[{_UNITS[every]}]").view(np.int64)


def distinct(values: np.ndarray) -> np.ndarray:
    return pl.Series(values).unique().sort().to_numpy()


@dataclasses.dataclass(frozen=True)
class Timeline:
    """Calendar periods (`every`), equal `parts` of `start` to `end`, or else listed `values`."""

    count: int
    dates: bool
    start: float
    end: float
    every: str | None = None
    parts: int | None = None
    values: tuple[float, ...] = ()
    step: int | None = None  # Between `values`, if they are evenly spaced.
    day_first: bool | None = None  # How the file wrote dates like 01/02/2024.

    @classmethod
    def fit(cls, times: Times, options: EdgeOptions) -> "Timeline":
        start, end = times.values.min().item(), times.values.max().item()
        span = cls(1, times.dates, start, end, day_first=times.day_first)
        if options.every and times.dates:
            return dataclasses.replace(span, every=options.every).reaching(end)
        if options.every and not (options.every == "year" and start >= 1000 and end < 3000):
            raise ValueError(
                f"--every {options.every} needs dates, but the times run from {start} to {end}: "
                "use --snapshots T, add --date-format %s if they are seconds, or format a "
                "spreadsheet's day numbers as dates"
            )
        if options.snapshots:
            if start == end and options.snapshots > 1:
                raise ValueError(f"every row has the time {start}, so --snapshots cannot cut it")
            if start < end:
                return dataclasses.replace(span, count=options.snapshots, parts=options.snapshots)
        years = (times.values // 1).astype(np.int64) if options.every else None
        values, step = distinct(times.values if years is None else years), None
        if years is not None:
            step = 1
        elif values.dtype.kind == "i" and 1 < len(values) <= FEW_TIMES:
            gap = int(np.gcd.reduce(np.diff(values)))
            step = gap if (end - start) // gap < 1.5 * len(values) else None
        listed = tuple(range(values[0], values[-1] + 1, step) if step else values.tolist())
        return dataclasses.replace(
            span, count=len(listed), start=listed[0], values=listed, step=step
        )

    def index(self, times: np.ndarray) -> np.ndarray:
        """Each time's snapshot: negative before the first, and maybe `count` or more after."""
        if self.every:
            return _period(times, self.every) - _period(np.array([self.start]), self.every)
        if self.parts:
            share = (times - self.start) / (self.end - self.start)
            return np.ceil(share * self.parts).astype(np.int64) - (share != 0)
        if self.step:
            return ((times - self.start) // self.step).astype(np.int64)
        return np.searchsorted(self.values, times, side="right") - 1

    def within(self, times: np.ndarray) -> np.ndarray | None:
        """How far into its snapshot each time is, from 0 to 1. None if a snapshot is one time."""
        if self.every:
            period, unit = _period(times, self.every), f"M8[{_UNITS[self.every]}]"
            start, end = ((period + n).view(unit).astype("M8[s]").view(np.int64) for n in (0, 1))
            return (times + (_MONDAY if self.every == "week" else 0) - start) / (end - start)
        if self.parts:
            return (times - self.start) / (self.end - self.start) * self.parts - self.index(times)
        return None

    def last_before(self, times: np.ndarray) -> np.ndarray:
        """For each time, the last snapshot that can hold only earlier events, or -1."""
        marks = np.array(self.values or (self.start, self.end))
        if self.dates and not self.every and not (marks % _DAY).any():
            times = times // _DAY * _DAY  # An event with no clock time may be late in its day.
        if self.values:
            return np.searchsorted(self.values, times) - 1
        return (self.index(times) - 1).clip(-1, self.count - 1)

    def reaching(self, time: float) -> "Timeline":
        """The same periods or parts, continued until they hold `time`."""
        return dataclasses.replace(
            self, count=max(self.count, int(self.index(np.array([time]))[0]) + 1)
        )

    def continued(self, times: Times, held: np.ndarray, options: EdgeOptions) -> "Timeline":
        """The cuts for newer `times` together with the snapshots `held`, which have data."""
        if not self.values:
            return self.reaching(times.values.max())
        both = np.concatenate([np.array(self.values)[held], times.values])
        return Timeline.fit(Times(both, self.dates, self.day_first), options)

    def after_gap(self, times: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Which newer times follow a longer silence than is usual among the snapshots `held`."""
        if self.values and not self.step:
            old, new, slack = np.array(self.values)[held], times, _UNEVEN
        else:
            old, new, slack = held, self.index(times), 1.0
        usual = np.sort(np.diff(old))[-_USUAL_GAPS:].min() if len(old) > 1 else np.inf
        later = distinct(new[new > old[-1]])
        return np.isin(new, later[np.diff(later, prepend=old[-1]) > slack * usual])

    def label(self, t: int) -> str:
        """Snapshot t's period, or the time at which it starts."""
        if self.every:
            period = _period(np.array([self.start]), self.every) + t
            start = period.view(f"M8[{_UNITS[self.every]}]")[0]
            if self.every == "week":
                start = start.astype("M8[D]") - np.timedelta64(_MONDAY // _DAY, "D")
            return str(start) + (":00" if self.every == "hour" else "")
        if self.parts:
            return self.show(self.start + t * (self.end - self.start) / self.parts)
        if self.step:
            return self.show(self.start + t * self.step)
        return self.show(self.values[t])

    def show(self, time: float) -> str:
        if self.dates:
            return str(np.datetime64(int(time // 1), "s")).removesuffix("T00:00:00")
        return str(time) if isinstance(time, int) else f"{time:.12g}"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Timeline":
        return cls(**{**fields, "values": tuple(fields["values"])})


def most_snapshots(nodes: int) -> int:
    """How many snapshots of this many nodes leave each possible link a 64-bit number."""
    return max(1, min(_MOST_SNAPSHOTS, (2**63 - 1) // nodes**2))


def advice(times: Times, nodes: int) -> str:
    """A flag that suits these times."""
    most = most_snapshots(nodes)
    if times.dates:
        ends = np.array([times.values.min(), times.values.max()])
        counts = {every: int(np.ptp(_period(ends, every))) + 1 for every in PERIODS}
        suited = [p for p, n in counts.items() if _GOOD_COUNT / 3 <= n <= min(most, FEW_TIMES)]
        if suited:
            every = min(suited, key=lambda period: abs(np.log(counts[period] / _GOOD_COUNT)))
            return f"pass --every {every} ({counts[every]} snapshots), or --snapshots T"
    return f"pass --snapshots {min(_GOOD_COUNT, most)}"
