"""SILD's two heads: link scores from the filtered trajectories, and classes from the spectra."""

from typing import cast

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.history import PAIR_FEATURES, by_name
from ..graphs.rows import RowLookup
from ..settings import Settings
from .cells import Cells
from .encoder import Encoder, Patterns, spectrum_mask

_PAIR_HIDDEN, _CLASS_HIDDEN = 16, 64


class _Mlp(nn.Sequential):
    def __init__(self, width_in: int, hidden: int, width_out: int) -> None:
        super().__init__(nn.Linear(width_in, hidden), nn.ReLU(), nn.Linear(hidden, width_out))

    def forward(self, x: Tensor) -> Tensor:
        first, _, last = cast(list[nn.Linear], self)
        return sk.linear(sk.linear(x, first.weight, first.bias, relu=True), last.weight, last.bias)


class PairPrior(nn.Module):
    """A pair's logit from its history. It starts as the best untrained predictor, because a small
    graph has too few links to learn that from nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.direct = nn.Linear(len(PAIR_FEATURES), 1)
        self.mlp = _Mlp(len(PAIR_FEATURES), _PAIR_HIDDEN, 1)
        with torch.no_grad():
            for weights in (self.direct.weight, *self.mlp[-1].parameters()):
                weights.zero_()
            by_name(self.direct.weight)["recent links"].fill_(4.0)
            by_name(self.direct.weight)["common neighbours"].fill_(0.5)
            self.direct.bias.fill_(-1)

    def forward(self, features: Tensor) -> Tensor:
        return sk.linear(features, self.direct.weight, self.direct.bias) + self.mlp(features)


class LinkModel(nn.Module):
    """Scores the links of snapshot t + 1 from the snapshots up to t."""

    def __init__(
        self, settings: Settings, num_features: int, directed: bool, two_ways: bool = False
    ) -> None:
        super().__init__()
        self.encoder = Encoder(settings, num_features, two_ways)
        # The filter must be causal: over all T, it would show each snapshot its own labels.
        self.filter = spectrum_mask(settings, settings.window, causal=True)
        self.window = 1 if self.filter is None else settings.window
        self.as_target = nn.Linear(settings.hidden, settings.hidden) if directed else None
        self.scale = (
            nn.Parameter(torch.tensor(settings.scale)) if settings.score == "cosine" else None
        )
        self.prior = PairPrior() if settings.pair_features else None

    def embed(self, cells: Cells) -> Patterns:
        """The invariant and the variant rows, `[U, D]`. Cell q's is row `cells.place[q]`."""
        h_inv, h_var = self.encoder(cells)  # Eq. 1
        if self.filter is None:
            return h_inv, h_var
        if cells.grid is None:
            return self.filter(h_inv, index=cells.index, validate=False)  # Eq. 2 to 6
        h_inv, h_var = self.filter(cells.grid(h_inv))
        return h_inv.flatten(0, 1), h_var.flatten(0, 1)

    def score(self, rows: Tensor, pairs: Tensor, features: Tensor | None = None) -> Tensor:
        """`[P]` logits for pairs of rows."""
        if self.as_target is not None:
            pairs = torch.stack([pairs[0], pairs[1] + len(rows)])
            rows = torch.cat([rows, self.as_target(rows)])
        if self.scale is None:
            logits = sk.edge_dot(rows, rows, pairs, validate=False)
        else:  # The norms are two more dot products for each pair, far fewer than the rows.
            three = torch.cat([pairs, pairs.flatten().expand(2, -1)], 1)
            dot, one, other = sk.edge_dot(rows, rows, three, validate=False).unflatten(0, (3, -1))
            logits = self.scale * dot * (one * other + 1e-12).rsqrt()
        if features is None or self.prior is None:
            return logits
        return logits + self.prior(features)[:, 0]


class NodeModel(nn.Module):
    """Classifies a node from a window of its trajectory."""

    def __init__(
        self,
        settings: Settings,
        num_features: int,
        classes: int,
        window: int,
        two_ways: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = Encoder(settings, num_features, two_ways)
        self.filter = spectrum_mask(settings, window, causal=False)
        self.spectral = self.encoder.kind.spectral
        self.window = window if self.spectral else 1  # A baseline's last state sums up its past.
        width = settings.hidden * (2 * (window // 2 + 1) if self.spectral else 1)
        self.f_inv = _Mlp(width, _CLASS_HIDDEN, classes)
        has_variant = self.filter is not None or self.encoder.kind.splits
        self.f_var = _Mlp(width, _CLASS_HIDDEN, classes) if has_variant else None

    def forward(self, cells: Cells, windows: RowLookup, variant: bool = False) -> Patterns:
        """`[L, classes]` logits of f_I and f_V. `windows` is `cells.windows()`."""

        def flat(z: Tensor) -> Tensor:
            return (torch.view_as_real(z) if z.is_complex() else z).transpose(0, 1).flatten(1)

        h, h_var = self.encoder(cells)  # Eq. 1
        z_inv, z_var = windows(h), None if h_var is None else windows(h_var)
        if self.filter is not None:
            z_inv, z_var = self.filter.split(z_inv)  # Eq. 2 to 5
        elif self.spectral:
            z_inv = torch.fft.rfft(z_inv, dim=0, norm="ortho")
        logits = self.f_inv(flat(z_inv))  # Eq. 7
        if z_var is None or self.f_var is None or not variant:
            return logits, None
        return logits, self.f_var(flat(z_var.detach()))  # Eq. 10 trains only f_V on these.
