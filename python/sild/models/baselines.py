"""The layers of EvolveGCN, DySAT and GCRN."""

import torch
from torch import Tensor, nn

import sild_kernels as sk

from .backbones import GCN, Backbone, time_encoding


class EvolvingLayer(nn.Module):
    """EvolveGCN-O (Pareja et al. 2020): a GRU carries the GCN's weights through time."""

    def __init__(self, width_in: int, width: int) -> None:
        super().__init__()
        self.start = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width_in, width)))
        self.cell = nn.GRUCell(width, width)

    def forward(self, x: Tensor, prepared: tuple[sk.SnapshotGraph, range]) -> Tensor:
        graph, span = prepared
        weights: list[Tensor] = [self.start]
        for _ in range(span.stop):
            weights.append(self.cell(weights[-1], weights[-1]))
        return sk.snapshot_spmm(x @ torch.stack(weights[span.start + 1 :]), graph)


EVOLVING = Backbone(EvolvingLayer, lambda messages: (GCN.graph(messages), messages.span))


class TemporalAttention(nn.Module):
    """DySAT's (Sankar et al. 2020) causal self-attention along each trajectory."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.update = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, h: Tensor) -> Tensor:
        placed = h + time_encoding(len(h), h.shape[2], h)
        query, key, value = self.project(placed).transpose(0, 1).chunk(3, 2)
        later = torch.ones(len(h), len(h), dtype=torch.bool, device=h.device).triu(1)
        score = (query @ key.mT / h.shape[2] ** 0.5).masked_fill(later, -torch.inf)
        mixed = (score.softmax(2) @ value).transpose(0, 1)
        return h + mixed + self.update(mixed).relu()


class Recurrent(nn.Module):
    """GCRN's (Seo et al. 2018) GRU along each trajectory."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width)

    def forward(self, h: Tensor) -> Tensor:
        return self.gru(h)[0]
