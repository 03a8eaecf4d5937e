"""Link prediction for rank. The history score is fitted first, and each epoch then trains the graph
model on what that leaves unexplained."""

import math
from typing import Any

import torch
from torch import Tensor

import sild_kernels as sk

from ..graphs.asked import Asked, asked_in
from ..graphs.dynamic import LinkData
from ..graphs.history import by_name, untrained_scores
from ..graphs.past import training_period
from ..graphs.shards import join, share
from ..models.cells import Cells
from ..models.inputs import Snapshots, has_two_ways
from ..models.objectives import environments_of, priced
from ..models.ranker import RankModel
from ..models.registry import OBJECTIVES
from ..settings import Settings
from .links import auc_pairs
from .lists import Lists, Ranks
from .listwise import ABSENT, fit_history, padded, random_pairs, training_lists
from .metrics import LINK_METRICS, Scores
from .scorer import RankScorer, whole_history

_GRAPH_LISTS, _RIVALS = 8192, 7  # The graph model trains on at most so many, with so many each.
_VALIDATION_LINKS = 2048
_CLEAR_GAIN = 3  # standard errors: luck seldom gives that, even to the best of a hundred epochs
_UNPROVEN_WEIGHT = 0.1  # enough to order what the history leaves level
_AUC_LINKS = {"val": 2048, "test": 5000}


