"""Reads a column of times and cuts it into snapshots, afresh or after an earlier run's."""

import dataclasses

import numpy as np
import polars as pl

from ..settings import EdgeOptions
from .columns import Columns
from .ids import Nodes
from .table import Table
from .timeline import FEW_TIMES, Timeline, advice, most_snapshots
from .times import Times, as_dates, read_times


@dataclasses.dataclass(frozen=True, eq=False)
class Past:
    """What a trained run knows that a newer file must fit."""

    nodes: Nodes
    timeline: Timeline
    held: np.ndarray  # the snapshots that have data, in order
    columns: Columns = dataclasses.field(default_factory=dict)
    allow_gap: bool = False


def times_like(timeline: Timeline, table: Table, number: int, options: EdgeOptions) -> Times:
    """A column's times, which must be of the timeline's kind."""
    times = read_times(table, number, options.date_format, timeline.day_first)
    times = as_dates(times)[0] if timeline.dates else times
    if times.dates != timeline.dates:
        kind, column = "dates" if timeline.dates else "plain numbers", table.columns[number]
        problem = f"is not like the graph's times, which are {kind} from {timeline.label(0)}"
        table.reject(column, column.is_not_null(), problem)
    return times


def cut_times(
    table: Table, number: int, options: EdgeOptions, past: Past | None
) -> tuple[Times, Timeline]:
    if past is None:
        times, note = as_dates(read_times(table, number, options.date_format))
        table.notes += [note] if note else []
        return times, Timeline.fit(times, options)
    old, column = past.timeline, table.columns[number]
    times = times_like(old, table, number, options)
    early = pl.Series(old.index(times.values) < 0)
    table.reject(column, early, f"is before the first snapshot, {old.label(0)}: remove the row")
    if not past.allow_gap:
        problem = (
            f"follows a gap after the run's history, which ends with {old.label(past.held[-1])}. "
            "Add the missing rows or correct the time; if nothing happened then, pass --allow-gap"
        )
        table.reject(column, pl.Series(old.after_gap(times.values, past.held)), problem)
    return times, old.continued(times, past.held, options)


def check_count(
    times: Times, timeline: Timeline, nodes: int, options: EdgeOptions, past: Past | None
) -> str | None:
    """Raises if a cut has too many snapshots. Returns the request for a cut, if one is needed."""
    if past is None and not (options.every or options.snapshots) and timeline.count > FEW_TIMES:
        count = f"{timeline.count:,} distinct times"
        return f"{count} are too many to be snapshots: {advice(times, nodes)}"
    if timeline.count > most_snapshots(nodes):
        remedy = "check the latest times, or train again" if past else advice(times, nodes)
        raise ValueError(
            f"{timeline.count:,} snapshots of {nodes:,} nodes are too many, the most being "
            f"{most_snapshots(nodes):,}: {remedy}"
        )
    return None
