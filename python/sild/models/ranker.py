"""The model that is trained for rank: a score from a pair's history, plus the graph model's."""

import dataclasses

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..graphs.candidates import WALK_FEATURES
from ..graphs.past import widths
from ..settings import Settings
from .heads import LinkModel

# Several small networks, each with its own loss. Their mean varies less than one large network.
_MEMBERS, _HIDDEN = 3, 32
_LEAST_SPREAD = 0.3  # A feature that hardly varies in training is not magnified.
_BLOCK = 2**13  # pairs at a time, so that the hidden layers stay in the cache


def _uniform(*shape: int) -> nn.Parameter:
    return nn.Parameter((2 * torch.rand(shape) - 1) / shape[-1] ** 0.5)


class HistoryScore(nn.Module):
    """Maps `Candidates.features`, `[P, F]`, to logits."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.first = nn.Linear(width, _MEMBERS * _HIDDEN)
        self.second = _uniform(_MEMBERS, _HIDDEN, _HIDDEN)
        self.second_bias = nn.Parameter(torch.zeros(_MEMBERS, _HIDDEN, 1))
        self.last = nn.Parameter(torch.zeros(_MEMBERS, 1, _HIDDEN))
        self.direct = nn.Linear(width, _MEMBERS)
        nn.init.zeros_(self.direct.weight)

    def standardise_by(self, features: Tensor) -> None:
        spread, mean = torch.std_mean(features, 0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(spread.clamp(min=_LEAST_SPREAD))

    def members(self, features: Tensor) -> Tensor:
        """`[members, P]`"""
        weight = torch.cat([self.direct.weight, self.first.weight]) / self.spread
        bias = torch.cat([self.direct.bias, self.first.bias]) - weight @ self.mean
        h = torch.addmm(bias[:, None], weight, features.t())
        direct, h = h.split([_MEMBERS, _MEMBERS * _HIDDEN])
        h = functional.silu(h).unflatten(0, (_MEMBERS, _HIDDEN))
        h = functional.silu(torch.baddbmm(self.second_bias, self.second, h))
        return direct + (self.last @ h)[:, 0]

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.members(block).mean(0) for block in features.split(_BLOCK)])


class RankModel(LinkModel):
    """`period` is that of the `Past` that it reads."""

    graph_weight: Tensor  # of the graph model's term; set after training

    def __init__(
        self,
        settings: Settings,
        num_features: int,
        directed: bool,
        two_ways: bool,
        period: float,
    ) -> None:
        graph_only = dataclasses.replace(settings, pair_features=False, train_for="auc")
        super().__init__(graph_only, num_features, directed, two_ways)
        self.period = period
        node, pair = widths(directed, num_features > 0)
        self.history = HistoryScore(pair + WALK_FEATURES + 2 * (node + 1))
        self.register_buffer("graph_weight", torch.ones(()))

    def score(self, rows: Tensor, pairs: Tensor, features: Tensor | None = None) -> Tensor:
        """The graph model's term."""
        return self.graph_weight * super().score(rows, pairs)