class RankTask:
    metric = next(iter(LINK_METRICS))
    num_batches, replayable = 1, True

    def __init__(self, data: LinkData, settings: Settings, device: torch.device) -> None:
        if data.shifted is not None or data.published or not settings.pair_features:
            raise ValueError(
                "--train-for rank needs pair features, and a data set with no shifted graph or "
                "published pairs"
            )
        self.data, self.settings, self.device = data, settings, device
        graph, length = data.graph, data.span("train").stop
        asked, val = self._asked("train"), self._asked("val")
        self.shape: dict[str, Any] = {
            "num_features": graph.x.shape[-1],
            "directed": graph.directed,
            "two_ways": has_two_ways(graph, settings),
            "period": training_period(graph, length),
        }
        self.model = RankModel(settings, **self.shape)
        self.model.encoder.scaling.fit(graph, length, settings.standardise)
        self.snapshots = Snapshots(graph, settings, self.model.encoder.scaling, device)
        self.scorer = RankScorer(self.model, self.snapshots)

        lists = training_lists(self.scorer, asked)
        random = random_pairs(self.scorer, asked, lists)
        fit_history(self.model.history, lists, random, settings.epochs)
        with torch.no_grad():
            self._prepare_training(lists)
            del lists
            self.model.to(device)
            self._prepare_validation(val)

    def _asked(self, split: str) -> Asked:
        if not len(asked := asked_in(self.data, split)):
            span = self.data.span(split)
            raise ValueError(
                f"the {split} snapshots, {span.start} to {span.stop - 1}, have no link between two "
                "known nodes: cut the times more coarsely, or see --negatives"
            )
        return asked

    def _request(self, lists: Lists, entry: Tensor) -> tuple[Cells, Tensor]:
        """The cells of these entries, and their `[2, P]` rows."""
        node, t = torch.cat([lists.source[entry], lists.target[entry]]), lists.snapshot[entry]
        cells = self.snapshots.cells(
            self.scorer.seen_at(node, t.repeat(2)), node, self.model.window
        )
        return cells, cells.place.view(2, -1)

    def _prepare_training(self, lists: Lists) -> None:
        """Rivals are drawn by their share of the history's softmax. The mean of their exp(graph
        logit) then estimates the factor by which the graph model changes the sum over all."""
        chosen = torch.arange(0, len(lists.size), math.ceil(len(lists.size) / _GRAPH_LISTS))
        (entry, place, width), start = padded(lists, chosen), lists.start[chosen]
        logits = torch.full((len(chosen), width + 1), ABSENT)
        logits[place] = self.model.history(lists.values[entry]) + lists.log_weight[entry]
        self.margin = (logits[:, 0] - logits[:, 1:].logsumexp(1)).to(self.device)
        drawn = logits[:, 1:].softmax(1).multinomial(_RIVALS, replacement=True) + 1
        column = torch.cat([torch.zeros_like(drawn[:, :1]), drawn], 1)
        entry = start[:, None] + column.minimum(lists.size[chosen, None] - 1)
        own, self.counts = share(len(entry))
        self.cells, self.rows = self._request(lists, entry[own].flatten())
        self.ones = torch.ones_like(self.margin)
        snapshot = lists.snapshot[start].to(self.device)
        self.environments, (self._environments,) = environments_of(
            [snapshot], self.settings.penalty
        )

    def _prepare_validation(self, asked: Asked) -> None:
        lists = Lists.joined(list(self.scorer.lists(asked, asked.sample(_VALIDATION_LINKS))))
        self.val_cells, self.val_rows = self._request(lists, torch.arange(len(lists.old)))
        self.val_history, self.val_ranks = (
            lists.values.to(self.device),
            Ranks(lists).to(self.device),
        )

    def loss(self, batch: int = 0) -> Tensor:
        """A softmax over a list is the binary loss of its link's log-odds against all its rivals,
        so the objectives and the invariance loss take those."""
        settings = self.settings
        h_inv, h_var = self.model.embed(self.cells)
        scores = self.model.score(h_inv, self.rows).view(-1, 1 + _RIVALS)
        gain = scores[:, 0] - scores[:, 1:].logsumexp(1) + math.log(_RIVALS)
        logits = self.margin + join(gain, self.counts)
        loss = OBJECTIVES[settings.objective](logits, self.ones, self._environments)  # Eq. 7
        loss = priced(loss, self.model.filter, settings.price)
        if h_var is None or settings.invariance == 0:
            return loss
        with torch.no_grad():
            variant = join(self.model.score(h_var, self.rows[:, :: 1 + _RIVALS]), self.counts)
            variant = variant[torch.randint(len(variant), (settings.samples,), device=self.device)]
        spread = sk.invariance_loss(logits, variant, self.ones, validate=False)  # Eq. 8 and 9
        return loss.add(spread, alpha=settings.invariance)  # Eq. 10

    def _reciprocal_ranks(self) -> Tensor:
        graph_logits = self.model.score(self.model.embed(self.val_cells)[0], self.val_rows)
        return self.val_ranks(self.val_history + graph_logits).double().reciprocal()

    def validate(self) -> Tensor:
        """The MRR."""
        return self._reciprocal_ranks().mean()

    def weigh_graph_model(self) -> None:
        """The best of many epochs gains a little on the validation links by luck alone, and such a
        term is only noise in later lists. Unless the gain is clear, it is turned down."""
        gain = self._reciprocal_ranks() - self.val_ranks(self.val_history).double().reciprocal()
        if gain.mean() <= _CLEAR_GAIN * gain.std(correction=0) / math.sqrt(len(gain)):
            self.model.graph_weight.fill_(_UNPROVEN_WEIGHT)

    def _auc_sample(self, split: str) -> tuple[Tensor, Tensor, Tensor, int]:
        """`auc_pairs` for a fixed sample of the links, and how many links there are."""
        pairs, snapshot, target = auc_pairs(self.data, "graph", split)
        links = torch.randperm(len(target) // 2, generator=torch.Generator().manual_seed(0))
        kept = (2 * links[: _AUC_LINKS[split]].sort().values[:, None] + torch.arange(2)).flatten()
        return pairs[:, kept].long(), snapshot[kept].long(), target[kept], len(links)

    def test(self) -> dict[str, Any]:
        graph, (pairs, snapshot, target, _) = self.data.graph, self._auc_sample("val")
        val = LINK_METRICS[self.metric](
            self.scorer.pair_logits(pairs[0], pairs[1], snapshot), target
        )
        pairs, snapshot, target, scored = self._auc_sample("test")
        features = whole_history(self.snapshots).features(pairs, snapshot - 1)
        untrained = untrained_scores(features, has_features=graph.x.shape[-1] > 0)
        logits = self.scorer.pair_logits(pairs[0], pairs[1], snapshot)
        scores = Scores(LINK_METRICS, logits, untrained, target)
        links = graph.between(self.data.span("test"))[0].shape[1]
        return scores.report(snapshot) | {
            "val": float(val),
            "graph_weight": round(float(self.model.graph_weight), 6),
            "new_links": scores.among(by_name(features)["linked before"] == 0),
            "test_links": {"all": links, "scored": scored, "sampled": len(target) // 2},
            "negatives": self.data.negatives,
        }

    def last_windows(self) -> Tensor:
        """`[window, own nodes, D]`: the trajectories that the mask sees last in validation."""
        node = torch.arange(self.data.graph.num_nodes)
        last = self.scorer.seen_at(node, torch.full_like(node, self.data.test_start - 1))
        return self.model.encoder.sample_windows(self.snapshots, last, node, self.model.window)
