"""Link prediction: snapshot t's links and as many non-links, scored from the rows of t - 1."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import sild_kernels as sk

from ..graphs.dynamic import DynamicGraph, LinkData
from ..graphs.history import PairHistory, by_name, untrained_scores
from ..graphs.sampling import NegativeSampler, candidates
from ..graphs.shards import join, pick
from ..models.heads import LinkModel
from ..models.inputs import Inputs, has_two_ways, prepare
from ..models.objectives import Environments
from ..models.registry import OBJECTIVES
from ..settings import Settings
from .metrics import LINK_METRICS, Scores

# Pair features cost too much to compute on every step, so with them each link draws its negative
# from a pool that is computed once: this many for each link, or fewer to stay near the total.
_POOL_DEPTH, _POOL_TOTAL = 32, 2**19
# With fewer validation links, each meets several negatives, or their luck would pick the epoch.
_LEAST_VALIDATION = 4000


@dataclasses.dataclass
class _Batch:
    """Pairs in order of snapshot. A rank holds the part whose rows it has."""

    inputs: Inputs
    snapshot: Tensor  # [P], on the CPU
    target: Tensor  # [P]
    own: slice
    counts: list[int]
    offset: Tensor  # [own], from a node to its row


def _afresh(batch: _Batch, links: Tensor, sampler: NegativeSampler) -> tuple[Tensor, None]:
    pairs = torch.stack([links, sampler.draw()], 2).flatten(1)
    return pairs[:, batch.own] + batch.offset, None


def _from_pool(batch: _Batch, pairs: Tensor, features: Tensor, depth: int) -> tuple[Tensor, Tensor]:
    choice = torch.randint_like(batch.target, 1, depth + 1, dtype=torch.long)
    choice = choice.masked_fill(batch.target > 0, 0)[batch.own]
    place = torch.arange(len(choice), device=choice.device) // 2 * (depth + 1) + choice
    return pairs.index_select(1, place) + batch.offset, features.index_select(0, place)


class LinkTask:
    metric = next(iter(LINK_METRICS))

    def __init__(self, data: LinkData, settings: Settings, device: torch.device) -> None:
        self.data, self.settings, self.device = data, settings, device
        graph, span = data.graph, data.span("train")
        self.shape: dict[str, Any] = {
            "num_features": graph.x.shape[-1],
            "directed": graph.directed,
            "two_ways": has_two_ways(graph, settings),
        }
        self.model = LinkModel(settings, **self.shape)
        self.model.encoder.scaling.fit(graph, span.stop, settings.standardise)
        self.model.to(device)

        # In training, each link is followed by its negative.
        links, snapshot = self._links(graph, span, "train")
        sampler = NegativeSampler(graph, span, data.negatives, snapshot - span.start)
        self.train = self._batch(graph, span, snapshot.repeat_interleave(2), _alternating(links))
        self.environments = Environments(self.train.snapshot.to(device), settings.penalty)
        # Each call gives a step's own pairs of rows, and their features if the model takes them.
        self.draw: Callable[[], tuple[Tensor, Tensor | None]]
        if settings.pair_features:
            self.draw = partial(_from_pool, self.train, *self._fill_pool(links, snapshot, sampler))
        else:
            self.draw = partial(_afresh, self.train, links.to(device), sampler.to(device))
        del sampler
        self.val = self._evaluation("graph", "val")

    def _links(self, graph: DynamicGraph, span: range, split: str) -> tuple[Tensor, Tensor]:
        links, snapshot, _ = graph.between(span)
        allowed = candidates(graph, span, self.data.negatives)[snapshot, links].all(0)
        keep = allowed & (links[0] != links[1])
        if not keep.any():
            raise ValueError(
                f"the {split} snapshots, {span.start} to {span.stop - 1}, have no link between two "
                f"{self.data.negatives} nodes: cut the times more coarsely, or see --negatives"
            )
        return links[:, keep], snapshot[keep] + span.start

    def _batch(self, graph: DynamicGraph, span: range, snapshot: Tensor, target: Tensor) -> _Batch:
        scaling = self.model.encoder.scaling
        inputs = prepare(graph, span.stop - 1, self.settings, scaling, self.device)
        own, counts = inputs.shards.split(snapshot - 1, inputs.shards.snapshot_bounds)
        offset = (snapshot[own] - 1 - inputs.shards.snapshots.start) * graph.num_nodes
        return _Batch(inputs, snapshot, target.to(self.device), own, counts, offset.to(self.device))

    def _history(self, graph: DynamicGraph, batch: _Batch) -> PairHistory:
        span = batch.inputs.shards.snapshots
        return PairHistory(graph, span, self.model.encoder.scaling(graph.features(span)))

    def _evaluation(self, role: str, split: str) -> tuple[_Batch, Tensor, Tensor]:
        """The batch, its own pairs of rows, and their features."""
        graph, span = getattr(self.data, role), self.data.span(split)
        if role in self.data.published:
            parts = [
                side for both in self.data.published[role][span.start : span.stop] for side in both
            ]
            pairs = torch.cat(parts, 1)
            part = torch.repeat_interleave(torch.tensor([side.shape[1] for side in parts]))
            snapshot, target = part // 2 + span.start, 1.0 - part % 2
        else:  # The same negatives for every model and seed.
            links, snapshot = self._links(graph, span, split)
            copies = -(-_LEAST_VALIDATION // len(snapshot)) if split == "val" else 1
            links, snapshot = links.repeat_interleave(copies, 1), snapshot.repeat_interleave(copies)
            sampler = NegativeSampler(graph, span, self.data.negatives, snapshot - span.start)
            negatives = sampler.draw(torch.Generator().manual_seed(0))
            pairs = torch.stack([links, negatives], 2).flatten(1)
            snapshot, target = snapshot.repeat_interleave(2), _alternating(links)
        batch = self._batch(graph, span, snapshot, target)
        features = self._history(graph, batch).features(
            pairs[:, batch.own], snapshot[batch.own] - 1
        )
        return batch, pairs[:, batch.own].to(self.device) + batch.offset, features.to(self.device)

    def _fill_pool(self, links: Tensor, snapshot: Tensor, sampler: NegativeSampler) -> tuple:
        depth = max(1, min(_POOL_DEPTH, _POOL_TOTAL // links.shape[1]))
        own = slice(self.train.own.start // 2, self.train.own.stop // 2)
        pool = torch.stack([links, *(sampler.draw() for _ in range(depth))], 2)[:, own].flatten(1)
        when = snapshot[own].repeat_interleave(depth + 1) - 1
        features = self._history(self.data.graph, self.train).features(pool, when)
        return pool.to(self.device), features.to(self.device), depth

    def loss(self) -> Tensor:
        batch, settings = self.train, self.settings
        pairs, features = self.draw()
        h_inv, h_var = self.model.embed(batch.inputs)
        logits = join(self.model.score(h_inv, pairs, features), batch.counts)
        loss = OBJECTIVES[settings.objective](logits, batch.target, self.environments)  # Eq. 7
        if h_var is None or settings.invariance == 0:
            return loss
        variant = self._variant_logits(h_var, pairs)
        spread = sk.invariance_loss(logits, variant, batch.target, validate=False)  # Eq. 8 and 9
        return loss + settings.invariance * spread  # Eq. 10

    @torch.no_grad()
    def _variant_logits(self, h_var: Tensor, pairs: Tensor) -> Tensor:
        """The scores of S of this step's pairs. Only their rows of `h_var` cross between ranks."""
        batch, count, nodes = self.train, self.settings.samples, self.data.graph.num_nodes
        shards, own = batch.inputs.shards, batch.own
        sample = torch.randint(len(batch.target), (count,), device=self.device)
        rows = pairs.t() + shards.snapshots.start * nodes
        rows = pick(rows, sample - own.start, (sample >= own.start) & (sample < own.stop)).flatten()
        column, width = rows % nodes - shards.nodes.start, len(shards.nodes)
        held = (column >= 0) & (column < width)
        ends = pick(h_var.flatten(0, 1), rows // nodes * width + column, held)
        return self.model.score(ends, torch.arange(2 * count, device=self.device).view(-1, 2).t())

    def _logits(self, batch: _Batch, pairs: Tensor, features: Tensor) -> Tensor:
        rows, _ = self.model.embed(batch.inputs)
        return join(self.model.score(rows, pairs, features), batch.counts)

    def validate(self) -> Tensor:
        return LINK_METRICS[self.metric](self._logits(*self.val), self.val[0].target)

    def _test(self, role: str) -> dict[str, Any]:
        batch, pairs, features = self._evaluation(role, "test")
        logits, features = self._logits(batch, pairs, features), join(features, batch.counts)
        untrained = untrained_scores(features, has_features=self.data.graph.x.shape[-1] > 0)
        scores = Scores(LINK_METRICS, logits, untrained, batch.target)
        links = getattr(self.data, role).between(self.data.span("test"))[0].shape[1]
        return scores.report(batch.snapshot.to(self.device)) | {
            "new_links": scores.among(by_name(features)["linked before"] == 0),
            "test_links": {"all": links, "scored": int(batch.target.sum())},
        }

    def test(self) -> dict[str, Any]:
        report = self._test("graph") | {"negatives": self.data.negatives}
        if self.data.shifted is None:
            return report
        unshifted = {key: report[key] for key in ("test", "untrained")}
        return report | self._test("shifted") | {"unshifted": unshifted}

    def last_windows(self) -> Tensor:
        """`[window, own nodes, D]`: the trajectories that the mask sees last in validation."""
        h = self.model.encoder(self.val[0].inputs)[0][-self.settings.window :]
        return torch.nn.functional.pad(h, (0, 0, 0, 0, self.settings.window - len(h), 0))


def _alternating(links: Tensor) -> Tensor:
    return torch.tensor([1.0, 0.0]).repeat(links.shape[1])
