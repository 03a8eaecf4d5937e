"""Link prediction: snapshot t's links and as many non-links, scored from the rows of t - 1."""

import functools
from typing import Any

import torch
from torch import Tensor

import sild_kernels as sk

from ..graphs.dynamic import DynamicGraph, LinkData
from ..graphs.history import PairHistory, by_name, untrained_scores
from ..graphs.sampling import NegativeSampler
from ..graphs.shards import join, pick, share
from ..models.heads import LinkModel
from ..models.inputs import Snapshots, has_two_ways
from ..models.objectives import environments_of, priced
from ..models.registry import OBJECTIVES
from ..settings import Settings
from .metrics import LINK_METRICS, Scores
from .negatives import Draws, FreshDraws, PooledDraws, ask

# A link's pool holds this many negatives, or fewer to stay near the total.
_POOL_DEPTH, _POOL_TOTAL = 32, 2**19
# With fewer validation links, each meets several negatives, or their luck would pick the epoch.
_LEAST_VALIDATION = 4000


def _links(data: LinkData, graph: DynamicGraph, split: str) -> tuple[Tensor, Tensor]:
    """The links that a split scores, and their snapshots."""
    span = data.span(split)
    links, snapshot, _ = graph.between(span)
    keep, snapshot = links[0] != links[1], snapshot + span.start
    if data.negatives == "known":
        keep &= (graph.first_seen()[links] < snapshot).all(0)
    if not keep.any():
        raise ValueError(
            f"the {split} snapshots, {span.start} to {span.stop - 1}, have no link between two "
            f"{data.negatives} nodes: cut the times more coarsely, or see --negatives"
        )
    return links[:, keep], snapshot[keep]


