"""The float64 scratch that the invariance loss's forward pass leaves for its backward pass."""

import torch
from torch import Tensor

# The most that any kernel keeps: values for each variant logit, and values about them all.
_PER_GATE, _HEADER = 4, 8


def blank(variant_logits: Tensor) -> Tensor:
    size = _PER_GATE * variant_logits.numel() + _HEADER
    return variant_logits.new_empty(size, dtype=torch.float64)


def gates_in(state: Tensor) -> int:
    """The number of variant logits that `state` was made for."""
    return (state.shape[0] - _HEADER) // _PER_GATE
