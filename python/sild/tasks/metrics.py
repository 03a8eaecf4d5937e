"""Scores, computed on the tensors' device."""

import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_ROWS = 256  # in a report by snapshot


def auc(score: Tensor, is_positive: Tensor) -> Tensor:
    """The area under the ROC curve, with a tie counted as half. NaN if a score is NaN."""
    score, order = score.sort()
    positive = is_positive[order].double()
    ranks = torch.searchsorted(score, score) + torch.searchsorted(score, score, right=True) + 1
    count = positive.sum()
    area = (ranks * positive).sum().sub(count * (count + 1)) / (2 * count * (len(score) - count))
    return area.masked_fill(score.isnan().any(), torch.nan)


def accuracy(logits: Tensor, label: Tensor) -> Tensor:
    share = (logits.argmax(1) == label).double().mean()
    return share.masked_fill(logits.isnan().any(), torch.nan)


# Each maps logits and targets to a scalar. A task's first picks the epoch, and is its `test`.
Metrics = dict[str, Callable[[Tensor, Tensor], Tensor]]
LINK_METRICS: Metrics = {"auc": auc}
NODE_METRICS: Metrics = {"accuracy": accuracy}


@dataclasses.dataclass
class Scores:
    """A test split's logits, beside those of the predictors that need no training."""

    metrics: Metrics
    logits: Tensor
    untrained: dict[str, Tensor]
    target: Tensor

    def among(self, where: Tensor) -> dict[str, Any]:
        """`test` is None where the examples cannot give one, as with no negatives."""
        (_, first), *others = self.metrics.items()
        logits, target = self.logits[where], self.target[where]
        if math.isnan(test := float(first(logits, target))):
            return {"test": None, "untrained": {}}
        untrained = {name: float(first(x[where], target)) for name, x in self.untrained.items()}
        further = {name: float(metric(logits, target)) for name, metric in others}
        return {"test": test, "untrained": untrained, **further}

    def report(self, snapshot: Tensor) -> dict[str, Any]:
        """A row of `by_snapshot` covers one snapshot with examples, or a run of them if they are
        many. It is named after its first."""
        held, number = snapshot.unique(return_inverse=True)
        step = -(-len(held) // _MOST_ROWS)
        runs = (number // step).argsort(stable=True).split((number // step).bincount().tolist())
        each = [
            {"snapshot": t} | self.among(run)
            for t, run in zip(held[::step].tolist(), runs, strict=True)
        ]
        return self.among(snapshot >= 0) | {"by_snapshot": each}


def mean_and_deviation(scores: list[float], digits: int) -> str:
    spread = f" ± {statistics.stdev(scores):.{digits}f}" if len(scores) > 1 else ""
    return f"{statistics.mean(scores):.{digits}f}{spread}"
