"""Each source's likeliest targets in the snapshot after the graph's last."""

from typing import NamedTuple

import torch
from torch import Tensor

from .scorer import Scorer


class Best(NamedTuple):
    source: Tensor
    target: Tensor
    logit: Tensor
    rank: Tensor  # from 1
    old: Tensor  # whether the two are partners already


def _of_block(scorer: Scorer, node: Tensor, since: Tensor, k: int, new: bool) -> Best:
    candidates = scorer.candidates
    sources = candidates.sources(node, torch.full_like(node, scorer.graph.num_snapshots))
    pairs = scorer.shortlist(sources, since, least=k)
    pairs = pairs[~candidates.are_partners(sources, pairs)] if new else pairs
    row, target = pairs // candidates.size, pairs % candidates.size
    logits = scorer.history_logits(sources, pairs)
    logits += scorer.graph_logits(node.take(row), target, sources.t.take(row))

    count = row.bincount(minlength=len(node))
    start, table = count.cumsum(0) - count, torch.full((len(node), int(count.max())), -torch.inf)
    table[row, torch.arange(len(row)) - start.take(row)] = logits
    column = table.topk(min(k, table.shape[1])).indices
    row, rank = (column < count[:, None]).nonzero().unbind(1)
    entry = start[row] + column[row, rank]
    old = candidates.are_partners(sources, pairs[entry])
    return Best(node[row], target[entry], logits[entry], rank + 1, old)


def best_targets(scorer: Scorer, sources: Tensor, k: int, new: bool) -> Best:
    """A model that was trained for rank has only ever chosen among nodes that have had a link."""
    since = (scorer.graph.first_seen().long() + 1) * scorer.shortlists
    blocks = sources.split(max(1, min(scorer.block, 2**17 // k)))
    parts = [_of_block(scorer, block, since, k, new) for block in blocks]
    return Best(*map(torch.cat, zip(*parts, strict=True)))
