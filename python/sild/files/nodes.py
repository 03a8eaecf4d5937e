"""Reads features, labels and times of nodes, joined to the graph by id."""

import dataclasses

import numpy as np
import polars as pl

from .edges import times_on
from .ids import lookalikes, number_ids
from .numbers import to_float32
from .options import EdgeOptions
from .table import PathLike, Table, read_table
from .timeline import FEW_TIMES, Timeline, advice, most_snapshots
from .times import Times, as_dates, read_times


@dataclasses.dataclass(eq=False)
class Labels:
    ids: pl.Series  # [N], String: the graph's ids, then those only this file has
    node: np.ndarray  # [L], int64
    label: np.ndarray  # [L], int64: a place in `classes`
    classes: list[str]
    snapshot: np.ndarray | None  # [L], int64, if the file has times
    notes: list[str]


def _join(path: PathLike, known: pl.Series) -> tuple[Table, pl.Series, np.ndarray, list[int]]:
    """The table, all ids, each row's node, and the columns other than the id."""
    table = read_table(path)
    key = table.usual("id", table.columns) or next(iter(table.columns))
    if not table.has_header:
        table.notes.append(f"no header: took column {key} as the id")
    names = table.ids(key)
    # An accent may be one character in one file and two in the other.
    accented = known.filter(known.str.len_bytes() != known.str.len_chars())
    for form in ("NFC", "NFD"):
        respelt = dict(zip(accented.str.normalize(form), accented, strict=True))
        if respelt:
            names = names.zip_with(names.is_in(known.implode()), names.replace(respelt))
    ids, node = number_ids(names, known)
    if len(known) and node.min() >= len(known):
        raise ValueError(
            f"{table.name}, column {names.name}: no id is in the edges; it has {names[0]!r} "
            f"where they have ids like {known[0]!r}. Name the column of ids 'id'"
        )
    if new := len(ids) - len(known):
        table.notes.append(f"ids with no edges, such as {ids[len(known)]!r}, added: {new:,}")
        table.notes += lookalikes(ids)
    free = [number for number in table.columns if number != key]
    if table.has_header and key > 1 and table.columns.get(1, names).name in ("1", "Unnamed: 0"):
        table.notes.append("the unnamed first column is taken as row numbers, and left out")
        free.remove(1)
    if not free:
        raise ValueError(f"{table.name} has one column: it needs a node's id, then its values")
    return table, ids, node, free


def _reject_repeats(table: Table, ids: pl.Series, node: np.ndarray, **more: np.ndarray) -> None:
    again = ~pl.DataFrame({"node": node, **more}).to_struct().is_first_distinct()
    table.reject(ids.gather(node), again, "already has a row: keep one of them")


def _pick(table: Table, role: str, free: list[int]) -> int:
    """The column with a usual name for `role`, or else the only one left."""
    number = table.usual(role, free) or (free[0] if len(free) == 1 else None)
    if number is None:
        raise ValueError(f"{table.name}: name one of the columns {table.listing()} '{role}'")
    return number


def _notes(table: Table) -> list[str]:
    return [f"{table.name}: {note}" for note in table.notes]


def read_features(
    path: PathLike, ids: pl.Series, fill: float = 0.0
) -> tuple[pl.Series, np.ndarray, list[str], list[str]]:
    """All ids, float32 `[N, F]`, the features' names and notes. Absent nodes get `fill`."""
    table, ids, node, free = _join(path, ids)
    _reject_repeats(table, ids, node)
    columns = []
    for column in map(table.full, free):
        if column.dtype in (pl.List, pl.Array):  # Parquet's way to hold an embedding.
            lists = column.arr.to_list() if column.dtype == pl.Array else column
            columns += [
                lists.list.get(i, null_on_oob=True).alias(f"{column.name}[{i}]")
                for i in range(lists.list.len().to_numpy().max())
            ]
        else:
            columns.append(column)
    features = np.full((len(ids), len(columns)), fill, np.float32)
    features[node] = np.stack([to_float32(table, column).to_numpy() for column in columns], 1)
    if (absent := len(ids) - len(node)) and fill == 0:
        table.notes.append(f"nodes with no row, whose features are zeros: {absent:,}")
    return ids, features, [column.name for column in columns], _notes(table)


