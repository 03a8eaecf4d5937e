"""What the data say about columns that have no telling name. A guess needs their agreement."""

import numpy as np
import polars as pl

from .table import Table, as_text
from .times import time_kind

_ROWS = 100_000  # spread over the file: enough to compare its columns
_ALIKE = 0.5  # Two columns hold one set of ids if they share this much of their distinct values.
_TELLING = 5  # Where chance would give this many loops, their absence is a rule of the graph.
_LEAST_ROWS = 10  # Fewer may be in order by chance.
# Within one set, links are returned this many times as often as by chance, or where chance is
# high, halfway from there to always.
_MUTUAL = 3
# Random links within one set, of at least this many ids, leave the two columns nearer in size.
_LOPSIDED, _LEAST_IDS = 1.25, 20


def _sample(table: Table, number: int) -> pl.Series:
    column = table.columns[number]
    return as_text(column.gather_every(1 + len(column) // _ROWS)).fill_null("").alias("id")


def _shared(one: pl.Series, other: pl.Series) -> float:
    either = pl.concat([one, other]).n_unique()
    return (one.n_unique() + other.n_unique() - either) / either


def _avoids_loops(one: pl.Series, other: pl.Series) -> bool:
    counts = one.value_counts().join(other.value_counts(), "id")
    by_chance = float(counts["count"].cast(pl.Float64).dot(counts["count_right"]) or 0) / len(one)
    return by_chance >= _TELLING and not (one == other).any()


def _numbers(table: Table, number: int) -> pl.Series:
    return _sample(table, number).cast(pl.Float64, strict=False).drop_nulls()


def _in_order(values: pl.Series) -> bool:
    ordered = values.is_sorted() or values.is_sorted(descending=True)
    return ordered and values.n_unique() > 1 and len(values) >= _LEAST_ROWS


def guess_ends(table: Table, free: list[int], bipartite: bool) -> list[int]:
    """The source and target: the first two columns, unless a time comes first. [] if in doubt."""
    if len(free) < 3:
        return free
    first, second, third = (_sample(table, number) for number in free[:3])
    kinds = [time_kind(table.columns[number]) for number in free]
    later_pair = not bipartite and (
        _shared(second, third) > max(_ALIKE, 2 * _shared(first, second))
        or (_avoids_loops(second, third) and bool((first == second).any()))
    )
    if kinds[0] is not None and later_pair:
        is_time = kinds[0] == "dates" or _in_order(_numbers(table, free[0]))
        return free[1:3] if is_time and not (second == third).any() else []
    one_end_dated = kinds[:2].count("dates") == 1 and "dates" not in kinds[2:]
    return [] if one_end_dated else free[:2]


def guess_time(table: Table, free: list[int], ends: list[int]) -> int | None:
    """The only column of dates or numbers, or SNAP's fourth if it is no less like a time."""
    kinds = {number: time_kind(table.columns[number]) for number in free}
    if dates := [number for number in free if kinds[number] == "dates"]:
        return dates[0] if len(dates) == 1 else None
    numeric = [number for number in free if kinds[number] == "numbers"] or free
    if not numeric or len(numeric) > (2 if ends == [1, 2] else 1):
        return None
    last, other = _numbers(table, numeric[-1]), _numbers(table, numeric[0])
    if len(last) < _LEAST_ROWS or _in_order(last):
        return numeric[-1]
    like_a_weight = ((last < 0) | (last % 1 != 0)).any() or last.n_unique() == 1 < other.n_unique()
    return None if like_a_weight or _in_order(other) else numeric[-1]


def two_sets_doubt(edge_index: np.ndarray, nodes: int) -> tuple[str | None, bool]:
    """Why ids in both columns may be two sets numbered alike, and whether that is likely.

    One set shows itself by links that are returned, or by having no loops.
    """
    source, target = edge_index
    sent, received = (np.bincount(end, minlength=nodes) for end in edge_index)
    loops, by_chance = int((source == target).sum()), float(sent @ (received / len(source)))
    if loops == 0:
        return None, False
    both = (sent > 0) & (received > 0)
    inner = both[source] & both[target] & (source != target)
    keys = pl.Series(source[inner] * nodes + target[inner]).unique()
    returned = (keys % nodes * nodes + keys // nodes).is_in(keys.implode()).sum()
    out, into = (np.bincount(end, minlength=nodes) for end in np.divmod(keys.to_numpy(), nodes))
    expected = (float(out @ into) / max(len(keys), 1)) ** 2
    if returned > min(_MUTUAL * expected, (expected + len(keys)) / 2):
        return None, False
    fewer, more = sorted(map(np.count_nonzero, (sent, received)))
    likely = by_chance >= _TELLING and fewer >= _LEAST_IDS and more >= _LOPSIDED * fewer
    return (
        f"the {np.count_nonzero(sent):,} sources and {np.count_nonzero(received):,} targets may be "
        f"two sets that share ids, as users and items do (rows that link an id to itself: "
        f"{loops:,}): pass --bipartite if so, and --no-bipartite if not"
    ), bool(likely)
