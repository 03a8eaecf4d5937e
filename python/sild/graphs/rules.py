"""The untrained rules that a top-10 list must beat. Each scores every target."""

import torch
from torch import Tensor

from .decay import expand
from .past import NODE_SUMS, PAIR_SUMS
from .walks import SCALES, Walks

PARTNERS, POPULARITY, WALKS = "recent partners", "recent popularity", "walks"
_COUNTS = [("links", scale) for scale in ("ever", "medium", "fast", "faster")]
_USUAL = _COUNTS.index(("links", "medium"))  # The popularity that breaks the other rules' ties.
WALK_BUDGET = 2**16  # links in a step; see `Walks.from_sources`


def rule_scores(walks: Walks, source: Tensor, t: Tensor) -> tuple[dict[str, list[Tensor]], Tensor]:
    """Each rule's `[B, targets]` scores on each of several time scales, and the mask of partners.

    Walks take two steps, or three on a bipartite graph, where they are item-kNN.
    """
    past = walks.past
    targets, size = past.targets, past.graph.num_nodes
    column = torch.full((size,), -1).index_copy_(0, targets, torch.arange(len(targets)))
    times, which = t.unique(return_inverse=True)
    cells = targets.repeat(len(times)), times.repeat_interleave(len(targets))
    sums = past.nodes.at(*cells)[:, [NODE_SUMS.index(count) for count in _COUNTS]]
    if past.graph.directed:  # Links into a node, as well as all of its links.
        sums = torch.cat([sums, past.inwards.at(*cells)], 1)
    popular = [each.reshape(len(times), -1).index_select(0, which) for each in sums.t()]

    def then_popular(row: Tensor, node: Tensor, score: Tensor) -> Tensor:
        """Positive floats are in the order of their bits, and two of them fit one integer."""
        bits, first = popular[_USUAL].view(torch.int32).long(), score.view(torch.int32).long()
        return bits.put_(row * len(targets) + column.take(node), first << 32, accumulate=True)

    found, begin, end = past.nodes.before(source, t)
    row, place = expand(begin, end)
    met = (found[row] * size + past.partners(place)).unique()
    row, node = met // size, met % size
    _, _, end = past.pairs.before(past.either_way(source[row], node), t[row])
    age, counts = t[row] - past.pairs.time[end - 1], past.pairs.faded(end - 1, t[row])
    partners = [1 / age.float(), *(counts[:, PAIR_SUMS.index(count)] for count in _COUNTS[1:])]
    old = torch.zeros(len(t), len(targets), dtype=torch.bool)
    old[row, column[node]] = past.is_partner(source[row], node, t[row])

    steps = 2 if past.graph.targets is None else 3
    key, mass = walks.from_sources(source, t, steps, WALK_BUDGET)[-1]
    return {
        PARTNERS: [then_popular(row, node, score) for score in partners],
        POPULARITY: popular,
        WALKS: [then_popular(key // size, key % size, mass[:, n]) for n in range(len(SCALES))],
    }, old
