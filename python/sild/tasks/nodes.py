"""Node classification: each label from the window of snapshots that ends at its own."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

import sild_kernels as sk

from ..graphs.dynamic import SPLITS, NodeData
from ..graphs.rows import RowLookup
from ..graphs.shards import join
from ..models.heads import NodeModel
from ..models.inputs import Inputs, has_two_ways, prepare
from ..models.objectives import Environments, cross_entropy
from ..models.registry import OBJECTIVES
from ..settings import Settings
from .metrics import NODE_METRICS, Scores


@dataclasses.dataclass
class _Batch:
    """Labels in order of node. A rank holds those of its own nodes."""

    inputs: Inputs
    index: Tensor  # [L], into the data's labels
    label: Tensor  # [L]
    windows: RowLookup
    counts: list[int]


class NodeTask:
    metric = next(iter(NODE_METRICS))

    def __init__(self, data: NodeData, settings: Settings, device: torch.device) -> None:
        self.data, self.settings, self.device = data, settings, device
        length, timed = data.graph.num_snapshots, data.snapshot is not None
        self.snapshot = (
            torch.full_like(data.node, length - 1) if data.snapshot is None else data.snapshot
        )
        self.shape: dict[str, Any] = {
            "num_features": data.graph.x.shape[-1],
            "classes": data.num_classes,
            "window": settings.window if timed else length,
            "two_ways": has_two_ways(data.graph, settings),
        }
        self.model = NodeModel(settings, **self.shape)
        trained = int(self.snapshot[data.split == 0].max()) + 1
        self.model.encoder.scaling.fit(data.graph, trained, settings.standardise)
        self.model.to(device)
        self._inputs: dict[int, Inputs] = {}
        self.train, self.val = self._batch("train"), self._batch("val")
        self.environments = Environments(
            self.snapshot[self.train.index].to(device), settings.penalty
        )

    def _batch(self, split: str) -> _Batch:
        data = self.data
        index = (data.split == SPLITS.index(split)).nonzero()[:, 0]
        index = index[data.node[index].argsort(stable=True)]
        node, snapshot = data.node[index], self.snapshot[index]
        if (length := int(snapshot.max()) + 1) not in self._inputs:
            scaling = self.model.encoder.scaling
            self._inputs[length] = prepare(data.graph, length, self.settings, scaling, self.device)
        inputs = self._inputs[length]
        own, counts = inputs.shards.split(node, inputs.shards.node_bounds)
        windows = self.model.windows(inputs, node[own], snapshot[own])
        return _Batch(inputs, index, data.label[index].to(self.device), windows, counts)

    def loss(self) -> Tensor:
        batch, settings = self.train, self.settings
        logits, variant = self.model(batch.inputs, batch.windows, variant=settings.invariance > 0)
        logits = join(logits, batch.counts)
        loss = OBJECTIVES[settings.objective](logits, batch.label, self.environments)  # Eq. 7
        if variant is None:
            return loss
        variant = join(variant, batch.counts)
        sample = torch.randint(len(variant), (settings.samples,), device=self.device)
        spread = sk.invariance_loss(logits, variant.detach()[sample], batch.label, validate=False)
        loss = loss + settings.invariance * spread  # Eq. 8 and 9
        return loss + cross_entropy(variant, batch.label).mean()  # Eq. 10

    def _logits(self, batch: _Batch) -> Tensor:
        return join(self.model(batch.inputs, batch.windows)[0], batch.counts)

    def validate(self) -> Tensor:
        return NODE_METRICS[self.metric](self._logits(self.val), self.val.label)

    def _untrained(self) -> dict[str, Tensor]:
        """A guess for every label: training's commonest class, and the node's previous label."""
        data = self.data
        guesses = {"majority class": data.label[data.split == 0].mode()[0].expand_as(data.label)}
        if data.snapshot is not None and len(data.node.unique()) < len(data.node):
            key = data.node * data.graph.num_snapshots + data.snapshot
            in_order, order = key.sort(stable=True)
            before = torch.searchsorted(in_order, key) - 1
            found = (before >= 0) & (data.node[order[before]] == data.node)
            previous = data.label[order[before]]
            guesses["previous label"] = torch.where(found, previous, guesses["majority class"])
        return guesses

    def test(self) -> dict[str, Any]:
        batch = self._batch("test")
        certain = torch.eye(self.data.num_classes)
        untrained = {name: certain[guess[batch.index]] for name, guess in self._untrained().items()}
        scores = Scores(NODE_METRICS, self._logits(batch).cpu(), untrained, batch.label.cpu())
        return scores.report(self.snapshot[batch.index])

    def last_windows(self) -> Tensor:
        """`[window, own labels, D]`: the trajectories that the mask sees in validation."""
        return self.model.pick(self.model.encoder(self.val.inputs)[0], self.val.windows)
