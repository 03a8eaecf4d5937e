"""Fits the history score: a softmax over each training link's rivals."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ..graphs.asked import Asked
from ..graphs.candidates import Sources
from ..graphs.decay import expand, find
from ..models.ranker import HistoryScore
from .lists import Lists, make_lists
from .scorer import BLOCK, RankScorer

_MOST_LISTS = 2**14
# A list has its hardest rivals, one in `_THINNED` of the rest of its shortlist, and a few of all.
_HARD_WIDTH, _THINNED, _UNIFORM = 16, 5, 16
# These and the constants below were chosen on the validation splits of seven graphs.
_PASSES, _BATCH, _RATE = 4, 64, 0.02
# A prior draws the score towards its linear part, which is all that a few lists can teach. Its
# weight decay is this over the number of lists.
_HIDDEN_PRIOR, _DECAY = 10.0, 1e-4
_NOISE = 0.05  # on each feature, in units of its spread
_NEW_LINKS = 0.5  # The weight of a second softmax, which leaves out a source's old partners.
# A softmax compares the pairs of one source. So that scores compare across sources too, a small
# binary loss tells links from random pairs, of which there is one for every `_LISTS_PER_PAIR`.
_ACROSS_SOURCES, _LISTS_PER_PAIR = 0.1, 4
ABSENT = -1e4  # the logit of no entry


class _Known:
    """Draws uniformly among those of some nodes that are candidates at t."""

    def __init__(self, nodes: Tensor, since: Tensor) -> None:
        self.since, order = since[nodes].sort(stable=True)
        self.nodes = nodes[order]

    def count(self, t: Tensor) -> Tensor:
        return torch.searchsorted(self.since, t, right=True)

    def draw(self, t: Tensor) -> Tensor:
        return self.nodes[torch.randint(2**62, t.shape) % self.count(t)]


def training_lists(scorer: RankScorer, asked: Asked) -> Lists:
    """Of a sample of the links, in which later ones are likelier. The values are features."""
    candidates, size = scorer.candidates, scorer.graph.num_nodes
    known = _Known(candidates.past.targets, asked.since)

    def rivals(sources: Sources) -> tuple[Tensor, Tensor]:
        hard = candidates.shortlist(sources, _HARD_WIDTH, asked.since)
        short = torch.cat([hard, scorer.shortlist(sources, asked.since)]).unique()
        weight = (torch.rand(len(short)) * _THINNED < 1) * float(_THINNED)
        weight[find(short, hard)[1]] = 1
        row = torch.arange(len(sources.t)).repeat_interleave(_UNIFORM)
        drawn = row * size + known.draw(sources.t[row])
        drawn_weight = known.count(sources.t[row]) / _UNIFORM
        drawn_weight *= candidates.allowed(sources, drawn, asked.since)
        drawn_weight[find(short, drawn)[0]] = 0
        pairs, place = torch.cat([short, drawn]).unique(return_inverse=True)
        weight = torch.zeros(len(pairs)).index_add_(0, place, torch.cat([weight, drawn_weight]))
        return pairs[weight > 0], weight[weight > 0].log()

    lateness = torch.searchsorted(asked.group, asked.group, right=True)
    race = lateness / torch.empty(len(asked)).exponential_()
    links = race.topk(min(_MOST_LISTS, len(asked))).indices.sort().values
    blocks = links.split(BLOCK)
    return Lists.joined([make_lists(candidates, asked, b, rivals, scorer.features) for b in blocks])


def random_pairs(scorer: RankScorer, asked: Asked, lists: Lists) -> Tensor:
    """The features of uniform pairs, at the snapshots of some of the lists."""
    graph, t = scorer.graph, lists.snapshot[lists.start[::_LISTS_PER_PAIR]]
    targets = scorer.candidates.past.targets
    sources = targets if graph.targets is None else (~graph.targets).nonzero()[:, 0]
    source, target = (_Known(side, asked.since).draw(t) for side in (sources, targets))
    return torch.cat(list(scorer.pair_features(source, target, t)))


def padded(lists: Lists, chosen: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor], int]:
    """The entries of the chosen lists, their rows and columns in a table, and its width."""
    start, size = lists.start[chosen], lists.size[chosen]
    row, entry = expand(start, start + size)
    return entry, (row, entry - start.take(row)), int(size.max())


def _softmax_loss(logits: Tensor) -> Tensor:
    """Of `[..., width]`, where the first is right."""
    return logits.logsumexp(-1) - logits[..., 0]


def _loss(model: HistoryScore, lists: Lists, chosen: Tensor, random: Tensor) -> Tensor:
    entry, (row, column), width = padded(lists, chosen)
    features = torch.cat([lists.values.index_select(0, entry), random])
    members = model.members(features.addcmul_(torch.randn_like(features), _NOISE * model.spread))
    listed, unlinked = members.split([len(entry), len(random)], 1)
    logits = listed.new_full((len(members), len(chosen) * width), ABSENT)
    logits = logits.index_copy(1, row * width + column, listed + lists.log_weight.take(entry))
    logits = logits.unflatten(1, (len(chosen), width))
    old = torch.zeros_like(logits[0], dtype=torch.bool).index_put_((row, column), lists.old[entry])
    among_new = _softmax_loss(logits.masked_fill(old, ABSENT)) * ~old[:, 0]
    binary = functional.softplus(-logits[..., 0]).mean() + functional.softplus(unlinked).mean()
    return (_softmax_loss(logits) + _NEW_LINKS * among_new).mean() + _ACROSS_SOURCES * binary


def fit_history(model: HistoryScore, lists: Lists, random: Tensor, most_passes: int) -> None:
    """On the CPU, by Adam with a rate that falls to zero. `random` is from `random_pairs`."""
    model.standardise_by(lists.values[:: max(1, len(lists.values) // 2**16)])
    hidden, decay = [model.first.weight, model.second, model.last], _HIDDEN_PRIOR / len(lists.size)
    optimiser = torch.optim.Adam(hidden, _RATE, weight_decay=decay, fused=True)
    others = [model.first.bias, model.second_bias, *model.direct.parameters()]
    optimiser.add_param_group({"params": others, "weight_decay": _DECAY})
    steps = math.ceil(min(_PASSES, most_passes) * len(lists.size) / _BATCH)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        chosen, pairs = (torch.randint(len(each), (_BATCH,)) for each in (lists.size, random))
        optimiser.zero_grad()
        _loss(model, lists, chosen, random[pairs]).backward()
        optimiser.step()
        schedule.step()
    optimiser.zero_grad()
