"""The mixed losses of Eq. 9 by broadcasting."""

import torch.nn.functional as F
from torch import Tensor


def mixed_losses(logits: Tensor, variant: Tensor, target: Tensor) -> Tensor:
    """[S], with P as the last axis throughout so that it vectorises."""
    mixed = variant.to(logits.dtype).sigmoid()[..., None] * logits.t().contiguous()
    if logits.dim() == 2:
        return F.cross_entropy(mixed, target.expand(len(variant), -1), reduction="none").mean(1)
    target = target.to(logits.dtype).expand_as(mixed)
    return F.binary_cross_entropy_with_logits(mixed, target, reduction="none").mean(1)
