"""What the links before a snapshot say about nodes and pairs, on several time scales.

The scales are shares of the training period, so they do not depend on how finely time is cut.
"""

import functools

import torch
from torch import Tensor
from torch.nn import functional

import sild_kernels as sk

from .decay import Decayed
from .dynamic import DynamicGraph

# The ages, in training periods, at which a link has faded to 1 / e.
LIFETIMES = {
    "ever": torch.inf,
    "slow": 1 / 3,
    "medium": 1 / 12,
    "fast": 1 / 48,
    "faster": 1 / 192,
    "fastest": 1 / 768,
}
# What is summed, and on which scale. Saved models depend on the order of these and of `Past.node`
# and `Past.pair`. A link may stand for several events, and a pair's first link makes a partner.
PAIR_SUMS = (
    *(("links", scale) for scale in LIFETIMES),
    *(("events", scale) for scale in ("ever", "medium", "faster")),
)
NODE_SUMS = (*PAIR_SUMS, ("partners", "ever"), ("partners", "medium"), ("partners", "fast"))
_ONE_WAY_SUMS = (("links", "ever"), ("links", "medium"), ("links", "faster"))  # if directed
_LATEST = 0.999  # An event at the very end of a snapshot still belongs to it.
_NOTICED = 0.3  # A sum counts by its logarithm above this, and in proportion below.


def training_period(graph: DynamicGraph, length: int) -> float:
    """About `length` snapshots, but measured on their links, so that a stray date does no harm."""
    marks = graph.ptr[length] * torch.tensor([0.05, 0.95], dtype=torch.float64)
    first, last = torch.searchsorted(graph.ptr, marks.long(), right=True).tolist()
    return (last - first + 1) / 0.9


def logarithm(sums: Tensor, noticed: float = _NOTICED) -> Tensor:
    """In place, from sums to inputs of about unit size."""
    return sums.div_(noticed).log1p_().mul_(0.4)


def widths(directed: bool, has_features: bool) -> tuple[int, int]:
    """The numbers of features from `Past.node`, and from `Past.pair`."""
    one_way = len(_ONE_WAY_SUMS) * directed
    return len(NODE_SUMS) + one_way + 2, len(PAIR_SUMS) + 2 * one_way + 3 + has_features


class Past:
    """The links of a graph, by node and by pair. "At t" always means from the snapshots before t.

    Args:
        graph: Its loops are left out.
        period: The unit of `LIFETIMES`, in snapshots.
        x: The graph's features, scaled.
    """

    def __init__(self, graph: DynamicGraph, period: float, x: Tensor) -> None:
        self.graph, self.period, self.unit_x = graph, period, functional.normalize(x, dim=-1)
        links, snapshot, _ = graph.between(range(graph.num_snapshots))
        time = snapshot.double() + (0.5 if graph.latest is None else graph.latest.clamp(0, _LATEST))
        self.time, order = time.sort(stable=True)
        no_loop = (links[0] != links[1])[order]
        self.time, order = self.time[no_loop], order[no_loop]
        self.links = links[:, order]  # [2, E], in order of time

        ones = torch.ones(len(order))
        amounts = {"links": ones, "events": ones if graph.repeats is None else graph.repeats[order]}
        self.pairs = self._sums(self.either_way(*self.links), self.time, PAIR_SUMS, amounts)
        firsts = self.pairs.order[self.pairs.start[:-1]]
        amounts["partners"] = torch.zeros_like(ones).index_fill_(0, firsts, 1)
        twice = {name: amount.repeat_interleave(2) for name, amount in amounts.items()}
        ends = self.links.t().flatten()
        self.nodes = self._sums(ends, self.time.repeat_interleave(2), NODE_SUMS, twice)
        self.forwards, self.inwards = self.pairs, self.nodes
        if graph.directed:
            self.forwards = self._sums(self._key(*self.links), self.time, _ONE_WAY_SUMS, amounts)
            self.inwards = self._sums(self.links[1], self.time, _ONE_WAY_SUMS, amounts)

    def rates(self, *scales: str) -> Tensor:
        return 1 / (torch.tensor([LIFETIMES[scale] for scale in scales]) * self.period)

    def _sums(self, key: Tensor, time: Tensor, sums: tuple, amounts: dict[str, Tensor]) -> Decayed:
        names, scales = zip(*sums, strict=True)
        return Decayed(key, time, self.rates(*scales), [amounts[name] for name in names])

    def _key(self, u: Tensor, v: Tensor) -> Tensor:
        return u.long() * self.graph.num_nodes + v

    def either_way(self, u: Tensor, v: Tensor) -> Tensor:
        return self._key(torch.minimum(u, v), torch.maximum(u, v))

    def _log_age(self, age: Tensor) -> Tensor:
        return (age / self.period).float().log_().div_(3).add_(1)

    @functools.cached_property
    def targets(self) -> Tensor:
        """The nodes that a link can lead to."""
        side = self.graph.targets
        return torch.arange(self.graph.num_nodes) if side is None else side.nonzero()[:, 0]

    def partners(self, place: Tensor) -> Tensor:
        """The other end of the links at these places of `nodes`."""
        end = self.nodes.order.take(place)
        return self.links[1 - end % 2, end // 2]

    def is_partner(self, u: Tensor, v: Tensor, t: Tensor) -> Tensor:
        """Whether u has linked to v. On a directed graph, a link from v to u does not count."""
        key = self._key(u, v) if self.graph.directed else self.either_way(u, v)
        found = self.forwards.before(key, t)[0]
        return torch.zeros_like(key, dtype=torch.bool).index_fill_(0, found, True)

    def node(self, node: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """`[P, node width]` features, and the time of each node's last link, or -1."""
        found, begin, end = self.nodes.before(node, t)
        now, last = t.take(found), self.nodes.time.take(end - 1)
        ages = self._log_age(torch.stack([now - last, now - self.nodes.time.take(begin)], 1))
        parts = [logarithm(self.nodes.faded(end - 1, now)), ages]
        if self.graph.directed:
            parts.append(logarithm(self.inwards.at(node.take(found), now)))
        features = torch.zeros(len(node), sum(part.shape[1] for part in parts))
        features.index_copy_(0, found, torch.cat(parts, 1))
        return features, torch.full_like(t, -1, dtype=last.dtype).index_copy_(0, found, last)

    def pair(self, u: Tensor, v: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """`[P, pair width]` features, and the time of each pair's last link, or -2."""
        found, begin, end = self.pairs.before(self.either_way(u, v), t)
        now, last = t.take(found), self.pairs.time.take(end - 1)
        ages = self._log_age(torch.stack([now - last, now - self.pairs.time.take(begin)], 1))
        parts = [logarithm(self.pairs.faded(end - 1, now)), ages, torch.ones(len(found), 1)]
        if self.graph.directed:
            keys = (self._key(a.take(found), b.take(found)) for a, b in ((u, v), (v, u)))
            parts += [logarithm(self.forwards.at(key, now)) for key in keys]
        linked, has_features = torch.cat(parts, 1), self.unit_x.shape[-1] > 0
        features = torch.zeros(len(u), linked.shape[1] + has_features)
        features[:, : linked.shape[1]].index_copy_(0, found, linked)
        if has_features:
            table, rows = self.unit_x.flatten(0, -2), torch.stack([u, v])
            rows += 0 if self.unit_x.dim() == 2 else (t - 1) * self.graph.num_nodes
            features[:, -1] = sk.edge_dot(table, table, rows)
        return features, torch.full_like(t, -2, dtype=last.dtype).index_copy_(0, found, last)
