"""Joins files about nodes to the graph, by id."""

import dataclasses

import numpy as np
import polars as pl

from .columns import ENDS, Columns
from .ids import Nodes, lookalikes
from .names import USUAL, are_two_sets, is_usual, plain
from .read import TableLike, read_table
from .table import Table, as_text


@dataclasses.dataclass(eq=False)
class NodeRows:
    table: Table
    names: pl.Series  # [rows], the ids as written
    node: np.ndarray  # [rows], their numbers
    free: list[int]  # the columns other than the id

    def keep(self, rows: pl.Series) -> None:
        self.table.keep(rows)
        self.names, self.node = self.names.filter(rows), self.node[rows.to_numpy()]

    def reject_repeats(self, **more: np.ndarray) -> None:
        again = ~pl.DataFrame({"node": self.node, **more}).to_struct().is_first_distinct()
        self.table.reject(self.names, again, "already has a row: keep one of them")

    def only(self, role: str) -> int:
        """The one column left, for a role that no column is named after."""
        if len(self.free) != 1:
            table = self.table
            raise ValueError(f"{table.name}: name one of the columns {table.listing()} '{role}'")
        return self.free[0]


class NodeFiles:
    """Opens one file after another. An id that the graph lacks becomes a node with no edges."""

    def __init__(self, nodes: Nodes, columns: Columns) -> None:
        self.nodes, self._tables = nodes, list[Table]()
        self._ends = [columns[end][1] if end in columns else end for end in ENDS]

    @property
    def notes(self) -> list[str]:
        notes = (f"{table.name}: {note}" for table in self._tables for note in table.notes)
        return list(dict.fromkeys(notes))

    def open(self, source: TableLike, is_target: bool | None = None) -> NodeRows:
        """`is_target` names the side of a bipartite graph that the file is about."""
        table, known = read_table(source), self.nodes
        self._tables.append(table)
        key = self._key(table)
        names = known.respelt(table.ids(key))
        self.nodes, node = known.add(names, is_target=self._sides(table, names, is_target))
        if node.min() >= len(known):
            raise ValueError(
                f"{table.name}, column {names.name}: no id is in the edges; it has {names[0]!r} "
                f"where they have ids like {known.ids[0]!r}. Name the column of ids 'id'"
            )
        if not table.has_header:
            table.notes.append(f"no header: took column {key} as the id")
        if new := len(self.nodes) - len(known):
            first = self.nodes.ids[len(known)]
            table.notes.append(f"ids with no edges, such as {first!r}, added: {new:,}")
            table.notes += lookalikes(self.nodes.ids)
        free = [n for n in table.columns if n != key and not (n == 1 and table.has_index)]
        if not free:
            raise ValueError(f"{table.name} has one column: it needs a node's id, then its values")
        return NodeRows(table, names, node, free)

    def _key(self, table: Table) -> int:
        """The first column, among those named like ids and then by place, that has known ids."""
        numbers = [n for n, column in table.columns.items() if not column.dtype.is_nested()]
        numbers = numbers or list(table.columns)
        usual = ["id", "node", *map(plain, self._ends), *USUAL["id"].split()]
        names = {number: plain(table.columns[number].name) for number in numbers}
        named = [n for name in usual for n in numbers if names[n] == name and not name.isdecimal()]
        placed = numbers[:1]
        if table.has_index and len(numbers) > 1:
            index, second = (as_text(table.columns[number]) for number in numbers[:2])
            like_ids = second.name.casefold().endswith("id") or (
                index.equals(as_text(pl.int_range(len(index), eager=True)))
                and second.is_unique().all()
                and (self.nodes.ids.is_in(second.implode()).sum() > len(second) / 2)
            )
            placed = [numbers[1], numbers[0]] if like_ids else numbers[:2]
        for number in named + placed:
            if (self.nodes.find(self.nodes.respelt(as_text(table.columns[number]))) >= 0).any():
                return number
        return (named + placed)[0]

    def _sides(self, table: Table, names: pl.Series, is_target: bool | None) -> np.ndarray | None:
        """Each row's side of a bipartite graph: as told, by the column's name, or by its ids."""
        if self.nodes.targets is None:
            if is_target is not None:
                raise ValueError(f"{table.name} is for one side of the graph: pass --bipartite")
            return None
        in_sources, in_targets = (self.nodes.find(names, side) >= 0 for side in (False, True))
        if is_target is None and not self.nodes.share_ids and in_sources.any():
            return in_targets
        is_target = self._named_side(names.name) if is_target is None else is_target
        if is_target is None:
            is_target = bool((in_targets & ~in_sources).any())
            if is_target == (in_sources & ~in_targets).any() and in_sources.any():
                raise ValueError(
                    f"{table.name}: its ids could be the sources' or the targets'. Name their "
                    "column 'source' or 'target', or pass --source-features or --target-features"
                )
        return np.full(len(names), is_target)

    def _named_side(self, name: str) -> bool | None:
        for is_target, end, other in zip((False, True), self._ends, self._ends[::-1], strict=True):
            if (plain(name) == plain(end) and not end.isdecimal()) or are_two_sets(name, other):
                return is_target
        sides = [end == "target" for end in ENDS if is_usual(name, end)]
        return sides[0] if sides else None