def read_labels(
    path: PathLike, ids: pl.Series, timeline: Timeline | None, options: EdgeOptions | None = None
) -> Labels:
    """Reads id, label and maybe time. Without a `timeline`, times are not read."""
    table, ids, node, free = _join(path, ids)
    when = table.usual("time", free) if len(free) > 1 else None
    if not table.has_header and len(free) == 2:
        when = free[1]
        table.notes.append(f"took column {free[0]} as the label and {when} as its time")
    what = _pick(table, "label", [number for number in free if number != when])
    names = table.columns[what].cast(pl.String)
    keep = names.is_not_null().to_numpy()
    if not keep.any():
        raise ValueError(f"{table.name}, column {names.name}: every label is empty")
    if not keep.all():
        table.notes.append(f"rows with an empty label, left unlabelled: {(~keep).sum():,}")
        table.columns = {n: column.filter(keep) for n, column in table.columns.items()}
        table.lines, names, node = table.lines.filter(keep), names.filter(keep), node[keep]
    snapshot = None
    if when is None or timeline is None:
        _reject_repeats(table, ids, node)
    else:
        time = times_on(timeline, table, when, options or EdgeOptions()).values
        _reject_repeats(table, ids, node, time=time)
        snapshot = timeline.extended(time).index(time)
        if late := int((snapshot >= timeline.count).sum()):
            table.notes.append(f"labels after the last snapshot, predicted from it: {late:,}")
        snapshot = snapshot.clip(max=timeline.count - 1)
    classes = names.unique().sort()
    if not (numeric := classes.cast(pl.Float64, strict=False)).has_nulls():
        classes = classes.gather(numeric.arg_sort())
    if (same := classes.str.to_lowercase().is_duplicated()).any():
        table.notes.append(f"classes that differ only in case: {classes.filter(same).to_list()}")
    label = names.replace_strict(classes, np.arange(len(classes))).to_numpy(writable=True)
    return Labels(ids, node, label, classes.to_list(), snapshot, _notes(table))


def read_node_times(
    path: PathLike, ids: pl.Series, options: EdgeOptions | None = None
) -> tuple[pl.Series, np.ndarray, np.ndarray, list[str]]:
    """All ids, int64 times `[N]` (dates as Unix seconds), which nodes have one, and notes."""
    table, ids, node, free = _join(path, ids)
    _reject_repeats(table, ids, node)
    when = _pick(table, "time", free)
    values, dates = read_times(table, when, options.date_format if options else None)
    if not dates:
        table.reject(table.columns[when], pl.Series(values % 1 != 0), "is not a whole number")
    times, present = np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
    times[node], present[node] = values // 1, True
    return ids, times, present, _notes(table)


def cut_node_times(
    values: np.ndarray, options: EdgeOptions, timeline: Timeline | None = None
) -> tuple[Timeline, np.ndarray]:
    """Cuts what `read_node_times` returned, afresh or as an earlier run did, into snapshots."""
    times = as_dates(Times(values, False))[0]
    if timeline is None:
        timeline = Timeline.fit(times, options)
        if not (options.every or options.snapshots) and timeline.count > FEW_TIMES:
            raise ValueError(
                f"the nodes have too many distinct times: {advice(times, len(values))}"
            )
    timeline = timeline.extended(times.values)
    if timeline.count > most_snapshots(len(values)):
        raise ValueError(f"{timeline.count:,} snapshots cannot fit: {advice(times, len(values))}")
    snapshot = timeline.index(times.values)
    if snapshot.min() < 0:
        raise ValueError(f"a node's time, {values.min()}, is before the run's first snapshot")
    return timeline, snapshot
