"""From a graph to invariant and variant patterns: SILD's, and each baseline's stand-in for them."""

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.history import ACTIVITY_WIDTH
from ..settings import Settings
from .backbones import Backbone, DidaLayer, time_encoding
from .inputs import Inputs, Scaling

Patterns = tuple[Tensor, Tensor | None]  # invariant, and variant if the model has them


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


class Encoder(nn.Module):
    """Trajectories by node, `[T, own nodes, D]`, ready for SILD's filter or for a classifier."""

    def __init__(self, settings: Settings, num_features: int, two_ways: bool) -> None:
        super().__init__()
        width, is_dida = num_features + ACTIVITY_WIDTH * settings.activity, settings.model == "dida"
        if width == 0:
            raise ValueError("a graph with no features needs --activity")
        self.scaling = Scaling(num_features)
        self.backbone = Backbone(settings, width, settings.layers - is_dida, two_ways)
        last_width = settings.hidden if settings.layers > 1 else width
        self.dida = DidaLayer(last_width, settings.hidden) if is_dida else None
        self.dida_against = DidaLayer(last_width, settings.hidden) if is_dida and two_ways else None
        along = {"gcrn": Recurrent, "dysat": TemporalAttention}.get(settings.model, nn.Identity)
        self.along_time = along(settings.hidden)

    def forward(self, inputs: Inputs) -> Patterns:
        h = self.backbone(inputs)
        if self.dida is not None:
            h_inv, h_var = self.dida.split(h, inputs)
            if self.dida_against is None or inputs.against is None:
                return h_inv, h_var
            more_inv, more_var = self.dida_against.split(h, inputs.against)
            return h_inv + more_inv, h_var + more_var
        if not inputs.shards.snapshots:
            h = h[:0]
        return self.along_time(inputs.shards.by_node(h)), None


def spectrum_mask(settings: Settings, window: int | None) -> sk.nn.SpectralFilter | None:
    if settings.model != "sild" or not settings.mask:
        return None
    return sk.nn.SpectralFilter(settings.hidden, tau=settings.tau, window=window)
