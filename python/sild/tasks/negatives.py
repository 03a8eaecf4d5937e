"""The pairs of a training step: each link, and after it a negative that is drawn for that step.

Where it costs little, all cells that a draw can join are prepared once, and a step only picks among
their rows, so a GPU can replay it. Otherwise each step prepares the cells that it has drawn.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..graphs.sampling import NegativeSampler
from ..graphs.shards import share
from ..models.cells import Cells
from ..models.inputs import Snapshots

# On the CPU, preparing a row costs about as much as a step over it, so a step may as well compute
# this many times the rows that it needs.
_SPARE_ROWS = 2


class Pairs(NamedTuple):
    """A rank's pairs, ready for a link model."""

    cells: Cells
    rows: Tensor  # [2, P], of the model's embeddings
    features: Tensor | None = None  # [P, len(PAIR_FEATURES)]


def ask(snapshots: Snapshots, window: int, pairs: Tensor, snapshot: Tensor) -> Pairs:
    """For `[2, P]` nodes in these snapshots, which are scored from the snapshots before."""
    cells = snapshots.cells((snapshot - 1).repeat(2), pairs.flatten(), window)
    return Pairs(cells, cells.place.int().view(2, -1))


class Draws:
    """Draws the pairs of a batch of links. All ranks draw alike, and each keeps its share.

    Args:
        snapshots: The graph.
        window: The model's.
        links: `[2, L]`, all of the sampler's.
        snapshot: `[L]`, in order.
        part: The batch, among those.
    """

    def __init__(
        self, snapshots: Snapshots, window: int, links: Tensor, snapshot: Tensor, part: slice
    ) -> None:
        self.snapshots, self.window, self.part = snapshots, window, part
        self.is_only_batch = part == slice(0, len(snapshot))
        self.own, counts = share(count := part.stop - part.start)
        self.links, self.snapshot = links[:, part][:, self.own], snapshot[part][self.own]
        self.own_pairs = slice(2 * self.own.start, 2 * self.own.stop)
        self.counts = [2 * each for each in counts]
        self.target = torch.tensor([1.0, 0.0], device=snapshots.device).repeat(count)
        self.fixed: Pairs | None = None

    def _can_fix(self, rows: int) -> bool:
        """Whether to prepare so many rows once, and compute them in every step."""
        snapshots = self.snapshots
        if snapshots.is_dense or not len(self.snapshot):
            return True
        length = int(self.snapshot[-1] - self.snapshot[0]) + self.window
        rows = min(rows, length * snapshots.graph.num_nodes)
        needed = 4 * len(self.snapshot) * self.window
        is_cheap = snapshots.device.type != "cpu" or rows <= _SPARE_ROWS * needed
        return self.is_only_batch and is_cheap and rows <= 2 * snapshots.most_rows

    def _ask(self, pairs: Tensor) -> Pairs:
        return ask(self.snapshots, self.window, pairs, self.snapshot.repeat_interleave(2))

    def __call__(self) -> Pairs:
        raise NotImplementedError


class FreshDraws(Draws):
    def start(self, sampler: NegativeSampler) -> None:
        """`sampler` is on the device."""
        self.sampler, first = sampler, self.part.start
        own, count = slice(first + self.own.start, first + self.own.stop), len(self.snapshot)
        if self._can_fix(sampler.count_cells(own, self.window)):
            snapshot, node, start = sampler.cells(own)
            snapshot = torch.cat([self.snapshot.repeat(2), snapshot]) - 1
            cells = self.snapshots.cells(snapshot, torch.cat([*self.links, node]), self.window)
            self.place = cells.place.int()
            self.fixed = Pairs(cells, self.place[: 2 * count].view(2, -1).repeat_interleave(2, 1))
            self.start_places = (start + 2 * count).to(self.snapshots.device)

    def __call__(self) -> Pairs:
        if self.fixed is None:
            negatives = self.sampler.draw(part=self.part)[:, self.own].cpu()
            return self._ask(torch.stack([self.links, negatives], 2).flatten(1))
        places = self.sampler.places(part=self.part)[:, self.own].add_(self.start_places)
        rows = self.fixed.rows.clone()
        rows[:, 1::2] = self.place.index_select(0, places.flatten()).view_as(places)
        return Pairs(self.fixed.cells, rows)


class PooledDraws(Draws):
    """Pair features cost too much to compute on every step, so each link draws its negative from a
    pool of its own, whose features are computed once."""

    def start(self, negatives: Tensor, features: Callable[[Tensor, Tensor], Tensor]) -> None:
        """From `[2, L, depth]` negatives, and a map from pairs and their snapshots to features."""
        self.depth, device = negatives.shape[2], self.snapshots.device
        negatives = negatives[:, self.part][:, self.own]
        self.pool = torch.cat([self.links[..., None], negatives], 2).flatten(1)
        snapshot = self.snapshot.repeat_interleave(self.depth + 1)
        self.features = features(self.pool, snapshot).to(device)
        pair = torch.arange(2 * len(self.snapshot), device=device)
        self.first, self.is_negative = pair // 2 * (self.depth + 1), pair % 2
        if self._can_fix(self.pool.numel() * self.window):
            self.fixed = ask(self.snapshots, self.window, self.pool, snapshot)

    def __call__(self) -> Pairs:
        choice = torch.randint_like(self.target, 1, self.depth + 1, dtype=torch.long)
        place = torch.addcmul(self.first, choice[self.own_pairs], self.is_negative)
        features = self.features.index_select(0, place)
        if self.fixed is None:
            return self._ask(self.pool[:, place.cpu()])._replace(features=features)
        return Pairs(self.fixed.cells, self.fixed.rows.gather(1, place.expand(2, -1)), features)
