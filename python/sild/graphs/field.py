"""The receptive field of some cells: the rows and edges that their windows depend on.

Messages stay within a snapshot, so an idle cell depends only on its own input. Idle cells that
have the same input share a row, and windows that have the same rows share a column of `index`.
"""

import dataclasses

import torch
from torch import Tensor

from .activity import HORIZON, Activity, distinct
from .dynamic import DynamicGraph
from .rows import Edges


def ways(links: Edges, one_way: bool, two_ways: bool) -> list[Edges]:
    """The messages for each layer of a pair: along the links, and with `two_ways` against them."""
    if one_way:
        return [links]
    against = links.ends.flip(0)
    if two_ways:
        return [links, Edges(against, links.weight)]
    weight = None if links.weight is None else links.weight.repeat(2)
    return [Edges(torch.cat([links.ends, against], 1), weight)]


def renumber(rows: Tensor, kept: Tensor) -> Tensor:
    """The rows' numbers among those that the mask `kept` holds. A row of -1 stays so."""
    if kept.all():
        return rows
    number = torch.nn.functional.pad(kept, (1, 0)).cumsum(0, dtype=torch.int32).sub_(1)
    return number.index_select(0, rows.flatten() + 1).view_as(rows)


@dataclasses.dataclass
class Field:
    """R rows: the active cells by snapshot and node, and then the idle ones."""

    snapshot: Tensor  # [R]
    node: Tensor  # [R]
    last: tuple[Tensor, Tensor]  # two [R], as `Activity.last` gives them
    hops: Tensor  # [R], the fewest edges from each row to one of a window
    ways: list[Edges]  # between the rows
    index: Tensor  # [W, U], the rows of each distinct window, oldest first; -1 before time 0
    place: Tensor  # [Q], each asked cell's window


class Fields:
    """Finds fields in one graph. The rows of an idle node differ only as its inputs do.

    Args:
        graph: Its features may change over time.
        two_ways: As for `ways`.
        reads_activity: Whether the inputs hold `Activity`, which goes on fading in an idle cell.
    """

    def __init__(self, graph: DynamicGraph, two_ways: bool, reads_activity: bool) -> None:
        self.graph, self.two_ways, self.activity = graph, two_ways, Activity(graph)
        # The age from which an idle node's input stays the same.
        self.settled = HORIZON if reads_activity else 1
        if graph.x.dim() == 3:
            self.settled = graph.num_snapshots + HORIZON
        keys, stride = self.activity.keys[1:], self.activity.stride
        # Active cells are numbered by snapshot, which keeps a snapshot's rows together in memory.
        self.snapshot, place = (keys % stride).int().sort(stable=True)
        self.place = place.int().add_(1)
        self.number = torch.zeros(len(keys) + 1, dtype=torch.int32)
        self.number[self.place] = torch.arange(len(keys), dtype=torch.int32)

    def _windows(self, snapshot: Tensor, node: Tensor, window: int) -> tuple[Tensor, ...]:
        """The cells of the distinct windows, by node and snapshot; their `index`; and `place`."""
        stride = self.graph.num_snapshots + window
        key = torch.add(snapshot, node.long(), alpha=stride)
        key, place = distinct(key, self.graph.num_nodes * stride)
        # A window that lies wholly in a settled stretch equals the first such window.
        node = key // stride
        snapshot = key - node * stride
        _, age = self.activity.last(snapshot, node)
        spare = (age - (self.settled + window - 1)).minimum(snapshot - (window - 1))
        key, same = (key - spare.clamp_(min=0)).unique_consecutive(return_inverse=True)
        # Each window adds the cells that the one before it did not reach.
        added = key.diff(prepend=key[:1] - window).clamp_(max=window)
        end = added.cumsum(0)
        cell = (key - end + window).repeat_interleave(added)
        cell += torch.arange(len(cell))
        node = cell // stride
        index = end + torch.arange(-window, 0)[:, None]
        return cell.sub_(node, alpha=stride).sub_(window - 1), node, index, same[place]

    def _links(self, asked: Tensor) -> tuple[slice, Edges]:
        """The active cells of the snapshots that these span, and the links between them."""
        first, last = (
            self.snapshot[torch.stack(asked.aminmax())].tolist() if len(asked) else (0, -1)
        )
        bounds = torch.tensor([first, last + 1], dtype=torch.int32)
        cells = slice(*torch.searchsorted(self.snapshot, bounds).tolist())
        links, weight = slice(*self.graph.ptr[bounds].tolist()), self.graph.weight
        ends = torch.stack(
            [self.number.index_select(0, end) for end in self.activity.ends[:, links]]
        )
        return cells, Edges(ends.sub_(cells.start), None if weight is None else weight[links])

    def _neighbourhood(
        self, asked: Tensor, depth: int
    ) -> tuple[Tensor, Tensor, list[Edges], Tensor]:
        """The active cells within `depth` edges of these, their hops and edges, and these rows."""
        cells, links = self._links(asked)
        asked, messages = asked - cells.start, ways(links, self.graph.one_way, self.two_ways)
        reached = torch.zeros(cells.stop - cells.start, dtype=torch.bool)
        reached[asked] = True
        hops, used = torch.zeros_like(reached, dtype=torch.int16), []
        for _ in range(depth):
            hops += ~reached
            used = [way.into(reached) for way in messages]
            for way in () if reached.all() else used:
                reached[way.ends[0]] = True
        used = [Edges(renumber(way.ends, reached), way.weight) for way in used]
        kept = reached.nonzero()[:, 0]
        return kept + cells.start, hops[kept], used, renumber(asked, reached)

    def around(self, snapshot: Tensor, node: Tensor, window: int, depth: int) -> Field:
        """What the windows that end at `[Q]` cells read, through `depth` layers of messages."""
        snapshot, node, index, place = self._windows(snapshot, node, window)
        last, age = self.activity.last(snapshot.clamp(min=0), node)
        is_real = snapshot >= 0
        active, idle = (
            each.nonzero()[:, 0] for each in (is_real & (age == 0), is_real & (age > 0))
        )
        cells, hops, messages, asked = self._neighbourhood(self.number[last[active]], depth)

        snapshot, node, last, age = (each[idle] for each in (snapshot, node, last, age))
        settles = snapshot - (age - self.settled).clamp_(min=0)
        key = node if self.settled == 1 else self.activity.key(settles, node)
        is_new = key.diff(prepend=key[:1] - 1) != 0
        row = torch.full(is_real.shape, -1, dtype=torch.int32)
        row[active], row[idle] = asked, is_new.cumsum(0, dtype=torch.int32) + (len(cells) - 1)

        new, own = is_new.nonzero()[:, 0], self.place[cells].long()
        return Field(
            snapshot=torch.cat([self.snapshot[cells], snapshot[new]]),
            node=torch.cat([self.activity.keys[own] // self.activity.stride, node[new]]),
            last=(torch.cat([own, last[new]]), torch.cat([own * 0, age[new]])),
            hops=torch.cat([hops, hops.new_zeros(len(new))]),
            ways=messages,
            index=row.index_select(0, index.flatten()).view_as(index),
            place=place,
        )
