"""SILD's disentangled spectrum mask as a layer."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from .. import _checks
from ..spectral import spectral_filter, spectral_split

# A gate's logit is this many times its parameter. Adam moves every parameter at the same pace,
# and a gate must be able to shut before the layers behind it have learned to rely on it.
_GATE_PACE = 20.0


def _log_gate(weight: Tensor) -> Tensor:
    """The widest gate stays half open, or under a cosine score a price would shut them all."""
    logs = nn.functional.logsigmoid(_GATE_PACE * weight)
    widest = logs.amax() + math.log(2)
    # New gates sit on the bound, where `clamp` passes a gradient in some releases of torch only.
    return logs - widest * (widest <= 0)


class SpectralFilter(nn.Module):
    """`spectral_filter` with its two-layer MLP: maps `[..., T, N, channels]` to two such parts.

    Args:
        channels: D.
        hidden: The MLP's width, by default `channels`.
        tau: The mask's temperature.
        window: Makes the filter causal, as for `spectral_filter`.
        gates: Learns a gate for each of this many frequencies: `T // 2 + 1`, or with a window
            `window // 2 + 1`. Add `openness()` to the loss to shut those that are not needed.

    Examples:
        >>> import torch
        >>> h_inv, h_var = SpectralFilter(4, window=3)(torch.ones(6, 2, 4))
        >>> torch.allclose(h_inv + h_var, torch.ones(6, 2, 4))
        True
        >>> SpectralFilter(4, window=3, gates=2).gate.tolist()
        [0.5, 0.5]
    """

    gate_weight: nn.Parameter | None

    def __init__(
        self,
        channels: int,
        hidden: int | None = None,
        tau: float = 1.0,
        window: int | None = None,
        gates: int = 0,
    ) -> None:
        super().__init__()
        self.tau, self.window = tau, window
        hidden = channels if hidden is None else hidden
        self.lin1 = nn.Linear(2 * channels, hidden)
        self.lin2 = nn.Linear(hidden, 1)
        weight = nn.Parameter(torch.zeros(gates)) if _checks.count("gates", gates) else None
        self.register_parameter("gate_weight", weight)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._parameters.setdefault("gate_weight", None)  # Older pickles have no gates.

    def reset_parameters(self) -> None:
        """Draws the weights afresh, and leaves each gate half open."""
        self.lin1.reset_parameters()
        self.lin2.reset_parameters()
        if self.gate_weight is not None:
            nn.init.zeros_(self.gate_weight)

    @property
    def gate(self) -> Tensor | None:
        """`[gates]`, from 0 to 1, with the widest at least 1/2; or None if there are none."""
        return None if self.gate_weight is None else _log_gate(self.gate_weight).exp()

    def openness(self) -> Tensor:
        """The sum of the gates' square roots: about how many are open. With no gates it is 0.

        As a price, the root favours a few gates that are wide open over many that are ajar.
        """
        if self.gate_weight is None:
            return self.lin2.bias.new_zeros(())
        return (_log_gate(self.gate_weight) / 2).exp().sum()

    def _mlp(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.lin1.weight, self.lin1.bias, self.lin2.weight, self.lin2.bias

    def forward(
        self, h: Tensor, index: Tensor | None = None, *, validate: bool = True
    ) -> tuple[Tensor, Tensor]:
        """`h_inv` and `h_var`, in the shape of `h`, or `[Q, channels]` for an `index` `[W, Q]`."""
        return spectral_filter(
            h, *self._mlp(), self.tau, self.window, gate=self.gate, index=index, validate=validate
        )

    def split(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The two masked spectra of all of `h`, complex `[..., K, N, channels]`."""
        return spectral_split(h, *self._mlp(), self.tau, gate=self.gate)

    def extra_repr(self) -> str:
        gates = "" if self.gate_weight is None else f", gates={len(self.gate_weight)}"
        return f"tau={self.tau}, window={self.window}{gates}"
