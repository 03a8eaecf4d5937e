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

    def forward(self, h: Tensor, first: int) -> Tensor:
        """Only the snapshots from `first` on attend; the others' rows are zero."""
        length, _, width = h.shape
        placed = h.transpose(0, 1).contiguous() + time_encoding(length, width, h)[:, 0]
        w_query, w_key, w_value = self.project.weight.chunk(3)
        b_query, b_key, b_value = self.project.bias.chunk(3)
        query = sk.linear(placed[:, first:], w_query, b_query)
        key, value = sk.linear(placed, w_key, b_key), sk.linear(placed, w_value, b_value)
        later = h.new_full((length - first, length), -torch.inf).triu(first + 1)
        score = torch.baddbmm(later, query, key.mT, alpha=width**-0.5)
        mixed = score.softmax(2) @ value
        mixed = mixed + sk.linear(mixed, self.update.weight, self.update.bias, relu=True)
        out = h[first:] + mixed.transpose(0, 1)
        return nn.functional.pad(out, (0, 0, 0, 0, first, 0)) if first else out


class Recurrent(nn.Module):
    """GCRN's (Seo et al. 2018) GRU along each trajectory."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(width, width)

    def forward(self, h: Tensor, first: int) -> Tensor:
        return self.gru(h)[0]
