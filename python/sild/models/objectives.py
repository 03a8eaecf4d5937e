"""The task loss: plain, or one that evens out the risks of environments (here, snapshots)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

import sild_kernels as sk

from ..settings import Settings


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """`[P]`: binary for `[P]` logits, over classes for `[P, C]`."""
    if logits.dim() == 1:
        return functional.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return functional.cross_entropy(logits, target, reduction="none")


def _scale_gradient(logits: Tensor, target: Tensor) -> Tensor:
    """`[P]`: the derivative of `cross_entropy(w * logits)` at w = 1."""
    if logits.dim() == 1:
        return (logits.sigmoid() - target) * logits
    return (logits.softmax(1) * logits).sum(1) - logits.gather(1, target[:, None])[:, 0]


class Objective(nn.Module):
    log_weights: Tensor  # GroupDRO's, of the environments

    def __init__(self, settings: Settings, snapshot: Tensor, device: torch.device) -> None:
        super().__init__()
        self.kind, self.penalty = settings.objective, settings.penalty
        environments, environment = snapshot.to(device).unique(return_inverse=True)
        self.register_buffer("log_weights", torch.zeros(len(environments), device=device))
        if self.kind == "erm":
            return
        if len(environments) < 2:
            raise ValueError(f"{self.kind} needs training labels from at least two snapshots")
        # With no times STAMP is a mean, and its backward pass is repeatable.
        edges = torch.stack([torch.arange(len(environment), device=device), environment])
        self.means = sk.stamp_graph(edges, num_targets=len(environments))

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        losses = cross_entropy(logits, target)
        if self.kind == "erm":
            return losses.mean()
        risks = sk.stamp_aggregate(losses, self.means)
        if self.kind == "vrex":  # Krueger et al. 2021
            return risks.mean() + self.penalty * risks.var()
        if self.kind == "irm":  # Arjovsky et al. 2019
            slopes = sk.stamp_aggregate(_scale_gradient(logits, target), self.means)
            return risks.mean() + self.penalty * slopes.square().mean()
        self.log_weights += self.penalty * risks.detach()  # Sagawa et al. 2020
        return (self.log_weights.softmax(0) * risks).sum()
