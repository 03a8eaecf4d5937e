"""The Fourier basis that the spectral kernels multiply by."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor


def _compute(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    time = torch.arange(length, device=device)
    turns = torch.outer(time[: length // 2 + 1], time) % length
    angle = turns.double() * (2 * math.pi / length)
    sine = angle.sin().masked_fill_(2 * turns == length, 0)
    return (torch.stack([angle.cos(), -sine]) / math.sqrt(length)).to(dtype)


_on_cpu = functools.lru_cache(maxsize=32)(_compute)
# Never dropped, since a CUDA graph may read one. The fused lengths are short, so they stay small.
_on_gpus: dict[tuple[int, torch.dtype, torch.device], Tensor] = {}


def fourier_basis(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """`[2, K, length]`: the real and imaginary parts of the orthonormal `rfft` matrix."""
    if device.type == "cpu":
        return _on_cpu(length, dtype, device)
    key = length, dtype, device
    if key not in _on_gpus:
        if torch.get_device_module(device).is_current_stream_capturing():
            return _compute(*key)  # A capture with no warm-up cannot copy from the host.
        # The copy blocks, so any stream may read the table. It is made on another thread because
        # `torch.compile` sends this one's allocations to a CUDA graph's pool while it warms up.
        with ThreadPoolExecutor(1) as thread:
            table = _on_cpu(length, dtype, torch.device("cpu"))
            _on_gpus[key] = thread.submit(table.to, device).result()
    return _on_gpus[key]
