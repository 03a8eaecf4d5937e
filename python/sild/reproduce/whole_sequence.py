"""The paper's link model with Eq. 2 and 6 read literally: one transform over all T snapshots.

An embedding then depends on later snapshots, whose links are its labels. This exists only to
measure what that leak is worth, and its scores are no forecasts.
"""

from typing import Any

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.dynamic import DynamicGraph, LinkData
from ..graphs.sampling import NegativeSampler
from ..models.heads import LinkModel
from ..models.inputs import Snapshots
from ..models.objectives import cross_entropy
from ..settings import Settings
from ..tasks.links import auc_pairs
from ..tasks.metrics import LINK_METRICS, Scores, auc
from ..training.loop import fit, own_random_state
from ..training.ranks import default_device


class _Leaking:
    """A task for the training loop, on one process."""

    num_batches, replayable = 1, True

    def __init__(self, data: LinkData, settings: Settings, device: torch.device) -> None:
        self.data, self.settings, self.device = data, settings, device
        graph, span = data.graph, data.span("train")
        self.model = LinkModel(settings, graph.x.shape[-1], graph.directed)
        self.model.encoder.scaling.fit(graph, span.stop, settings.standardise)
        self.model.to(device)
        self.filter = sk.nn.SpectralFilter(settings.hidden, tau=settings.tau).to(device)
        self.model.filter = self.filter
        self._read(graph)
        links, before, _ = graph.between(span)
        self.sampler = NegativeSampler(graph, span, data.negatives, before).to(device)
        self.links, self.snapshot = links.to(device), (before + span.start).repeat(2).to(device)
        self.target = (torch.arange(2 * len(before), device=device) < len(before)).float()
        self.val = [each.to(device) for each in auc_pairs(data, "graph", "val")]

    def _read(self, graph: DynamicGraph) -> None:
        snapshots = Snapshots(graph, self.settings, self.model.encoder.scaling, self.device)
        node, length = torch.arange(graph.num_nodes), graph.num_snapshots
        self.cells = snapshots.cells(torch.full_like(node, length - 1), node, length)
        self.trajectories = self.cells.windows()

    def _logits(self, pairs: Tensor, snapshot: Tensor) -> list[Tensor]:
        """By the invariant and by the variant patterns of the snapshot before."""
        parts = self.filter(self.trajectories(self.model.encoder(self.cells)[0]))
        rows = pairs + (snapshot - 1) * self.data.graph.num_nodes
        return [self.model.score(part.flatten(0, 1), rows) for part in parts]

    def loss(self, batch: int = 0) -> Tensor:
        pairs = torch.cat([self.links, self.sampler.draw()], 1)
        logits, variant = self._logits(pairs, self.snapshot)
        sample = torch.randint(len(variant), (self.settings.samples,), device=self.device)
        spread = sk.invariance_loss(logits, variant.detach()[sample], self.target, validate=False)
        return cross_entropy(logits, self.target).mean() + self.settings.invariance * spread

    def validate(self) -> Tensor:
        pairs, snapshot, target = self.val
        return auc(self._logits(pairs, snapshot)[0], target)

    def test(self) -> dict[str, Any]:
        role = "graph" if self.data.shifted is None else "shifted"
        self._read(getattr(self.data, role))
        pairs, snapshot, target = (x.to(self.device) for x in auc_pairs(self.data, role, "test"))
        return Scores(LINK_METRICS, self._logits(pairs, snapshot)[0], {}, target).report(snapshot)


def train_leaking(
    data: LinkData, settings: Settings, device: str | torch.device | None
) -> dict[str, Any]:
    """The metrics of a run with the paper's `settings`."""
    device = torch.device(device or default_device())
    with own_random_state(device):
        torch.manual_seed(settings.seed)
        task = _Leaking(data, settings, device)
        modules = nn.ModuleDict({"model": task.model})
        progress = fit(task, modules, resumable=False, replay=True, show=True)
    with torch.no_grad():
        return {"val": max(progress.scores), "best_epoch": progress.best_epoch} | task.test()
