"""Scores pairs and makes lists with a link model. Its report and its predictions both come from
here, so the lists that are judged are the lists that are given."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from ..graphs.asked import Asked
from ..graphs.candidates import Candidates, Sources
from ..graphs.history import PairHistory
from ..graphs.past import Past
from ..models.heads import LinkModel
from ..models.inputs import Snapshots
from ..models.ranker import RankModel
from .lists import Lists, make_lists

WIDTH = 96  # of each part of a shortlist
BLOCK = 256  # sources at a time, with a shortlist
_PAIRS = 2**18  # at a time, without one
_ENTRIES = 2**21  # of lists whose embeddings are asked for together


def whole_history(snapshots: Snapshots) -> PairHistory:
    graph = snapshots.graph
    x = snapshots.scaling(graph.x)
    return PairHistory(graph, range(graph.num_snapshots), x, snapshots.activity)


class Scorer:
    """A logit is the sum of two terms, from the pair's history and from the graph model.

    Pairs are scored for snapshot t from those before it. Tensors come and go on the CPU.
    """

    shortlists: bool  # Otherwise it scores every candidate.
    block: int  # sources at a time

    def __init__(self, model: LinkModel, snapshots: Snapshots, period: float) -> None:
        self.model, self.snapshots, self.period = model, snapshots, period
        self.graph, self.settings = snapshots.graph, snapshots.settings

    @functools.cached_property
    def candidates(self) -> Candidates:
        return Candidates(Past(self.graph, self.period, self.snapshots.scaling(self.graph.x)))

    def shortlist(self, sources: Sources, since: Tensor, least: int = 0) -> Tensor:
        """Sorted pairs, with `least` new targets for each source that has so many."""
        raise NotImplementedError

    def history_logits(self, sources: Sources, pairs: Tensor) -> Tensor:
        raise NotImplementedError

    def seen_at(self, node: Tensor, t: Tensor) -> Tensor:
        """The snapshot whose embedding stands for each node at t."""
        return t - 1

    def _embed(self, node: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Rows on the device, and the row of each node."""
        size, window = self.graph.num_nodes, self.model.window
        key, place = (self.seen_at(node, t) * size + node).unique(return_inverse=True)
        rows = []
        for part in self.snapshots.parts(key // size, cells=1, window=window):
            cells = self.snapshots.cells(key[part] // size, key[part] % size, window)
            rows.append(self.model.embed(cells)[0][cells.place])
        return torch.cat(rows), place

    @functools.cached_property
    def embeddings(self) -> Tensor:
        """`[N, D]` on the device, for the snapshot after the graph's last."""
        node = torch.arange(self.graph.num_nodes)
        rows, place = self._embed(node, torch.full_like(node, self.graph.num_snapshots))
        return rows[place.to(rows.device)]

    def graph_logits(self, source: Tensor, target: Tensor, t: Tensor) -> Tensor:
        pairs = torch.stack([source, target])
        if (t == self.graph.num_snapshots).all():
            rows = self.embeddings
        else:
            rows, pairs = self._embed(pairs.flatten(), t.repeat(2))
        return self.model.score(rows, pairs.view(2, -1).to(rows.device)).cpu()

    def pair_logits(self, source: Tensor, target: Tensor, t: Tensor) -> Tensor:
        return self._pair_history(source, target, t) + self.graph_logits(source, target, t)

    def _pair_history(self, source: Tensor, target: Tensor, t: Tensor) -> Tensor:
        raise NotImplementedError

    def lists(self, asked: Asked, links: Tensor) -> Iterator[Lists]:
        """The lists of these links, a good many at a time, with `history_logits` as values."""

        def rivals(sources: Sources) -> tuple[Tensor, None]:
            return self.shortlist(sources, asked.since), None

        held: list[Lists] = []
        for block in links.split(self.block):
            if sum(len(each.old) for each in held) >= _ENTRIES:
                yield Lists.joined(held)
                held = []
            held.append(make_lists(self.candidates, asked, block, rivals, self.history_logits))
        yield Lists.joined(held)


class AucScorer(Scorer):
    """For a model that was trained for AUC."""

    shortlists = False

    def __init__(self, model: LinkModel, snapshots: Snapshots, period: float) -> None:
        super().__init__(model, snapshots, period)
        self.block = max(1, _PAIRS // self.graph.num_nodes)

    @functools.cached_property
    def _history(self) -> PairHistory:
        return whole_history(self.snapshots)

    def shortlist(self, sources: Sources, since: Tensor, least: int = 0) -> Tensor:
        rows = torch.arange(len(sources.node))[:, None] * self.graph.num_nodes
        pairs = (rows + self.candidates.past.targets).flatten()
        return pairs[self.candidates.allowed(sources, pairs, since)]

    def history_logits(self, sources: Sources, pairs: Tensor) -> Tensor:
        if self.model.prior is None:
            return torch.zeros(len(pairs))
        size = self.graph.num_nodes  # A source with several links comes several times.
        cell, which = (sources.t * size + sources.node).unique(return_inverse=True)
        pairs, place = (which[pairs // size] * size + pairs % size).unique(return_inverse=True)
        node, t, row = cell % size, cell // size, pairs // size
        near = self._history.within_two_steps(node, t - 1).take(pairs)
        return self._pair_history(node[row], pairs % size, t[row], near)[place]

    def _pair_history(
        self, source: Tensor, target: Tensor, t: Tensor, near: Tensor | None = None
    ) -> Tensor:
        if self.model.prior is None:
            return torch.zeros(len(t))
        features = self._history.features(torch.stack([source, target]), t - 1, near)
        return self.model.prior(features.to(self.snapshots.device))[:, 0].cpu()


class RankScorer(Scorer):
    model: RankModel
    shortlists, block = True, BLOCK

    def __init__(self, model: RankModel, snapshots: Snapshots) -> None:
        super().__init__(model, snapshots, model.period)

    def shortlist(self, sources: Sources, since: Tensor, least: int = 0) -> Tensor:
        return self.candidates.shortlist(sources, max(WIDTH, 2 * least), since)

    def features(self, sources: Sources, pairs: Tensor) -> Tensor:
        return self.candidates.features(sources, pairs)

    def history_logits(self, sources: Sources, pairs: Tensor) -> Tensor:
        return self.model.history(self.features(sources, pairs).to(self.snapshots.device)).cpu()

    def pair_features(self, source: Tensor, target: Tensor, t: Tensor) -> Iterator[Tensor]:
        """`[P, F]` in blocks. Neighbouring pairs with one source and snapshot share its walks."""
        size = self.graph.num_nodes
        key, row, count = (t * size + source).unique_consecutive(True, True)
        sizes = [int(block.sum()) for block in count.split(BLOCK)]
        for keys, rows, targets in zip(
            key.split(BLOCK), row.split(sizes), target.split(sizes), strict=True
        ):
            sources = self.candidates.sources(keys % size, keys // size)
            yield self.features(sources, rows % BLOCK * size + targets)

    def _pair_history(self, source: Tensor, target: Tensor, t: Tensor) -> Tensor:
        """A walk that is cut short depends on where it starts, so an undirected pair gets the mean
        from its two ends."""

        def from_end(source: Tensor, target: Tensor) -> Tensor:
            order = (t * self.graph.num_nodes + source).argsort()
            blocks = self.pair_features(source[order], target[order], t[order])
            logits = [self.model.history(each.to(self.snapshots.device)).cpu() for each in blocks]
            return torch.empty(len(t)).index_copy_(0, order, torch.cat(logits))

        there = from_end(source, target)
        return (there + from_end(target, source)) / 2 if self.graph.symmetric else there

    def seen_at(self, node: Tensor, t: Tensor) -> Tensor:
        """That of its last link. How long ago that was is for the history features to tell."""
        if self.graph.x.dim() == 3:  # Its features go on changing while it is idle.
            return t - 1
        return (t - 1 - self.snapshots.activity.last(t - 1, node)[1]).clamp(min=0)
