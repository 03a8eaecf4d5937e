"""Reads the classes of nodes, and when each was known."""

import dataclasses
import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from ..settings import EdgeOptions
from .columns import time_column
from .cuts import times_like
from .nodes import NodeRows
from .table import listing, tidy_text
from .timeline import Timeline
from .times import time_kind

_LIKE_A_TIME = re.compile(r"(?i:[\W_](on|at)|date|time|stamp)$|[a-z](On|At)$")
_NO_CLASS = ("unknown", "unlabelled", "unlabeled", "none", "null", "nan", "na", "n/a", "?", "-1")


@dataclasses.dataclass(eq=False)
class Labels:
    node: np.ndarray  # [L], int64
    label: np.ndarray  # [L], int64: a place in `classes`
    classes: list[str]
    snapshot: np.ndarray | None  # [L], the last one that the label may see, if it has a time
    columns: list[str]  # the names of the label's column and its time's, if there is a header


def _time_of(rows: NodeRows, timeline: Timeline, label_time: str | int | None) -> int | None:
    """The column of the labels' times: as told, by its name, or as the one that holds dates."""
    table, free = rows.table, rows.free
    if label_time is not None:
        return None if label_time == "none" else table.named("label-time", label_time)
    if len(free) == 1:
        return None
    if len(free) == 2 and not table.has_header:
        dated = time_kind(table.columns[free[0]]) == "dates"
        table.notes.append(f"took column {free[not dated]} as the labels' time")
        return free[not dated]
    if number := time_column(table, free):
        return number
    kinds = {number: time_kind(table.columns[number]) for number in free}
    likely = [
        number
        for number, kind in kinds.items()
        if (kind and _LIKE_A_TIME.search(table.columns[number].name))
        or (kind == "dates" and (timeline.dates or len(free) == 2))
    ]
    if len(likely) > 1:
        raise ValueError(
            f"{table.name}: the labels' time may be any of {table.listing(likely)}: pass "
            "--label-time COLUMN, or --label-time none"
        )
    if likely:
        name = table.listing(likely)
        table.notes.append(f"took column {name} as the labels' time; --label-time none ignores it")
    return likely[0] if likely else None


def _snapshots(rows: NodeRows, when: int, timeline: Timeline, options: EdgeOptions) -> np.ndarray:
    """What each label may see. Rows with nothing before them are left out."""
    table = rows.table
    time = times_like(timeline, table, when, options).values
    rows.reject_repeats(time=time)
    snapshot = timeline.last_before(time // 1 if options.every else time)
    if (snapshot < 0).all():
        raise ValueError(
            f"{table.name}, column {table.columns[when].name}: no label is dated after the first "
            f"snapshot, {timeline.label(0)}; if these are not their times, pass --label-time none"
        )
    if early := int((snapshot < 0).sum()):
        table.notes.append(f"labels with no whole snapshot before their time, left out: {early:,}")
        rows.keep(pl.Series(snapshot >= 0))
    return snapshot[snapshot >= 0]


def _one_spelling(names: pl.Series) -> pl.Series:
    """1 and 1.0 are one class."""
    numbers = names.cast(pl.Float64, strict=False)
    shortest = pl.col("name").sort_by(pl.col("name").str.len_bytes()).first().over("number")
    frame = pl.DataFrame({"name": names, "number": numbers})
    return names if numbers.has_nulls() else frame.select(shortest).to_series()


def read_labels(
    rows: NodeRows,
    timeline: Timeline | None,
    options: EdgeOptions,
    label_time: str | int | None = None,
    unlabelled: Iterable[object] = (),
) -> Labels:
    """Reads each row's label and, given the graph's `timeline`, its time if it has one."""
    table = rows.table
    when = None if timeline is None else _time_of(rows, timeline, label_time)
    rows.free = [number for number in rows.free if number != when and number in table.columns]
    ignores_time = timeline is None or label_time == "none"
    if ignores_time and len(rows.free) == 2 and not table.usual("label", rows.free):
        rows.free.remove(table.usual("time", rows.free) or rows.free[1])
    what = table.usual("label", rows.free) or rows.only("label")
    if unused := [number for number in rows.free if number != what]:
        hint = "; if one is their time, pass --label-time" if timeline and not when else ""
        table.notes.append(f"columns not used for the labels: {table.listing(unused)}{hint}")

    names = table.columns[what] = tidy_text(table.columns[what])
    has_label = (~names.is_in([str(each) for each in unlabelled])).fill_null(False)
    if not has_label.any():
        raise ValueError(f"{table.name}, column {names.name}: every label is empty")
    if not has_label.all():
        table.notes.append(f"rows left unlabelled: {(~has_label).sum():,}")
        rows.keep(has_label)
    snapshot = None
    if when is None or timeline is None:
        rows.reject_repeats()
    else:
        snapshot = _snapshots(rows, when, timeline, options)

    names = _one_spelling(table.columns[what])
    classes = names.unique().sort()
    if not (numeric := classes.cast(pl.Float64, strict=False)).has_nulls():
        classes = classes.gather(numeric.arg_sort())
    label = names.replace_strict(classes, np.arange(len(classes))).to_numpy(writable=True)
    sizes = zip(classes, np.bincount(label), strict=True)
    table.notes.append(f"classes: {listing(f'{name} ({size:,})' for name, size in sizes)}")
    for name in classes.filter(classes.str.to_lowercase().is_in(_NO_CLASS)):
        table.notes.append(f"{name!r} is taken as a class; if it is none, pass --unlabelled={name}")
    if (same := classes.str.to_lowercase().is_duplicated()).any():
        table.notes.append(f"classes that differ only in case: {classes.filter(same).to_list()}")
    columns = [table.columns[n].name for n in (what, when) if n and table.has_header]
    return Labels(rows.node, label, classes.to_list(), snapshot, columns)
