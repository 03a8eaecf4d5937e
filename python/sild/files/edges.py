"""Reads edge files."""

import dataclasses

import numpy as np
import polars as pl

from ..settings import EdgeOptions
from .columns import ENDS, Columns, find_columns
from .cuts import Past, check_count, cut_times
from .events import Events
from .guess import two_sets_doubt
from .ids import Nodes, lookalikes
from .names import are_two_sets, plain
from .numbers import to_float32
from .read import TableLike, read_table
from .table import Table
from .timeline import distinct

_STRENGTHS = ("weight", "w", "count")  # A 0 here means no link, as a rating of 0 does not.


def _open(
    source: TableLike, options: EdgeOptions, needed: list[str], earlier: Columns
) -> tuple[Table, dict[str, int], Columns]:
    """The table, the column of each role that it has, and those that a run should remember."""
    names = [getattr(options, role) for role in needed]
    table = read_table(source, names + [n for _, n in earlier.values() if not n.isdecimal()])
    found = find_columns(table, options, needed, earlier)
    return table, found, {role: (found[role], table.columns[found[role]].name) for role in needed}


def read_pairs(
    source: TableLike, options: EdgeOptions | None = None, earlier: Columns | None = None
) -> tuple[pl.Series, pl.Series, Columns, list[str]]:
    """The source and target ids of an edge list that needs no times, their columns, and notes."""
    table, found, columns = _open(source, options or EdgeOptions(), list(ENDS), earlier or {})
    sources, targets = (table.ids(found[end]).alias(end) for end in ENDS)
    return sources, targets, columns, table.notes


def _weights(
    table: Table, number: int | None, weighted: bool
) -> tuple[np.ndarray | None, np.ndarray]:
    """The weights if they are wanted, and which rows are links."""
    if number is None:
        return None, np.ones(len(table.lines), bool)
    column = table.columns[number]
    if weighted:
        weight = to_float32(table, table.full(number)).to_numpy(writable=True)
        is_link = weight != 0
    else:
        table.notes.append(f"column {column.name} is unused without --weighted")
        weight, zero = None, column.cast(pl.String).str.contains(r"^-?0([.,]0*)?$")
        is_link = ~zero.fill_null(False).to_numpy()
    if zeros := int((~is_link).sum()):
        if not weighted and plain(column.name) not in _STRENGTHS:
            table.notes.append(f"rows with 0 there, which count as links without it: {zeros:,}")
            return None, np.ones_like(is_link)
        if not is_link.any():
            raise ValueError(f"{table.name}, column {column.name}: every weight is 0")
        table.notes.append(f"rows of weight 0, which are no links: {zeros:,}")
    return weight, is_link


def _number_ends(
    table: Table, found: dict[str, int], time: np.ndarray, said: bool | None, known: Nodes
) -> tuple[Nodes, np.ndarray]:
    """The nodes and `[2, E]` edges. `said` is whether the graph is known to be bipartite."""
    ends = [table.ids(found[end]) for end in ENDS]
    is_target = np.repeat([False, True], len(time))
    names = known.respelt(pl.concat([end.alias("id") for end in ends]))
    two_sets = said or known.targets is not None
    nodes, numbers = known.add(names, np.tile(time, 2), is_target if two_sets else None)
    if known.targets is not None and not said:  # Its sides were only seen never to share an id.
        for end, other_side in zip(ends, (True, False), strict=True):
            problem = "is on the other side of the run's bipartite graph"
            table.reject(end, pl.Series(nodes.find(nodes.respelt(end), other_side) >= 0), problem)
    edge_index = numbers.reshape(2, -1)
    if not two_sets and not len(known):
        sends, receives = (np.bincount(end, minlength=len(nodes)) > 0 for end in edge_index)
        nodes = nodes if (sends & receives).any() else dataclasses.replace(nodes, targets=receives)
    return nodes, edge_index


def scan_events(
    source: TableLike, options: EdgeOptions | None = None, past: Past | None = None
) -> Events:
    """`read_events`, but a need for another flag is only listed in `obstacles`."""
    options = options or EdgeOptions()
    weighted = options.weighted or options.weight is not None
    roles = [*ENDS, "time"] + ["weight"] * weighted
    table, found, columns = _open(source, options, roles, past.columns if past else {})
    weight, is_link = _weights(table, found.get("weight"), weighted)
    times, timeline = cut_times(table, found["time"], options, past)
    time, notes = times.values, table.notes

    said = options.bipartite
    if said is None and past is None:
        names = (columns[end][1] for end in ENDS)
        said = table.konect == "bip" if table.konect else are_two_sets(*names)
        if said:
            notes.append("sources and targets are two sets of nodes; --no-bipartite makes them one")
    nodes, edge_index = _number_ends(table, found, time, said, past.nodes if past else Nodes())
    needs_cut = check_count(times, timeline, len(nodes), options, past)
    obstacles = [needs_cut] if needs_cut else []
    if said is None and past is None and nodes.targets is None:
        doubt, likely = two_sets_doubt(edge_index, len(nodes))
        (obstacles if likely else notes).extend([doubt] if doubt else [])
    if table.konect == "asym" and not options.directed:
        notes.append("the file says that its links are directed: pass --directed to use that")
    notes += lookalikes(nodes.ids)

    rows, time = len(time), time[is_link]
    snapshot = timeline.index(time)
    if past is None and (empty := timeline.count - len(distinct(snapshot))):
        notes.append(f"snapshots with no events: {empty:,} of {timeline.count:,}")
    return Events(
        nodes=nodes,
        edge_index=edge_index[:, is_link],
        time=time,
        snapshot=snapshot,
        weight=None if weight is None else weight[is_link],
        timeline=timeline,
        notes=notes,
        columns=columns,
        directed=options.directed,
        bipartite=bool(said),
        rows=rows,
        obstacles=obstacles,
    )


def read_events(
    path: TableLike, options: EdgeOptions | None = None, past: Past | None = None
) -> Events:
    """Reads an edge file and cuts it into snapshots.

    Args:
        path: A file, a folder with a file for each snapshot, or a pandas or polars frame.
        options: The columns and the cut.
        past: An earlier run's nodes, cuts and columns, which this file continues.

    Returns:
        The file's E rows, as `edge_index` `[2, E]` over `ids` `[N]` and `snapshot` `[E]`.

    Examples:
        >>> calls = pl.DataFrame({"from": ["ann", "bo"], "to": ["bo", "cy"], "year": [2020, 2021]})
        >>> sild.files.read_events(calls).edge_index.tolist()
        [[1, 0], [0, 2]]
    """
    events = scan_events(path, options, past)
    if events.obstacles:
        raise ValueError("; ".join(events.obstacles))
    return events
