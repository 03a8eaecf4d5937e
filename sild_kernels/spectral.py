"""SILD's spectral filter (Eq. 2 to 6): Fourier transform, learned mask and inverse in one pass."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import _backend, _batch, _checks, _cpu_tiles, reference
from ._backend import accumulator, cast
from ._mlp import Mlp
from ._spectral_ops import apply_filter, apply_indexed, apply_mask, check_index, kernels


def _check_signal(h: Tensor) -> None:
    _checks.tensor("h", h)
    if h.dim() < 3:
        _checks.shape("h", h, "...", "T", "N", "D")
    if h.shape[-3] == 0:
        raise ValueError(f"h must hold at least one snapshot, got shape {list(h.shape)}")


def _checked(mlp: Mlp, tau: float, h: Tensor, length: int) -> Mlp:
    """The parameters in the accumulator's dtype, for transforms of `length` steps."""
    for name, value in zip(Mlp._fields, mlp, strict=True):
        if name != "gate" or value is not None:
            _checks.companion(name, value, "h", h)
    _checks.shape("w1", mlp.w1, "hidden", 2 * h.shape[-1])
    _checks.shape("b1", mlp.b1, mlp.w1.shape[0])
    _checks.shape("w2", mlp.w2, 1, mlp.w1.shape[0])
    _checks.shape("b2", mlp.b2, 1)
    if mlp.gate is not None:
        _checks.shape("gate", mlp.gate, length // 2 + 1)
    _checks.positive("tau", tau)
    values: list = [None if each is None else cast(each, accumulator(h.dtype)) for each in mlp]
    return Mlp(*values)


def _in_batch(op: Callable[..., Any], h: Tensor, *others: Any) -> Any:
    """Calls `op` with the members of the batch as more nodes."""
    batch, nodes = h.shape[:-3], h.shape[-2]
    out = op(_batch.fold(h, batch, rank=3, axis=1), *others)
    if isinstance(out, Tensor):
        return _batch.unfold(out, batch, 1, nodes)
    return tuple(_batch.unfold(part, batch, 1, nodes) for part in out)


def _fused(h: Tensor, hidden: int, window: int) -> bool:
    """Whether a kernel takes this input. The others go through `torch.fft`."""
    path, length = _backend.dense_path(h.device), window or h.shape[0]
    if path == "reference" or h.numel() == 0:
        return False
    if path == "cpu":
        return _cpu_tiles.fits(length, window)
    itemsize, shared = accumulator(h.dtype).itemsize, _backend.shared_bytes(h.device)
    return kernels(h.device).fits(length, h.shape[-1], hidden, window, itemsize, shared)


def _filter_indexed(
    h: Tensor, index: Tensor, mlp: Mlp, tau: float, window: int | None, validate: bool
) -> tuple[Tensor, Tensor]:
    _checks.tensor("h", h)
    _checks.shape("h", h, "R", "D")
    _checks.tensor("index", index, _checks.INDICES)
    _checks.shape("index", index, "W" if window is None else window, "Q")
    _checks.device("index", index, "h", h.device)
    if index.shape[0] == 0 or max(index.numel(), h.shape[0]) > _checks.MAX_INDEX:
        raise ValueError(
            "index must have at least one step and under 2^31 entries, and h under 2^31 rows; "
            f"got the shapes {list(index.shape)} and {list(h.shape)}"
        )
    index, mlp = _checks.plain(index), _checked(mlp, tau, h, index.shape[0])
    if mlp.w1.shape[0] and index.shape[1] and _fused(h, mlp.w1.shape[0], index.shape[0]):
        return apply_indexed(h, index, *mlp, float(tau), validate)
    if validate:
        check_index(index, h.shape[0])
    w1, b1, w2, b2, gate = mlp
    return reference.spectral_filter(h, w1, b1, w2, b2, tau, gate=gate, index=index)


def spectral_filter(
    h: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    tau: float = 1.0,
    window: int | None = None,
    *,
    gate: Tensor | None = None,
    index: Tensor | None = None,
    validate: bool = True,
) -> tuple[Tensor, Tensor]:
    """Splits each node's trajectory into its invariant and its variant part.

    With `Z = rfft(h, dim=0, norm="ortho")` and `M = w2 @ relu(w1 @ [Re Z, Im Z] + b1) + b2`,
    `h_inv = irfft(gate * sigmoid(M / tau) * Z)` and `h_var = h - h_inv`.

    Args:
        h: `[..., T, N, D]`.
        w1: `[hidden, 2 * D]`, as in `nn.Linear`.
        b1: `[hidden]`.
        w2: `[1, hidden]`.
        b2: `[1]`.
        tau: The mask's temperature.
        window: Makes the filter causal: `out[t]` is the last sample of the filter applied to the
            `window` snapshots that end at t, with zeros before the first.
        gate: `[K]`, a factor on each frequency's mask, by default 1. The MLP cannot tell the
            frequencies apart; this can. With a window of W steps, K is `W // 2 + 1`.
        index: `[W, Q]`, int32 or int64. Then `h` is a table `[R, D]`, and window q is the rows
            `index[:, q]`, oldest first, with zeros where the index is negative. The results are
            `[Q, D]`: the last sample of each filtered window.
        validate: Check that `index` is below R, which synchronises with a GPU. Without the
            check, a window with a larger one gives NaN.

    Returns:
        `h_inv` and `h_var`, both in the dtype of `h`, and in its shape unless there is an index.

    Examples:
        >>> h, w1, w2 = torch.full((4, 1, 1), 6.0), torch.zeros(3, 2), torch.zeros(1, 3)
        >>> h_inv, h_var = spectral_filter(h, w1, torch.zeros(3), w2, torch.zeros(1))
        >>> h_inv.flatten()
        tensor([3., 3., 3., 3.])
        >>> table, index = torch.tensor([[4.0], [8.0]]), torch.tensor([[0, -1], [1, 1]])
        >>> mlp, means_only = (w1, torch.zeros(3), w2, torch.zeros(1)), torch.tensor([1.0, 0.0])
        >>> spectral_filter(table, *mlp, gate=means_only, index=index)[0].flatten()
        tensor([3.0000, 2.0000])
    """
    size = 0 if window is None else _checks.count("window", window, 1)
    if index is not None:
        return _filter_indexed(h, index, Mlp(w1, b1, w2, b2, gate), tau, window, validate)
    _check_signal(h)
    parameters = _checked(Mlp(w1, b1, w2, b2, gate), tau, h, size or h.shape[-3])
    if h.dim() > 3:
        return _in_batch(partial(spectral_filter, gate=gate), h, w1, b1, w2, b2, tau, window)
    if w1.shape[0] and _fused(h, w1.shape[0], size):
        return apply_filter(h, *parameters, float(tau), size, False)
    return reference.spectral_filter(h, w1, b1, w2, b2, tau, window, gate=gate)


def spectral_split(
    h: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    tau: float = 1.0,
    *,
    gate: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`spectral_filter` without the inverse transform: the two masked spectra (Eq. 5).

    It takes the arguments of `spectral_filter`, except `window`, `index` and `validate`.

    Returns:
        `z_inv` and `z_var`, both `[..., K, N, D]`: complex128 if `h` is float64, else complex64.

    Examples:
        >>> h, w1, w2 = torch.full((4, 1, 1), 6.0), torch.zeros(3, 2), torch.zeros(1, 3)
        >>> spectral_split(h, w1, torch.zeros(3), w2, torch.zeros(1))[0].abs().round().flatten()
        tensor([6., 0., 0.])
    """
    _check_signal(h)
    parameters = _checked(Mlp(w1, b1, w2, b2, gate), tau, h, h.shape[-3])
    if h.dim() > 3:
        return _in_batch(partial(spectral_split, gate=gate), h, w1, b1, w2, b2, tau)
    if w1.shape[0] and _fused(h, w1.shape[0], 0):
        z_inv, z_var = apply_filter(h, *parameters, float(tau), 0, True)
        return torch.view_as_complex(z_inv), torch.view_as_complex(z_var)
    return reference.spectral_split(h, w1, b1, w2, b2, tau, gate=gate)


def spectral_mask(h: Tensor, mask: Tensor) -> Tensor:
    """`irfft(mask * rfft(h, dim=0), n=T, dim=0)` with the caller's own real mask.

    Args:
        h: `[..., T, N, D]`.
        mask: Three axes that broadcast to `[K, N, D]`.

    Returns:
        The shape and dtype of `h`.

    Examples:
        >>> h = torch.tensor([1.0, 3.0, 1.0, 3.0]).view(4, 1, 1)
        >>> spectral_mask(h, torch.tensor([1.0, 0.0, 0.0]).view(3, 1, 1)).flatten()
        tensor([2., 2., 2., 2.])
    """
    _check_signal(h)
    _checks.companion("mask", mask, "h", h)
    full = [h.shape[-3] // 2 + 1, *h.shape[-2:]]
    if mask.dim() != 3 or any(n != 1 and n != m for n, m in zip(mask.shape, full, strict=True)):
        raise ValueError(
            f"mask must have three axes that broadcast to [K, N, D] = {full}, got "
            f"{list(mask.shape)}; one value per frequency is mask.view(-1, 1, 1)"
        )
    if h.dim() > 3:
        shared = mask if mask.shape[1] == 1 else _batch.fold(mask, h.shape[:-3], rank=3, axis=1)
        return _in_batch(spectral_mask, h, shared)
    if _fused(h, 0, 0):
        return apply_mask(h, cast(mask, accumulator(h.dtype)))
    return reference.spectral_mask(h, mask)
