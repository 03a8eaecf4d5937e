"""A layer's dense half: the linear map, an added term and the ReLU."""

import torch
from torch import Tensor

from . import _checks
from ._backend import cast
from ._projection import project


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """`x @ weight.T + bias`, then a ReLU if asked.

    On many narrow rows all of it is one pass, and so are its gradients. Other shapes go to BLAS.

    Args:
        x: `[..., F]`.
        weight: `[D, F]`, as in `nn.Linear`.
        bias: `[D]`, or `[..., D]` with a term for each row, such as a layer's root term.
        relu: Rectify the result.

    Returns:
        `[..., D]`, in the dtype of `x`, under autocast too.

    Examples:
        >>> x, own = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([[-5.0], [1.0]])
        >>> linear(x, torch.ones(1, 2), own, relu=True)
        tensor([[0.],
                [8.]])
    """
    _checks.tensor("x", x)
    _checks.companion("weight", weight, "x", x)
    if x.dim() == 0:
        raise ValueError("x must have shape [..., F], got []")
    _checks.shape("weight", weight, "D", x.shape[-1])
    if bias is not None:
        _checks.companion("bias", bias, "x", x)
        _checks.shape("bias", bias, *(x.shape[:-1] if bias.dim() > 1 else ()), weight.shape[0])
        bias = cast(bias, x.dtype)
    weight = cast(weight, x.dtype)
    if x.is_meta or not torch.is_autocast_enabled(x.device.type):
        return project(x, weight, bias, relu=relu)[0]
    with torch.autocast(x.device.type, enabled=False):
        return project(x, weight, bias, relu=relu)[0]
