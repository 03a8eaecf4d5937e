"""Negative sampling with no rejection: fixed shapes, no synchronisation, and it cannot hang."""

import torch
from torch import Tensor, nn

from .activity import distinct
from .dynamic import DynamicGraph, both_ways

_BUCKETS = 4  # for each link, at the most


class _Candidates:
    """The nodes of one side that a negative may join, for each of H snapshots.

    Those of the h-th are `nodes[first[h] : first[h] + count[h]]`. `LinkData` explains the kinds.
    """

    def __init__(self, graph: DynamicGraph, held: Tensor, kind: str, side: Tensor) -> None:
        self._width, self._keys = graph.num_nodes, None
        if kind == "active":
            links, when, _ = graph.between(range(int(held[0]), int(held[-1]) + 1))
            keys = torch.add(links, when + held[:1], alpha=self._width)
            self._keys = distinct(keys[side[links]], graph.num_snapshots * self._width)[0]
            self._start = held * self._width
            self.nodes, self.first = self._keys % self._width, self._find(self._start)
            self.count = self._find(self._start + self._width) - self.first
            return
        since = graph.first_seen() + 1 if kind == "known" else torch.zeros(self._width).int()
        since, order = since.masked_fill(~side, graph.num_snapshots + 1).sort(stable=True)
        self.nodes, self._place = order, order.argsort()
        self.first, self.count = torch.zeros_like(held), torch.searchsorted(since, held, right=True)

    def _find(self, keys: Tensor) -> Tensor:
        assert self._keys is not None
        return torch.searchsorted(self._keys, keys)

    def place(self, which: Tensor, node: Tensor) -> Tensor:
        """Where the ends of links come among their snapshots' nodes: past `count`, if nowhere."""
        if self._keys is None:
            return self._place[node]
        return self._find(self._start[which] + node) - self.first[which]


class NegativeSampler(nn.Module):
    """Draws, for each entry of `snapshot`, a uniform pair that is no link and no self pair.

    `snapshot` counts from the start of `span`. A snapshot's candidate pairs are numbered row by
    row. Counting the links' numbers below a draw from the free ones turns it into a pair.
    """

    nodes: Tensor
    free_below: Tensor
    plan: Tensor
    first: Tensor

    def __init__(self, graph: DynamicGraph, span: range, kind: str, snapshot: Tensor) -> None:
        super().__init__()
        self.held, self.which = (snapshot.long() + span.start).unique(return_inverse=True)
        self.kind, self.one_side = kind, graph.targets is None
        sides = [torch.ones(graph.num_nodes, dtype=torch.bool)]
        sides = sides if graph.targets is None else [~graph.targets, graph.targets]
        lists = [_Candidates(graph, self.held, kind, side) for side in sides]
        sources, targets = lists[0], lists[-1]
        columns = (targets.count - int(self.one_side)).clamp(min=0)  # A row skips its own node.
        end = (sources.count * columns).cumsum(0)
        start = end - sources.count * columns

        links, when, _ = graph.between(span)
        if graph.symmetric:
            links, when = both_ways(links), when.repeat(2)
        when = when.long() + span.start
        which = torch.searchsorted(self.held, when).clamp_(max=len(self.held) - 1)
        row, column = sources.place(which, links[0]), targets.place(which, links[1])
        counts = (self.held[which] == when) & (links[0] != links[1])
        counts &= (row < sources.count[which]) & (column < targets.count[which])
        if graph.targets is None:
            column = column - (column > row).long()
        else:
            counts &= graph.targets[links[1]] & ~graph.targets[links[0]]
        forbidden = (start[which] + row * columns[which] + column)[counts].unique()

        free_start = start - torch.searchsorted(forbidden, start)
        free = end - torch.searchsorted(forbidden, end) - free_start
        if (full := free == 0).any():
            raise ValueError(
                f"snapshot {int(self.held[full][0])} is too dense to sample negatives: every "
                f"pair of its {kind} nodes is linked"
            )
        past_sources = 0 if self.one_side else len(sources.nodes)
        self._first = torch.stack([sources.first, targets.first + past_sources])
        self._count = torch.stack([each.count for each in lists])
        self.register_buffer("plan", torch.stack([free, free_start, start, columns])[:, self.which])
        self.register_buffer("first", self._first[:, self.which])
        self.register_buffer("free_below", forbidden - torch.arange(len(forbidden)))
        # Most buckets of the free numbers hold no link, and a draw in one needs no search.
        self._shift = (int(free.sum()) // (_BUCKETS * len(forbidden) + 1)).bit_length()
        sizes = (self.free_below >> self._shift).bincount(
            minlength=(int(free.sum()) >> self._shift) + 1
        )
        self._below_bucket = sizes.cumsum(0).masked_fill_(sizes > 0, -1).int()
        self.register_buffer("nodes", torch.cat([each.nodes for each in lists]).int())

    def _links_below(self, rank: Tensor) -> Tensor:
        if not rank.is_cpu:
            return torch.searchsorted(self.free_below, rank, right=True)
        count = self._below_bucket.index_select(0, rank >> self._shift)
        (unknown,) = (count < 0).nonzero().t()
        found = torch.searchsorted(self.free_below, rank[unknown], right=True, out_int32=True)
        return count.index_copy_(0, unknown, found)

    def places(self, generator: torch.Generator | None = None, part: slice = slice(None)) -> Tensor:
        """`draw`, with each node as its place among the candidates of its snapshot and side."""
        free, free_start, start, columns = self.plan[:, part]
        rank = torch.randint(2**62, free.shape, device=free.device, generator=generator)
        rank = rank.remainder_(free).add_(free_start)
        number = rank.add_(self._links_below(rank)).sub_(start)
        row = number.div(columns, rounding_mode="trunc")
        column = number.addcmul_(row, columns, value=-1)
        return torch.stack([row, column.add_(column >= row) if self.one_side else column])

    def draw(self, generator: torch.Generator | None = None, part: slice = slice(None)) -> Tensor:
        """`[2, len(snapshot[part])]`"""
        return self.nodes.take(self.places(generator, part).add_(self.first[:, part]))

    def count_cells(self, part: slice, window: int) -> int:
        """The most cells in the windows of those that a part's draws can join."""
        held = self.which[part].unique()
        time = self.held[held]
        # Where candidates only ever grow in number, one snapshot's windows overlap the next one's.
        added = (
            window
            if self.kind == "active"
            else time.diff(prepend=time[:1] - window).clamp(max=window)
        )
        return int((self._count[:, held] * added).sum())

    def cells(self, part: slice) -> tuple[Tensor, Tensor, Tensor]:
        """The snapshots and nodes that a part's draws can join, and where `places` count from."""
        held, which = self.which[part].unique(return_inverse=True)
        count, sides = self._count[:, held].flatten(), len(self._count)
        start, owner = count.cumsum(0) - count, torch.repeat_interleave(count)
        place = torch.arange(len(owner)) + (self._first[:sides, held].flatten() - start)[owner]
        snapshot = self.held[held].repeat(sides)[owner]
        return (
            snapshot,
            self.nodes.cpu()[place],
            start.view(sides, len(held))[:, which].expand(2, -1),
        )
