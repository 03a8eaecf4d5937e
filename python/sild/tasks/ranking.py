"""How good a model's lists are: MRR and hits@10 among all candidates, beside untrained rules."""

import collections
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..graphs.asked import Asked
from ..graphs.candidates import Candidates
from ..graphs.rules import Rules
from .lists import Ranks
from .scorer import Scorer

TOP = 10
HITS = f"hits@{TOP}"
WITHOUT_GRAPH = "without_graph_model"
# Links are sampled to keep the rules' work, which is links times targets, near `_WORK`.
_MOST_LINKS, _LEAST_LINKS, _WORK = 5000, 300, 2**27
_WORK_WITH_NO_SHORTLIST = 2**22
_BLOCK, _BLOCK_LINKS = 2**20, 256  # scores of a rule at a time, and links


def rank_among(scores: Tensor, column: Tensor, counted: Tensor) -> Tensor:
    """The rank of one column in each row, among the `counted` others. Ties take the mean rank."""
    table, own = scores.numpy(), scores.gather(1, column[:, None]).numpy()
    halves = np.add(table > own, table >= own, dtype=np.uint8)  # NumPy counts four times as fast.
    return 1 + torch.from_numpy((halves * counted.numpy()).sum(1, dtype=np.int32)) / 2


def _rule_ranks(
    candidates: Candidates, asked: Asked, links: Tensor
) -> dict[tuple[str, bool], Tensor]:
    """By rule and by whether only new links count: `[time scales, those links]` ranks."""
    targets, ranks = candidates.past.targets, collections.defaultdict(list)
    since, rules = asked.since[targets], Rules(candidates.walks)
    for block in links.split(min(max(1, _BLOCK // len(targets)), _BLOCK_LINKS)):
        first, row = asked.groups(block)
        source, t = asked.source[first], asked.snapshot[first]
        scores, old = rules.scores(source, t)
        counted = (since <= t[:, None]) & (targets != source[:, None])
        group, linked = asked.linked(first)
        counted[group, torch.searchsorted(targets, linked)] = False
        column = torch.searchsorted(targets, asked.target[block])
        new = ~old[row, column]
        for only_new, rows, columns, among in (
            (False, row, column, counted[row]),
            (True, row[new], column[new], (counted & ~old)[row[new]]),
        ):
            for name, scales in scores.items():
                each = [rank_among(s.index_select(0, rows), columns, among) for s in scales]
                ranks[name, only_new].append(torch.stack(each))
    return {key: torch.cat(blocks, 1) for key, blocks in ranks.items()}


def _means(rank: Tensor) -> dict[str, float]:
    """Of `[..., L]` ranks. With several rows, each figure is that of its best row."""
    each = {"mrr": rank.double().reciprocal(), HITS: (rank <= TOP).double()}
    return {name: float(values.mean(-1).max()) for name, values in each.items()}


def _error(rank: Tensor, group: Tensor) -> float | None:
    """The MRR's standard error. The links of one source at one moment count as one draw."""
    value, number = rank.double().reciprocal(), group.unique_consecutive(return_inverse=True)[1]
    sums = number.bincount(value - value.mean())
    if len(sums) < 2:
        return None
    return float((sums.square().sum() * len(sums) / (len(sums) - 1)).sqrt() / len(rank))


def ranking_report(scorer: Scorer, asked: Asked, every_link: bool = False) -> dict[str, Any] | None:
    """The `ranking` of metrics.json, or None if there is no link to rank.

    `every_link` turns sampling off, for a model with a shortlist.
    """
    if not len(asked):
        return None
    work = _WORK if scorer.shortlists else _WORK_WITH_NO_SHORTLIST
    most = min(max(work // len(scorer.candidates.past.targets), _LEAST_LINKS), _MOST_LINKS)
    links = asked.sample(len(asked) if every_link and scorer.shortlists else most)
    ranks, are_new = collections.defaultdict(list), []
    for lists in scorer.lists(asked, links):
        logits = lists.values + scorer.graph_logits(lists.source, lists.target, lists.snapshot)
        are_new.append(new := ~lists.old[lists.start])
        for name, values in (("model", logits), (WITHOUT_GRAPH, lists.values)):
            ranks[name, False].append(Ranks(lists)(values))
            ranks[name, True].append(Ranks(lists, ~lists.old)(values)[new])
    rules = _rule_ranks(scorer.candidates, asked, links)

    def part(only_new: bool, group: Tensor) -> dict[str, Any]:
        own, without = (torch.cat(ranks[name, only_new]) for name in ("model", WITHOUT_GRAPH))
        untrained = {name: _means(rank) for (name, new), rank in rules.items() if new == only_new}
        report = _means(own) | {"error": _error(own, group), "links": len(own)}
        parts = {WITHOUT_GRAPH: _means(without)} if scorer.settings.pair_features else {}
        return report | parts | {"untrained": untrained}

    group, new = asked.group[links], torch.cat(are_new)
    return part(False, group) | {
        "sampled_from": len(asked),
        "new_links": part(True, group[new]) if new.any() else None,
    }
