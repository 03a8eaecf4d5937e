"""The cells (snapshot, node) that have a link, and each node's degrees up to any cell.

Nothing here looks past a cell's snapshot, and memory follows the links.
"""

import functools

import torch
from torch import Tensor

from .decay import Decayed
from .dynamic import DynamicGraph

FAST, SLOW = 0.5, 0.85  # What is left of a link's weight one snapshot later, on two time scales.
DEGREES = ("recent degree", "lasting degree", "degree")  # decayed by FAST, by SLOW, and not at all
ACTIVITY = ("degree now", *DEGREES, "lasting out-degree", "is active", "was ever active")
# After this many snapshots SLOW leaves 3e-14 of a link, which counts as nothing. From then on an
# idle node's activity does not change.
HORIZON = 192
_KEPT = (0, FAST, SLOW, 1, SLOW, 0, 1)  # of each of `ACTIVITY`, a snapshot later
_SHARES = torch.tensor(_KEPT, dtype=torch.float64) ** torch.arange(HORIZON + 1)[:, None]  # by age
_SHARES = _SHARES.masked_fill(_SHARES < SLOW ** (HORIZON - 0.5), 0).float()


def distinct(keys: Tensor, bound: int) -> tuple[Tensor, Tensor]:
    """`keys.unique(return_inverse=True)` for keys in [0, bound), with no sort if they are dense."""
    if bound > 8 * keys.numel():
        return keys.unique(return_inverse=True)
    present = torch.zeros(bound, dtype=torch.bool).index_fill_(0, keys.flatten(), True)
    place = present.cumsum(0).sub_(1).index_select(0, keys.flatten())
    return present.nonzero()[:, 0], place.view_as(keys)


class Activity:
    """A graph's A active cells, in order of node and then of snapshot. Build it once.

    A cell's key is `node * stride + snapshot`, so two nodes' keys are over `HORIZON` apart. Place 0
    holds no cell: it stands for the past of a node that has had no link.
    """

    def __init__(self, graph: DynamicGraph) -> None:
        self.graph, self.stride = graph, graph.num_snapshots + HORIZON + 1
        links, when, _ = graph.between(range(graph.num_snapshots))
        keys, ends = distinct(self.key(when, links), graph.num_nodes * self.stride)
        self.keys = torch.cat([torch.tensor([-self.stride]), keys])  # [1 + A]
        self.ends = ends.int().add_(1)  # [2, E], the places of each link's two cells

    def key(self, snapshot: Tensor, node: Tensor) -> Tensor:
        return torch.add(snapshot, node.long(), alpha=self.stride)

    def last(self, snapshot: Tensor, node: Tensor) -> tuple[Tensor, Tensor]:
        """The place of each node's last active cell up to `snapshot`, and its age in snapshots.

        Before a node's first link the place is 0, and the age is `snapshot + HORIZON`.
        """
        key = self.key(snapshot, node)
        place = torch.searchsorted(self.keys, key, right=True).sub_(1)
        age = key.sub_(self.keys.index_select(0, place))
        never = age > snapshot
        return place.masked_fill_(never, 0), torch.where(never, snapshot + HORIZON, age)

    @functools.cached_property
    def _sums(self) -> Tensor:
        """`[1 + A, len(ACTIVITY)]` at each active cell, before the logarithm."""
        out, into = (end.bincount(minlength=len(self.keys)) for end in self.ends)
        now = (out + into).float()
        added = [each[1:] for each in (now, now, now, out * (not self.graph.symmetric))]
        keys, rates = self.keys[1:], -torch.tensor(_KEPT[1:5], dtype=torch.float64).log().float()
        sums = Decayed(keys // self.stride, keys % self.stride, rates, added).sums
        return torch.nn.functional.pad(
            torch.cat([now[1:, None], sums, torch.ones(len(sums), 2)], 1), (0, 0, 1, 0)
        )

    def after(self, place: Tensor, age: Tensor) -> Tensor:
        """`at`, from what `last` gives."""
        shares = _SHARES.index_select(0, age.clamp(max=HORIZON))
        degrees = shares.mul_(self._sums.index_select(0, place)).log1p_()
        degrees[:, -2:].ceil_()  # These two are 0 or 1.
        return degrees

    def at(self, snapshot: Tensor, node: Tensor) -> Tensor:
        """`[Q, len(ACTIVITY)]` for `[Q]` cells. Degrees are given as log(1 + degree)."""
        return self.after(*self.last(snapshot, node))
