"""SILD's disentangled spectrum mask as a layer."""

from torch import Tensor, nn

from ..spectral import spectral_filter, spectral_split


class SpectralFilter(nn.Module):
    """`spectral_filter` with its two-layer MLP: maps `[..., T, N, channels]` to two such parts.

    Args:
        channels: D.
        hidden: The MLP's width, by default `channels`.
        tau: The mask's temperature.
        window: Makes the filter causal, as for `spectral_filter`.

    Examples:
        >>> import torch
        >>> h_inv, h_var = SpectralFilter(4, window=3)(torch.ones(6, 2, 4))
        >>> torch.allclose(h_inv + h_var, torch.ones(6, 2, 4))
        True
    """

    def __init__(
        self, channels: int, hidden: int | None = None, tau: float = 1.0, window: int | None = None
    ) -> None:
        super().__init__()
        self.tau, self.window = tau, window
        hidden = channels if hidden is None else hidden
        self.lin1 = nn.Linear(2 * channels, hidden)
        self.lin2 = nn.Linear(hidden, 1)

    def reset_parameters(self) -> None:
        """Draws the weights afresh."""
        self.lin1.reset_parameters()
        self.lin2.reset_parameters()

    def _mlp(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.lin1.weight, self.lin1.bias, self.lin2.weight, self.lin2.bias

    def forward(
        self, h: Tensor, index: Tensor | None = None, *, validate: bool = True
    ) -> tuple[Tensor, Tensor]:
        """`h_inv` and `h_var`, in the shape of `h`, or `[Q, channels]` for an `index` `[W, Q]`."""
        mlp = self._mlp()
        return spectral_filter(h, *mlp, self.tau, self.window, index=index, validate=validate)

    def split(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The two masked spectra of all of `h`, complex `[..., K, N, channels]`."""
        return spectral_split(h, *self._mlp(), self.tau)

    def extra_repr(self) -> str:
        return f"tau={self.tau}, window={self.window}"
