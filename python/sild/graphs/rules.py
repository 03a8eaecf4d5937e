"""The untrained rules that a top-10 list must beat. Each scores every target."""

import torch
from torch import Tensor

from .decay import expand
from .past import NODE_SUMS, PAIR_SUMS
from .walks import Walks

_COUNTS = [("links", scale) for scale in ("ever", "medium", "fast", "faster")]
_USUAL = _COUNTS.index(("links", "medium"))  # The popularity that breaks the other rules' ties.
_WALK_BUDGET = 2**16  # links in a step; see `Walks.from_sources`


class Rules:
    def __init__(self, walks: Walks) -> None:
        self.walks, self.past, targets = walks, walks.past, walks.past.targets
        self._column = torch.full((self.past.graph.num_nodes,), -1)
        self._column[targets] = torch.arange(len(targets))
        self._last = torch.empty(0, dtype=torch.long), torch.empty(0)

    def _popularity(self, t: Tensor) -> list[Tensor]:
        """`[B, targets]` on each scale. Blocks come in order of time, so the last is kept."""
        past, (times, which) = self.past, t.unique(return_inverse=True)
        if not torch.equal(times, self._last[0]):
            cells = past.targets.repeat(len(times)), times.repeat_interleave(len(past.targets))
            sums = past.nodes.at(*cells)[:, [NODE_SUMS.index(count) for count in _COUNTS]]
            if past.graph.directed:  # Links into a node, as well as all of its links.
                sums = torch.cat([sums, past.inwards.at(*cells)], 1)
            self._last = times, sums.t().unflatten(1, (len(times), -1)).contiguous()
        return [scale.index_select(0, which) for scale in self._last[1]]

    def scores(self, source: Tensor, t: Tensor) -> tuple[dict[str, list[Tensor]], Tensor]:
        """Each rule's `[B, targets]` scores on several time scales, and the mask of partners.

        Walks take two steps, or three on a bipartite graph, where they are item-kNN.
        """
        past, size, popular = self.past, self.past.graph.num_nodes, self._popularity(t)

        def place(key: Tensor) -> Tensor:
            return key // size * len(past.targets) + self._column.take(key % size)

        def then_popular(key: Tensor, score: Tensor) -> Tensor:
            """Positive floats are in the order of their bits, and two of them fit one integer."""
            bits, first = popular[_USUAL].view(torch.int32).long(), score.view(torch.int32).long()
            return bits.put_(place(key), first << 32, accumulate=True)

        found, begin, end = past.nodes.before(source, t)
        row, link = expand(begin, end)
        met = (found[row] * size + past.partners(link)).unique()
        u, v, now = source[met // size], met % size, t[met // size]
        last = past.pairs.before(past.either_way(u, v), now)[2] - 1
        age, counts = now - past.pairs.time[last], past.pairs.faded(last, now)
        partners = [1 / age.float(), *(counts[:, PAIR_SUMS.index(count)] for count in _COUNTS[1:])]
        old = torch.zeros_like(popular[0], dtype=torch.bool)
        old.put_(place(met), past.is_partner(u, v, now))

        steps = 2 if past.graph.targets is None else 3
        reached, mass = self.walks.from_sources(source, t, steps, _WALK_BUDGET)[-1]
        return {
            "recent partners": [then_popular(met, score) for score in partners],
            "recent popularity": popular,
            "walks": [then_popular(reached, score) for score in mass.unbind(1)],
        }, old
