"""For a block of sources: the targets that are worth scoring, and the features of any target."""

import dataclasses
import functools

import torch
from torch import Tensor

from .decay import expand
from .past import NODE_SUMS, Past, logarithm
from .walks import SCALES, Reach, Walks

WALK_FEATURES = 2 * len(SCALES)  # for two steps and for three
_NOTICED_MASS = 0.01
_STAGES = 32  # in a training period: how often the order of popularity is worked out
_BUSY = NODE_SUMS.index(("links", "slow"))
_POPULAR = [NODE_SUMS.index(("links", scale)) for scale in ("slow", "medium", "fast")]
_ALIKE_AMONG = 4096  # Features are compared with those of this many of the most popular nodes.


def walk_budget(nodes: int) -> int:
    """Links in one step of a source's walk: fewer on a larger graph, which has more lists."""
    return min(max(2**26 // nodes, 512), 2**14)


def _by_popularity(past: Past, t: int) -> Tensor:
    sums = past.nodes.at(past.targets, torch.full_like(past.targets, t))[:, _POPULAR]
    share = (sums / sums.double().sum(0).clamp(min=1e-30).float()).sum(1)
    return past.targets[share.argsort(descending=True, stable=True)]


@dataclasses.dataclass
class Sources:
    """B sources, each at its own snapshot. A pair is `row * N + target`, with `row` below B."""

    node: Tensor
    t: Tensor
    walks: Walks

    @functools.cached_property
    def reach(self) -> list[Reach]:
        size = self.walks.past.graph.num_nodes
        cell, which = (self.t * size + self.node).unique_consecutive(return_inverse=True)
        found = self.walks.from_sources(cell % size, cell // size, 3, walk_budget(size))
        return found if len(cell) == len(which) else [each.copied(which, size) for each in found]


class Candidates:
    def __init__(self, past: Past) -> None:
        self.past, self.walks, self.size = past, Walks(past), past.graph.num_nodes
        self._by_popularity = functools.lru_cache(_STAGES)(functools.partial(_by_popularity, past))

    def sources(self, node: Tensor, t: Tensor) -> Sources:
        return Sources(node, t, self.walks)

    def features(self, sources: Sources, pairs: Tensor) -> Tensor:
        """`[P, F]`: the pair's own, its walks, and then the source's and the target's.

        If the two ends play the same part, the busier comes first, so their order has no effect.
        """
        row = pairs // self.size
        target, t = pairs - row * self.size, sources.t.take(row)
        pair, linked_at = self.past.pair(sources.node.take(row), target, t)
        one, one_at = (own.index_select(0, row) for own in self.past.node(sources.node, sources.t))
        other, other_at = self.past.node(target, t)
        one = torch.cat([one, (one_at == linked_at)[:, None]], 1)
        other = torch.cat([other, (other_at == linked_at)[:, None]], 1)
        if self.past.graph.symmetric:
            busier = other[:, _BUSY] - one[:, _BUSY]
            swap = torch.where(busier == 0, other.sum(1) - one.sum(1), busier)[:, None] > 0
            one, other = torch.where(swap, other, one), torch.where(swap, one, other)
        walks = [logarithm(reach.at(pairs), _NOTICED_MASS) for reach in sources.reach[1:]]
        return torch.cat([pair, *walks, one, other], 1)

    def shortlist(self, sources: Sources, width: int, since: Tensor) -> Tensor:
        """Sorted pairs: for each source, `width` targets from each of its walks, from the popular
        ones that are new to it, from the latest links, and from those with features like its own.

        Args:
            sources: Best in order of time.
            width: Of each of those parts.
            since: `[N]`, the first snapshot for which each node is a candidate.
        """
        bipartite = self.past.graph.targets is not None
        parts = [self._heaviest(each, width) for each in sources.reach[:: 1 + bipartite]]
        parts.append(self._latest(sources, width // 2))
        stride = max(1, int(self.past.period / _STAGES))
        stage = sources.t // stride * stride
        for start in stage.unique().tolist():
            row, order = (stage == start).nonzero()[:, 0], self._by_popularity(start)
            parts += self._first_new(sources, row, order, width, since)
            if self.past.unit_x.dim() == 2 and self.past.unit_x.shape[1]:
                parts.append(self._alike(sources, row, order[:_ALIKE_AMONG], width // 2))
        pairs = torch.cat(parts).unique()
        return pairs[self.allowed(sources, pairs, since)]

    def allowed(self, sources: Sources, pairs: Tensor, since: Tensor) -> Tensor:
        row, target = pairs // self.size, pairs % self.size
        return (target != sources.node.take(row)) & (since.take(target) <= sources.t.take(row))

    def are_partners(self, sources: Sources, pairs: Tensor) -> Tensor:
        row = pairs // self.size
        return self.past.is_partner(sources.node.take(row), pairs % self.size, sources.t.take(row))

    def _heaviest(self, reach: Reach, width: int) -> Tensor:
        row = reach.key // self.size
        count = row.bincount()
        start = count.cumsum(0) - count
        crowded = count > width
        if not crowded.any():
            return reach.key
        owner, place = expand(start[crowded], (start + count)[crowded])
        start = start[crowded]
        table = torch.full((len(start), int(count.max())), -1.0)
        table[owner, place - start.take(owner)] = reach.shares(row).take(place)
        best = table.topk(width, sorted=False).indices + start[:, None]
        return torch.cat([reach.key[~crowded.take(row)], reach.key.take(best.flatten())])

    def _latest(self, sources: Sources, count: int) -> Tensor:
        end = torch.searchsorted(self.past.time, sources.t.double())
        both = self.past.graph.targets is None
        row, place = expand((end - count // (1 + both)).clamp(min=0), end)
        return (row * self.size + self.past.links[1 - both :, place]).flatten()

    def _first_new(
        self, sources: Sources, row: Tensor, order: Tensor, width: int, since: Tensor
    ) -> list[Tensor]:
        """The first `width` of `order`, and more for a source to which under half are new."""
        parts, wanted, done = [], torch.full_like(row, (width + 1) // 2), 0
        order = order[since.take(order) <= sources.t[row].max()]
        while len(row) and done < len(order):
            pairs = row[:, None] * self.size + order[done : 2 * done + width]
            flat = pairs.flatten()
            new = self.allowed(sources, flat, since) & ~self.are_partners(sources, flat)
            new = new.view_as(pairs)
            parts.append(pairs[new & (new.cumsum(1) <= wanted[:, None])] if done else flat)
            wanted, done = wanted - new.sum(1), 2 * done + width
            row, wanted = row[wanted > 0], wanted[wanted > 0]
        return parts

    def _alike(self, sources: Sources, row: Tensor, among: Tensor, count: int) -> Tensor:
        cosine = self.past.unit_x[sources.node[row]] @ self.past.unit_x[among].t()
        best = cosine.topk(min(count, len(among)), sorted=False).indices
        return (row[:, None] * self.size + among[best]).flatten()
