"""What a graph's past says about nodes and pairs with no training. Nothing here looks past t."""

import torch
from torch import Tensor
from torch.nn import functional

import sild_kernels as sk

from .activity import ACTIVITY, DEGREES, FAST, SLOW, Activity
from .decay import Decayed, expand
from .dynamic import DynamicGraph, both_ways

_LINKS = ("links", "recent links", "lasting links")
_COMMON = ("common neighbours", "rare common neighbours", "recent common neighbours")
_FORWARDS = ("recent links forwards", "lasting links forwards")
_ONE, _OTHER = (tuple(f"{end}'s {name}" for name in DEGREES) for end in ("one", "other"))
# Counts are stored as log(1 + count). Saved models depend on this order.
PAIR_FEATURES = ("linked before", *_LINKS, *_COMMON, *_FORWARDS, *_ONE, *_OTHER, "is new", "cosine")
_SHARES = torch.tensor([1, FAST, SLOW])  # of _LINKS
_MOST_LOOKUPS = 2**21  # at a time, to bound the memory of counting common neighbours
_COMMON_SHARE = 0.05  # what one common neighbour is worth beside a link in the last snapshot


def by_name(features: Tensor) -> dict[str, Tensor]:
    """Views of the columns of `[..., len(PAIR_FEATURES)]`."""
    return dict(zip(PAIR_FEATURES, features.unbind(-1), strict=True))


def _columns(names: tuple[str, ...], among: tuple[str, ...] = PAIR_FEATURES) -> slice:
    return slice(among.index(names[0]), among.index(names[-1]) + 1)


