"""For each of some links, the candidates that its target competes with."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

from ..graphs.asked import Asked
from ..graphs.candidates import Candidates, Sources
from ..graphs.decay import find

# From a block of sources to sorted pairs, and the logarithm of how many each stands for.
Rivals = Callable[[Sources], tuple[Tensor, Tensor | None]]


@dataclasses.dataclass
class Lists:
    """L lists, P entries in all. Each starts with its link's target, and lacks the other targets
    that the source had at that moment."""

    size: Tensor  # [L]
    listed: Tensor  # [L]: whether the target was among the rivals before it was put first
    source: Tensor  # [P]
    target: Tensor  # [P]
    snapshot: Tensor  # [P]
    old: Tensor  # [P]: whether the two are partners already
    log_weight: Tensor  # [P]
    values: Tensor  # [P, ...]: each entry's features, or its logit

    @property
    def start(self) -> Tensor:
        return self.size.cumsum(0) - self.size

    @classmethod
    def joined(cls, blocks: list["Lists"]) -> "Lists":
        return cls(*map(torch.cat, zip(*(vars(block).values() for block in blocks), strict=True)))


def make_lists(
    candidates: Candidates,
    asked: Asked,
    links: Tensor,
    rivals: Rivals,
    values: Callable[[Sources, Tensor], Tensor],
) -> Lists:
    """The lists of one block of links."""
    nodes, sources = candidates.size, candidates.sources(asked.source[links], asked.snapshot[links])
    pairs, log_weight = rivals(sources)
    own = torch.arange(len(links)) * nodes + asked.target[links]
    listed = torch.zeros(len(links), dtype=torch.bool).index_fill_(0, find(pairs, own)[0], True)
    row, linked = asked.linked(links)
    keep = torch.ones_like(pairs, dtype=torch.bool)
    keep[find(pairs, row * nodes + linked)[1]] = False
    log_weight = torch.zeros(len(pairs)) if log_weight is None else log_weight
    pairs = torch.cat([own, pairs[keep]])
    log_weight = torch.cat([torch.zeros(len(own)), log_weight[keep]])
    row, order = (pairs // nodes).sort(stable=True)
    pairs = pairs.take(order)
    return Lists(
        size=row.bincount(),
        listed=listed,
        source=sources.node.take(row),
        target=pairs - row * nodes,
        snapshot=sources.t.take(row),
        old=candidates.are_partners(sources, pairs),
        log_weight=log_weight.take(order),
        values=values(sources, pairs),
    )


class Ranks(torch.nn.Module):
    """Maps the `[P]` logits of `Lists` to each target's rank. It does not wait for the device.

    Ties take the mean rank. A target that was not listed is in no list, so its rank is infinite.
    """

    row: Tensor
    own: Tensor
    counted: Tensor
    base: Tensor

    def __init__(self, lists: Lists, counted: Tensor | None = None) -> None:
        """`counted` is a mask of the rivals that count."""
        super().__init__()
        self.register_buffer("row", torch.repeat_interleave(lists.size))
        self.register_buffer("own", lists.start.take(self.row))
        counted = torch.ones_like(lists.old) if counted is None else counted
        self.register_buffer("counted", counted.index_fill(0, lists.start, False) / 2)
        self.register_buffer("base", torch.where(lists.listed, 1.0, torch.inf))

    def forward(self, logits: Tensor) -> Tensor:
        difference = logits - logits.index_select(0, self.own)
        ahead = (difference.sign() + 1 + 0 * difference) * self.counted  # `sign` would drop a NaN.
        return self.base.index_add(0, self.row, ahead)  # Halves add exactly, in any order.
