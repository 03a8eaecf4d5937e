"""Node classification: each label from the window of snapshots that ends at its own."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import sild_kernels as sk

from ..graphs.dynamic import SPLITS, NodeData
from ..graphs.rows import RowLookup
from ..graphs.shards import join, rank_and_world, share
from ..models.cells import Cells
from ..models.encoder import Patterns
from ..models.heads import NodeModel
from ..models.inputs import Snapshots, has_two_ways
from ..models.objectives import environments_of, priced
from ..models.registry import OBJECTIVES
from ..settings import Settings
from .metrics import NODE_METRICS, Scores

_LONGEST_SPECTRUM = 20_000  # snapshots; the classifier has 64 D weights for each


class Labelled:
    """L cells to classify, in parts. They are prepared once if there is one part, else on each use.

    `order` sorts the given cells by snapshot and node, and `parts` and all logits follow it.
    """

    def __init__(
        self, model: NodeModel, snapshots: Snapshots, snapshot: Tensor, node: Tensor
    ) -> None:
        self.model, self.order = (
            model,
            torch.add(node, snapshot.long(), alpha=snapshots.graph.num_nodes).argsort(stable=True),
        )
        snapshot, node = snapshot[self.order], node[self.order]
        self.parts = parts = snapshots.parts(snapshot, cells=1, window=model.window)

        def prepare(number: int) -> tuple[Cells, RowLookup]:
            own, _ = share(len(node[part := parts[number]]))
            cells = snapshots.cells(snapshot[part][own], node[part][own], model.window)
            return cells, cells.windows()

        self.prepared: Callable[[int], tuple[Cells, RowLookup]] = prepare
        if len(parts) == 1:
            self.prepared = functools.cache(prepare)
            self.prepared(0)

    def part_logits(self, number: int, variant: bool = False) -> Patterns:
        _, counts = share(len(self.order[self.parts[number]]))
        logits, others = self.model(*self.prepared(number), variant=variant)
        return join(logits, counts), None if others is None else join(others, counts)

    def logits(self) -> Tensor:
        return torch.cat([self.part_logits(number)[0] for number in range(len(self.parts))])


class NodeTask:
    metric = next(iter(NODE_METRICS))

    def __init__(self, data: NodeData, settings: Settings, device: torch.device) -> None:
        self.data, self.settings, self.device = data, settings, device
        length, timed = data.graph.num_snapshots, data.snapshot is not None
        if not timed and length > _LONGEST_SPECTRUM:
            raise ValueError(
                f"a label with no time is predicted from all snapshots, and {length:,} are too "
                f"many: cut the times into at most {_LONGEST_SPECTRUM:,}, or give the labels times"
            )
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
        self.snapshots = Snapshots(data.graph, settings, self.model.encoder.scaling, device)
        self.model.to(device)
        # A label with no time reads every snapshot, so each rank's field may be most of the graph.
        if not timed and (ranks := rank_and_world()[1]) > 1:
            all_cells = length * data.graph.num_nodes
            self.snapshots.is_dense |= all_cells < ranks * len(self.snapshots.activity.keys)

        self.train, self.train_index, self.train_label = self._split("train")
        self.val, self.val_index, self.val_label = self._split("val")
        times = [self.snapshot[self.train_index[part]].to(device) for part in self.train.parts]
        self.environments, self._environments = environments_of(times, settings.penalty)
        self.num_batches = len(times)
        self.replayable = len(self.train.parts) == len(self.val.parts) == 1

    def _split(self, name: str) -> tuple[Labelled, Tensor, Tensor]:
        """Its cells; and in their order, their places among the data's labels and those labels."""
        data = self.data
        index = (data.split == SPLITS.index(name)).nonzero()[:, 0]
        cells = Labelled(self.model, self.snapshots, self.snapshot[index], data.node[index])
        return cells, index[cells.order], data.label[index[cells.order]].to(self.device)

    def loss(self, batch: int = 0) -> Tensor:
        settings, label = self.settings, self.train_label[self.train.parts[batch]]
        logits, variant = self.train.part_logits(batch, variant=settings.invariance > 0)
        loss = OBJECTIVES[settings.objective](logits, label, self._environments[batch])  # Eq. 7
        loss = priced(loss, self.model.filter, settings.price)
        if variant is None:
            return loss
        sample = torch.randint(len(variant), (settings.samples,), device=self.device)
        spread = sk.invariance_loss(logits, variant.detach()[sample], label, validate=False)
        loss = loss.add(spread, alpha=settings.invariance)  # Eq. 8 and 9
        return loss + torch.nn.functional.cross_entropy(variant, label)  # Eq. 10

    def validate(self) -> Tensor:
        return NODE_METRICS[self.metric](self.val.logits(), self.val_label)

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
        cells, index, label = self._split("test")
        certain = torch.eye(self.data.num_classes)
        untrained = {name: certain[guess[index]] for name, guess in self._untrained().items()}
        scores = Scores(NODE_METRICS, cells.logits().cpu(), untrained, label.cpu())
        return scores.report(self.snapshot[index])

    def last_windows(self) -> Tensor:
        """`[window, own labels, D]`: the trajectories that the mask sees in validation."""
        cells = self.snapshot[self.val_index], self.data.node[self.val_index]
        return self.model.encoder.sample_windows(self.snapshots, *cells, self.model.window)
