"""Walks from a source over the links before a snapshot, in which each link counts by its age."""

from typing import NamedTuple

import torch
from torch import Tensor

from .activity import distinct
from .decay import expand, fade, find
from .past import Past

SCALES = ("ever", "medium", "fast")
_MOMENTS = 128  # in a training period. A pair's links within one of them are one link to a walk.


class Reach(NamedTuple):
    """Where the walks of one length end, for a block of sources."""

    key: Tensor  # [R], sorted: the source's number in the block times N, plus the node
    mass: Tensor  # [R, len(SCALES)]

    def at(self, key: Tensor) -> Tensor:
        found, place = find(self.key, key)
        mass = self.mass.new_zeros(len(key), len(SCALES))
        return mass.index_copy_(0, found, self.mass.index_select(0, place))

    def copied(self, source: Tensor, size: int) -> "Reach":
        """For a block made of these sources of this one, on a graph of `size` nodes."""
        row, place = expand(*(torch.searchsorted(self.key, (source + n) * size) for n in (0, 1)))
        shift = (torch.arange(len(source)) - source) * size
        return Reach(self.key.take(place) + shift.take(row), self.mass.index_select(0, place))

    def shares(self, row: Tensor) -> Tensor:
        """`[R]`: each end's part of its source's mass, averaged over the scales."""
        total = self.mass.new_zeros(int(row[-1]) + 1 if len(row) else 0, len(SCALES))
        return (self.mass / total.index_add_(0, row, self.mass).index_select(0, row)).mean(1)


class Walks:
    """Follows links either way. A walk's mass is the product of its faded links, divided by the
    root of the degree of each node on the way."""

    def __init__(self, past: Past) -> None:
        self.past, self.rate = past, past.rates(*SCALES)
        pairs, nodes = past.pairs, past.nodes
        moment = pairs.time.long() // max(1, int(past.period / _MOMENTS))
        opens = moment.diff(prepend=moment[:1]) != 0
        opens[pairs.start[:-1]] = True
        kept = torch.empty_like(opens).index_copy_(0, pairs.order, opens).take(nodes.order // 2)
        self._kept_before = torch.cat([nodes.start[:1], kept.cumsum(0)])
        self._partner = past.partners(kept.nonzero()[:, 0])
        self._time = nodes.time[kept]

    def from_sources(self, source: Tensor, t: Tensor, steps: int, budget: int) -> list[Reach]:
        """The ends after 1 to `steps` steps.

        A step follows about `budget` links for each source. Where there are more, each node gets
        its share of them by mass and follows its latest, so that a hub costs no more than that.
        """
        size = self.past.graph.num_nodes
        start = Reach(torch.arange(len(t)) * size + source, torch.ones(len(t), len(SCALES)))
        reached = [start]
        for step in range(steps):
            row = reached[-1].key // size
            node, now = reached[-1].key - row * size, t.take(row)
            found, *places = self.past.nodes.before(node, now)
            begin, end = (self._kept_before.take(place) for place in places)
            row, now, degree = row.take(found), now.take(found), end - begin
            mass = reached[-1].mass.index_select(0, found)
            if step:
                mass *= degree.float().rsqrt_()[:, None]
            too_many = torch.zeros_like(t).index_add_(0, row, degree).take(row) > budget
            allowed = Reach(found, mass).shares(row).mul_(budget).round_().long()
            owner, place = expand(end - torch.where(too_many, degree.minimum(allowed), degree), end)
            faded = fade(now.take(owner) - self._time.take(place), self.rate)
            ends = (row * size).take(owner) + self._partner.take(place)
            key, number = distinct(ends, len(t) * size)
            total = torch.zeros(len(key), len(SCALES))
            total.index_add_(0, number, faded.mul_(mass.index_select(0, owner)))
            reached.append(Reach(key, total))
        return reached[1:]
