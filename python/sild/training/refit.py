"""Trains again on all the data, for as many epochs as validation chose."""

import dataclasses

import torch
from torch import Tensor, nn

from ..graphs.dynamic import LinkData, NodeData
from ..settings import Settings
from ..tasks import Task, make_task
from .loop import fit


class _AllLinks(LinkData):
    def span(self, split: str) -> range:
        """A task needs a validation split to be built, though nothing is judged by this one."""
        return range(1 if split == "train" else self.test_start, self.graph.num_snapshots)


def _whole(data: LinkData | NodeData) -> LinkData | NodeData:
    if isinstance(data, LinkData):
        return _AllLinks(data.graph, data.val_start, data.test_start, data.negatives)
    held_out = data.split.nonzero()[:, 0]
    label = torch.cat([torch.arange(len(data.split)), held_out])
    split = torch.cat([torch.zeros_like(data.split), data.split[held_out]])
    when = None if data.snapshot is None else data.snapshot[label]
    return NodeData(data.graph, data.node[label], data.label[label], split, data.num_classes, when)


class _Unvalidated:
    """Every epoch ties, so the loop runs them all and keeps the last."""

    def __init__(self, task: Task, epochs: int) -> None:
        self.settings = dataclasses.replace(task.settings, epochs=epochs)
        self.num_batches, self.replayable, self.loss = task.num_batches, task.replayable, task.loss
        self._tie = torch.zeros((), device=task.device)

    def validate(self) -> Tensor:
        return self._tie.clone()


def refit(
    data: LinkData | NodeData,
    settings: Settings,
    epochs: int,
    device: torch.device,
    replay: bool,
    show: bool,
) -> Task:
    """A task whose model has learned from the validation and test splits too."""
    task = make_task(_whole(data), settings, device)
    modules = nn.ModuleDict({"model": task.model, "objective": task.environments})
    fit(_Unvalidated(task, epochs), modules, resumable=True, replay=replay, show=show)
    return task
