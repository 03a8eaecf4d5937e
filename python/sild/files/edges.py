"""Reads edge files."""

from typing import Any

import numpy as np
import polars as pl

from .events import Events, describe
from .ids import lookalikes, number_ids
from .names import plain
from .numbers import to_float32
from .options import EdgeOptions
from .table import PathLike, Table, read_table
from .timeline import FEW_TIMES, Timeline, advice, most_snapshots
from .times import Times, as_dates, read_times

_ROLES = ("source", "target", "weight", "time")


def _open(path: PathLike, options: EdgeOptions, needed: list[str]) -> tuple[Table, dict[str, int]]:
    """The table, and the number of the column for each role that it has."""
    given = {role: getattr(options, role) for role in _ROLES}
    given = {r: g for r, g in given.items() if g is not None and r in needed}
    table = read_table(path, given.values())
    found = {role: table.named(role, name) for role, name in given.items()}
    if len(set(found.values())) < len(found):
        raise ValueError(f"{table.name}: two flags name the same column: {given}")

    def free() -> list[int]:
        return [number for number in table.columns if number not in found.values()]

    for role in _ROLES:
        if role not in found and (number := table.usual(role, free())):
            found[role] = number
    missing = [role for role in _ROLES if role in needed and role not in found]
    assumed = {}
    if not table.has_header and missing:
        # SNAP's order, in which only a table of four columns has a weight.
        order = [r for r in _ROLES if r not in found and (r != "weight" or len(table.columns) > 3)]
        if len(free()) <= len(order) or not {"time", "weight"} & set(missing):
            assumed = dict(zip(order, free(), strict=False))
    elif missing == ["source", "target"] and len(free()) == 2:
        assumed = dict(zip(missing, free(), strict=True))
    elif len(missing) == len(free()) == 1 and missing[0] in ("source", "target"):
        assumed = {missing[0]: free()[0]}
    if assumed:
        found |= assumed
        roles = ", ".join(f"{table.columns[n].name} as {role}" for role, n in assumed.items())
        table.notes.append(f"{'' if table.has_header else 'no header: '}took column {roles}")
    if missing := [role for role in missing if role not in found]:
        raise ValueError(
            f"{table.name}: found no {' or '.join(missing)} among the columns {table.listing()}; "
            f"pass {' '.join(f'--{role} COLUMN' for role in missing)}"
        )
    return table, found


def read_pairs(path: PathLike, options: EdgeOptions | None = None) -> tuple[pl.Series, pl.Series]:
    """The source and target ids of an edge list that needs no times."""
    table, found = _open(path, options or EdgeOptions(), ["source", "target"])
    return table.ids(found["source"]).alias("source"), table.ids(found["target"]).alias("target")


def times_on(timeline: Timeline, table: Table, number: int, options: EdgeOptions) -> Times:
    """A column's times, checked to be of the timeline's kind and not before its start."""
    times = read_times(table, number, options.date_format)
    times = as_dates(times)[0] if timeline.dates else times
    column, start = table.columns[number], timeline.label(0)
    if times.dates != timeline.dates:
        kind = "dates" if timeline.dates else "plain numbers"
        problem = f"is not like the graph's times, which are {kind} from {start}"
        table.reject(column, column.is_not_null(), problem)
    early = pl.Series(timeline.index(times.values) < 0)
    table.reject(column, early, f"is before the first snapshot, {start}: remove the row")
    return times


def _read(
    path: PathLike, options: EdgeOptions, ids: pl.Series | None, timeline: Timeline | None
) -> Events:
    weighted = options.weighted or options.weight is not None
    roles = ["source", "target", "time"] + ["weight"] * weighted
    table, found = _open(path, options, roles)
    notes, columns = table.notes, {role: table.columns[found[role]].name for role in roles}
    names = pl.concat([table.ids(found[role]).alias("id") for role in ("source", "target")])
    weight = None
    if weighted:
        weight = to_float32(table, table.full(found["weight"])).to_numpy(writable=True)
    elif "weight" in found:
        notes.append(f"column {table.columns[found['weight']].name} is unused without --weighted")

    fresh = timeline is None
    if timeline is None:
        times, note = as_dates(read_times(table, found["time"], options.date_format))
        notes += [note] if note else []
        timeline = Timeline.fit(times, options)
    else:
        times = times_on(timeline, table, found["time"], options)
        timeline = timeline.extended(times.values)
    ids, nodes = number_ids(names, ids, np.tile(times.values, 2))
    needs_cut = fresh and not (options.every or options.snapshots) and timeline.count > FEW_TIMES
    if not needs_cut and timeline.count > most_snapshots(len(ids)):
        remedy = advice(times, len(ids)) if fresh else "check the latest times, or train again"
        raise ValueError(
            f"{table.name}: {timeline.count:,} snapshots of {len(ids):,} nodes cannot fit in "
            f"memory: {remedy}"
        )
    edge_index = nodes.reshape(2, -1)
    snapshot = times.values if needs_cut else timeline.index(times.values)

    sides = np.zeros((2, len(ids)), bool)
    sides[0, edge_index[0]] = sides[1, edge_index[1]] = True
    targets = None if (sides[0] & sides[1]).any() else sides[1]
    if targets is None and plain(columns["target"]) in ("item", "product", "movie"):
        notes.append("an id in both columns is one node: prefix the ids if they are two sets")
    notes += lookalikes(ids)
    if needs_cut:
        notes.append(
            f"{timeline.count:,} distinct times are too many to be snapshots: "
            + advice(times, len(ids))
        )
    elif empty := timeline.count - np.count_nonzero(np.bincount(snapshot)):
        notes.append(f"snapshots with no events: {empty:,} of {timeline.count:,}")
    directed = options.directed
    return Events(
        ids, edge_index, snapshot, weight, timeline, targets, notes, columns, directed, needs_cut
    )


def read_events(
    path: PathLike,
    options: EdgeOptions | None = None,
    ids: pl.Series | None = None,
    timeline: Timeline | None = None,
) -> Events:
    """Reads an edge file and cuts it into snapshots.

    With the `ids` and `timeline` of an earlier run, known ids keep their numbers, unseen ones
    follow them, and newer times continue into new snapshots by the same cuts.
    """
    events = _read(path, options or EdgeOptions(), ids, timeline)
    if events.needs_cut:
        raise ValueError(events.notes[-1])  # The advice.
    return events


def inspect(path: PathLike, options: EdgeOptions | None = None) -> tuple[dict[str, Any], str]:
    """The report on a file, as data and as text, even if its times still need cutting."""
    summary = _read(path, options or EdgeOptions(), None, None).summary()
    return summary, describe(summary)