class PairHistory:
    """Features of pairs (u, v) at snapshots t within `span`."""

    def __init__(
        self, graph: DynamicGraph, span: range, x: Tensor, activity: Activity | None = None
    ) -> None:
        """`x` is the span's scaled features, `[N, F]` or `[len(span), N, F]`."""
        self.graph, self.span, self.length = graph, span, max(span.stop, 1)
        self.unit = functional.normalize(x, dim=-1)
        self.activity = activity or Activity(graph)
        links, when, _ = graph.between(range(span.stop))
        links, when = links[:, links[0] != links[1]], when[links[0] != links[1]]
        u, v = both_ways(links)
        self.either_way = self._key(u, v, when.repeat(2)).unique()
        lower = self.either_way // self.length
        lower = lower // graph.num_nodes < lower % graph.num_nodes
        self.linked, self.forwards = self._counted(self.either_way[lower]), None
        if graph.directed:
            self.forwards = self._counted(self._key(links[0], links[1], when))
        # Each node's distinct neighbours, in the order in which it met them.
        pair, met = self.either_way // self.length, self.either_way % self.length
        first = pair.diff(prepend=pair[:1] - 1) != 0
        pair, met = pair[first], met[first]
        self.met, order = (pair // graph.num_nodes * self.length + met).sort(stable=True)
        self.neighbour = (pair % graph.num_nodes)[order]
        self.first_met = torch.searchsorted(self.met, torch.arange(graph.num_nodes) * self.length)

    def _key(self, u: Tensor, v: Tensor, t: Tensor) -> Tensor:
        return (u.long() * self.graph.num_nodes + v) * self.length + t

    def _neighbours(self, u: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return self.first_met[u], torch.searchsorted(self.met, u * self.length + t, right=True)

    def _counted(self, keys: Tensor) -> Decayed:
        return Decayed(keys // self.length, keys % self.length, -_SHARES.log())

    def _links(self, table: Decayed, u: Tensor, v: Tensor, t: Tensor) -> Tensor:
        """`[P, 3]`: the pair's links so far, counted plainly and with each decay."""
        return table.at(u * self.graph.num_nodes + v, t + 1) / _SHARES

    def _age(self, u: Tensor, v: Tensor, t: Tensor) -> Tensor:
        """Snapshots since the pair's last link; more than t if it has had none."""
        now = self._key(u, v, t)
        place = torch.searchsorted(self.either_way, now, right=True) - 1
        return torch.where(place < 0, self.length, now - self.either_way[place])

    def _common(self, u: Tensor, v: Tensor, t: Tensor) -> Tensor:
        """`[P, 3]`: common neighbours, counted plainly, by their rarity and by their recency."""
        (begin, end), (other_begin, other_end) = self._neighbours(u, t), self._neighbours(v, t)
        swap = other_end - other_begin < end - begin  # Walk the shorter list.
        begin, end = torch.where(swap, other_begin, begin), torch.where(swap, other_end, end)
        u, v = torch.where(swap, v, u), torch.where(swap, u, v)
        out, done = torch.zeros(len(u), 3), 0
        for size in ((end - begin).cumsum(0) // _MOST_LOOKUPS).bincount().tolist():
            pair, place = expand(begin[done : done + size], end[done : done + size])
            pair, w, done = pair + done, self.neighbour[place], done + size
            age = self._age(v[pair], w, t[pair])
            shared = (age <= t[pair]).nonzero()[:, 0]
            pair, w, age = pair[shared], w[shared], age[shared]
            first, last = self._neighbours(w, t[pair])
            recency = FAST ** ((age + self._age(u[pair], w, t[pair])) / 2)
            out.index_add_(
                0, pair, torch.stack([torch.ones(len(w)), 1 / (last - first), recency], 1)
            )
        return out

    def within_two_steps(self, sources: Tensor, t: Tensor) -> Tensor:
        """`[len(sources), N]`: the only pairs that have links or common neighbours."""
        near = torch.zeros(len(sources), self.graph.num_nodes, dtype=torch.bool)
        row, reached = torch.arange(len(sources)), sources
        for _ in range(2):
            owner, place = expand(*self._neighbours(reached, t[row]))
            row, reached = row[owner], self.neighbour[place]
            near[row, reached] = True
        return near

    def features(self, pairs: Tensor, t: Tensor, near: Tensor | None = None) -> Tensor:
        """`[P, len(PAIR_FEATURES)]`. Pairs outside the mask `near` have no history together."""
        (u, v), t = pairs.long(), t.long()
        out = torch.zeros(len(t), len(PAIR_FEATURES))
        named, look = by_name(out), slice(None) if near is None else near.nonzero()[:, 0]
        asked = u[look], v[look], t[look]
        ends = torch.minimum(u, v)[look], torch.maximum(u, v)[look]
        out[look, _columns(_LINKS)] = self._links(self.linked, *ends, t[look]).log1p()
        out[look, _columns(_COMMON)] = self._common(*asked).log1p()
        if self.forwards is not None:
            out[look, _columns(_FORWARDS)] = self._links(self.forwards, *asked)[:, 1:].log1p()
        rows = pairs + (t - self.span.start) * self.graph.num_nodes
        one, other = (self.activity.at(t, end)[:, _columns(DEGREES, ACTIVITY)] for end in (u, v))
        if self.graph.symmetric:
            one, other = torch.minimum(one, other), torch.maximum(one, other)
        out[:, _columns(_ONE)], out[:, _columns(_OTHER)] = one, other
        named["linked before"].copy_(named["links"] > 0)
        named["is new"].copy_(named["one's degree"] == 0)
        table = self.unit.flatten(0, -2)
        named["cosine"].copy_(sk.edge_dot(table, table, pairs if self.unit.dim() == 2 else rows))
        return out


def untrained_scores(features: Tensor, has_features: bool) -> dict[str, Tensor]:
    """The predictors that need no training, read off `PairHistory.features`."""
    named, counts = by_name(features), by_name(features.expm1())
    common = _COMMON_SHARE * counts["common neighbours"].round()
    scores = {
        "linked before": named["linked before"],
        "popularity": counts["one's degree"].round() * counts["other's degree"].round(),
        "recent links + common neighbours": counts["recent links"] + common,
    }
    return scores | ({"feature cosine": named["cosine"]} if has_features else {})
