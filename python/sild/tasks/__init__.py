"""A task joins a data set to a model: its loss, its validation score and its final report."""

import dataclasses
from typing import Any

import torch

from ..graphs.asked import EventData, asked_in
from ..graphs.dynamic import LinkData, NodeData
from ..graphs.past import training_period
from ..models.inputs import Snapshots
from ..settings import Settings
from .links import LinkTask
from .nodes import NodeTask
from .rank import RankTask
from .ranking import ranking_report
from .scorer import AucScorer

Task = LinkTask | RankTask | NodeTask


def settled(data: LinkData | NodeData, settings: Settings) -> Settings:
    """The settings, with `train_for="auto"` decided for a link task."""
    if isinstance(data, NodeData):
        if settings.train_for != "auto":
            raise ValueError("--train-for is only for link prediction")
        return settings
    if settings.train_for != "auto":
        return settings
    own_protocol = data.negatives != "known" or data.shifted is not None or data.published
    ranks = settings.pair_features and (isinstance(data, EventData) or not own_protocol)
    return dataclasses.replace(settings, train_for="rank" if ranks else "auc")


def make_task(data: LinkData | NodeData, settings: Settings, device: torch.device) -> Task:
    """Links are trained for AUC unless the settings say rank: see `settled`."""
    torch.manual_seed(settings.seed)
    if isinstance(data, NodeData):
        return NodeTask(data, settings, device)
    return (RankTask if settings.train_for == "rank" else LinkTask)(data, settings, device)


def ranking_of(task: LinkTask | RankTask) -> dict[str, Any] | None:
    """How good the trained model's lists are on the test split, the shifted one if there is one."""
    data, snapshots = task.data, task.snapshots
    asked = asked_in(data, "test", "graph" if data.shifted is None else "shifted")
    if isinstance(task, RankTask):
        return ranking_report(task.scorer, asked, every_link=isinstance(data, EventData))
    if data.shifted is not None:
        snapshots = Snapshots(data.shifted, task.settings, snapshots.scaling, task.device)
    period = training_period(snapshots.graph, data.val_start)
    return ranking_report(AucScorer(task.model, snapshots, period), asked)
