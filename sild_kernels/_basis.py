"""The Fourier basis that the spectral kernels multiply by."""

import functools
import math

import torch
from torch import Tensor


def _compute(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    time = torch.arange(length, device=device)
    turns = torch.outer(time[: length // 2 + 1], time) % length
    angle = turns.double() * (2 * math.pi / length)
    sine = angle.sin().masked_fill_(2 * turns == length, 0)
    return (torch.stack([angle.cos(), -sine]) / math.sqrt(length)).to(dtype)


_cached = functools.lru_cache(maxsize=32)(_compute)


def fourier_basis(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`[2, K, length]`: the real and imaginary parts of the orthonormal `rfft` matrix."""
    # Only the default stream shares tables. Another stream could read one before it is written,
    # and a CUDA graph, which is always captured on another, must own the memory that it reads.
    side = device.type == "cuda" and (
        torch.cuda.current_stream(device) != torch.cuda.default_stream(device)
    )
    return (_compute if side else _cached)(length, dtype, device)
