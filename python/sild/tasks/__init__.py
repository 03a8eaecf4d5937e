"""A task joins a data set to a model: its loss, its validation score and its final report."""

import torch

from ..graphs.dynamic import LinkData, NodeData
from ..settings import Settings
from .links import LinkTask
from .nodes import NodeTask

Task = LinkTask | NodeTask


def make_task(data: LinkData | NodeData, settings: Settings, device: torch.device) -> Task:
    torch.manual_seed(settings.seed)
    if isinstance(data, LinkData):
        return LinkTask(data, settings, device)
    return NodeTask(data, settings, device)
