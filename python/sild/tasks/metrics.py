"""Scores, computed on the tensors' device."""

import torch
from torch import Tensor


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