def auc_pairs(data: LinkData, role: str, split: str) -> tuple[Tensor, Tensor, Tensor]:
    """The `[2, P]` pairs that judge a split of the "graph" or the "shifted" one, in order of
    snapshot; their snapshots; and 1 for each link. They are the same for every model and seed."""
    graph, span = getattr(data, role), data.span(split)
    if role in data.published:
        parts = [side for both in data.published[role][span.start : span.stop] for side in both]
        part = torch.repeat_interleave(torch.tensor([side.shape[1] for side in parts]))
        return torch.cat(parts, 1), part // 2 + span.start, 1.0 - part % 2
    links, snapshot = _links(data, graph, split)
    copies = -(-_LEAST_VALIDATION // len(snapshot)) if split == "val" else 1
    links, snapshot = links.repeat_interleave(copies, 1), snapshot.repeat_interleave(copies)
    sampler = NegativeSampler(graph, span, data.negatives, snapshot - span.start)
    pairs = torch.stack([links, sampler.draw(torch.Generator().manual_seed(0))], 2).flatten(1)
    return pairs, snapshot.repeat_interleave(2), torch.tensor([1.0, 0.0]).repeat(len(snapshot))


class _Features:
    """Maps pairs and their snapshots, which lie in `span`, to what was known of them before."""

    def __init__(self, snapshots: Snapshots, span: range) -> None:
        graph, before = snapshots.graph, range(span.start - 1, span.stop - 1)
        x = snapshots.scaling(graph.features(before))
        self.history = PairHistory(graph, before, x, snapshots.activity)

    def __call__(self, pairs: Tensor, snapshot: Tensor) -> Tensor:
        return self.history.features(pairs, snapshot - 1)


class _Evaluation:
    """A split's pairs. Their cells are prepared once, if they fit in one request."""

    def __init__(
        self,
        model: LinkModel,
        snapshots: Snapshots,
        data: LinkData,
        role: str,
        split: str,
        features: _Features | None,
    ) -> None:
        pairs, self.snapshot, target = auc_pairs(data, role, split)
        self.model, self.target, self.parts = model, target.to(snapshots.device), list[Any]()
        parts = snapshots.parts(self.snapshot, cells=2, window=model.window)
        for part in parts:
            own, counts = share(part.stop - part.start)
            asked = pairs[:, part][:, own], self.snapshot[part][own]
            request: Any = functools.partial(ask, snapshots, model.window, *asked)
            if len(parts) == 1:
                (request := functools.cache(request))()
            known = None if features is None else features(*asked).to(snapshots.device)
            self.parts.append((request, known, counts))

    def logits(self) -> Tensor:
        def score(request: Any, features: Tensor | None, counts: list[int]) -> Tensor:
            cells, rows, _ = request()
            return join(self.model.score(self.model.embed(cells)[0], rows, features), counts)

        return torch.cat([score(*part) for part in self.parts])

    def features(self) -> Tensor:
        return torch.cat([join(features, counts) for _, features, counts in self.parts])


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
        self.snapshots = Snapshots(graph, settings, self.model.encoder.scaling, device)
        self.model.to(device)

        before_test = range(span.start, data.span("val").stop)
        features = _Features(self.snapshots, before_test) if settings.pair_features else None
        links, snapshot = _links(data, graph, "train")
        parts = self.snapshots.parts(snapshot, cells=4, window=self.model.window)
        self.batches = self._batches(links, snapshot, parts, features)
        times = [snapshot[part].repeat_interleave(2).to(device) for part in parts]
        self.environments, self._environments = environments_of(times, settings.penalty)
        self.val = _Evaluation(self.model, self.snapshots, data, "graph", "val", features)
        self.num_batches = len(parts)
        self.replayable = self.batches[0].fixed is not None and len(self.val.parts) == 1

    def _batches(
        self, links: Tensor, snapshot: Tensor, parts: list[slice], features: _Features | None
    ) -> list[Draws]:
        data, span, batches = self.data, self.data.span("train"), list[Any]()
        sampler = NegativeSampler(data.graph, span, data.negatives, snapshot - span.start)
        kind: type[Draws] = FreshDraws
        if features is None:
            given: tuple = (sampler.to(self.device),)
        else:
            depth = max(1, min(_POOL_DEPTH, _POOL_TOTAL // len(snapshot)))
            pool = torch.stack([sampler.draw() for _ in range(depth)], 2)
            kind, given = PooledDraws, (pool, features)
        for part in parts:
            batches.append(kind(self.snapshots, self.model.window, links, snapshot, part))
            batches[-1].start(*given)
        return batches

    def loss(self, batch: int = 0) -> Tensor:
        draws, settings = self.batches[batch], self.settings
        cells, rows, features = draws()
        h_inv, h_var = self.model.embed(cells)
        logits = join(self.model.score(h_inv, rows, features), draws.counts)
        objective = OBJECTIVES[settings.objective]
        loss = objective(logits, draws.target, self._environments[batch])  # Eq. 7
        loss = priced(loss, self.model.filter, settings.price)
        if h_var is None or settings.invariance == 0:
            return loss
        variant = self._variant_logits(draws, h_var, rows)
        spread = sk.invariance_loss(logits, variant, draws.target, validate=False)  # Eq. 8 and 9
        return loss.add(spread, alpha=settings.invariance)  # Eq. 10

    @torch.no_grad()
    def _variant_logits(self, draws: Draws, h_var: Tensor, rows: Tensor) -> Tensor:
        """The scores of S of this step's pairs. Only their rows of `h_var` cross between ranks."""
        count, own = self.settings.samples, draws.own_pairs
        sample = torch.randint(len(draws.target), (count,), device=self.device)
        ends = pick(h_var, rows.t(), own, sample)
        pairs = torch.arange(2 * count, device=self.device).view(-1, 2).t()
        return self.model.score(ends.flatten(0, 1), pairs)

    def validate(self) -> Tensor:
        return LINK_METRICS[self.metric](self.val.logits(), self.val.target)

    def _test(self, role: str) -> dict[str, Any]:
        graph, span, snapshots = getattr(self.data, role), self.data.span("test"), self.snapshots
        if graph is not snapshots.graph:
            snapshots = Snapshots(graph, self.settings, snapshots.scaling, self.device)
        test = _Evaluation(
            self.model, snapshots, self.data, role, "test", _Features(snapshots, span)
        )
        features = test.features()
        untrained = untrained_scores(features, has_features=graph.x.shape[-1] > 0)
        scores = Scores(LINK_METRICS, test.logits(), untrained, test.target)
        return scores.report(test.snapshot.to(self.device)) | {
            "new_links": scores.among(by_name(features)["linked before"] == 0),
            "test_links": {
                "all": graph.between(span)[0].shape[1],
                "scored": int(test.target.sum()),
            },
        }

    def test(self) -> dict[str, Any]:
        report = self._test("graph") | {"negatives": self.data.negatives}
        if self.data.shifted is None:
            return report
        unshifted = {key: report[key] for key in ("test", "untrained")}
        return report | self._test("shifted") | {"unshifted": unshifted}

    def last_windows(self) -> Tensor:
        """`[window, own nodes, D]`: the trajectories that the mask sees last in validation."""
        node = torch.arange(self.data.graph.num_nodes)
        last = torch.full_like(node, self.data.test_start - 2)
        return self.model.encoder.sample_windows(self.snapshots, last, node, self.model.window)
