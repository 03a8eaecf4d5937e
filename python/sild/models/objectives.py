"""The task loss: plain, or one that evens out the risks of environments (here, snapshots)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

import sild_kernels as sk

from ..graphs.rows import SegmentMean
from ..graphs.shards import rank_and_world

_LEAST_LOSS = 1e-4  # Below about this the root is a straight line, so its slope stays finite.


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """`[P]`: binary for `[P]` logits, over classes for `[P, C]`."""
    if logits.dim() == 1:
        return functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return functional.cross_entropy(logits, target, reduction="none")


def priced(loss: Tensor, mask: sk.nn.SpectralFilter | None, price: float) -> Tensor:
    """The task loss's square root plus the price of the open gates; with no gates, the loss.

    A spurious band fails on only a few examples. Under the root those still outweigh the price
    when all the others are fitted, so the band that stays open is one that explains every label.
    """
    if mask is None or mask.gate_weight is None:
        return loss
    openness, (rank, _) = mask.openness(), rank_and_world()
    root = loss * (loss.abs() + _LEAST_LOSS).rsqrt()
    # The ranks' gradients are summed, so only one of them pays.
    return root.add(openness.detach() if rank else openness, alpha=price)


class Environments(nn.Module):
    """The snapshots that the P training examples come from, and the `penalty` setting."""

    log_weights: Tensor  # GroupDRO's

    def __init__(self, snapshot: Tensor, penalty: float) -> None:
        super().__init__()
        distinct, number = snapshot.unique(return_inverse=True)
        self.penalty, self.mean = penalty, SegmentMean(number, len(distinct))
        self.register_buffer("log_weights", torch.zeros(len(distinct), device=snapshot.device))

    def risks(self, logits: Tensor, target: Tensor) -> Tensor:
        """Each environment's mean cross-entropy."""
        if len(self.log_weights) < 2:
            raise ValueError("this objective needs training labels from at least two snapshots")
        return self.mean(cross_entropy(logits, target))


def environments_of(
    snapshots: list[Tensor], penalty: float
) -> tuple[nn.Module, list[Environments]]:
    """What a checkpoint must hold, and each batch's own, from the snapshots of their examples."""
    each = [Environments(snapshot, penalty) for snapshot in snapshots]
    return each[0] if len(each) == 1 else nn.ModuleList(each), each


Objective = Callable[[Tensor, Tensor, Environments], Tensor]


def erm(logits: Tensor, target: Tensor, environments: Environments) -> Tensor:
    return cross_entropy(logits, target).mean()


def vrex(logits: Tensor, target: Tensor, environments: Environments) -> Tensor:
    """Krueger et al. 2021."""
    risks = environments.risks(logits, target)
    return risks.mean() + environments.penalty * risks.var()


def irm(logits: Tensor, target: Tensor, environments: Environments) -> Tensor:
    """Arjovsky et al. 2019. `slopes` are the derivatives of `cross_entropy(w * logits)` at 1."""
    risks = environments.risks(logits, target)
    if logits.dim() == 1:
        slopes = (logits.sigmoid() - target) * logits
    else:
        slopes = (logits.softmax(1) * logits).sum(1) - logits.gather(1, target[:, None])[:, 0]
    return risks.mean() + environments.penalty * environments.mean(slopes).square().mean()


def groupdro(logits: Tensor, target: Tensor, environments: Environments) -> Tensor:
    """Sagawa et al. 2020."""
    risks = environments.risks(logits, target)
    environments.log_weights += environments.penalty * risks.detach()
    return (environments.log_weights.softmax(0) * risks).sum()
