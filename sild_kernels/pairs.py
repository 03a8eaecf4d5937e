"""Scores for pairs of nodes."""

import torch
from torch import Tensor

from . import _checks
from ._backend import cast
from ._gather import dot


def edge_dot(a: Tensor, b: Tensor, pairs: Tensor, *, validate: bool = True) -> Tensor:
    """`out[p] = <a[pairs[0, p]], b[pairs[1, p]]>`, with no `[P, F]` tensor in between.

    Args:
        a: `[M, F]`.
        b: `[M', F]`. Passing `a` itself halves the work of the backward pass.
        pairs: `[2, P]`, int32 or int64.
        validate: Check the ids, which synchronises with a GPU. Without the check, a pair that
            is out of range scores NaN.

    Returns:
        `[P]`.

    Examples:
        >>> a = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> edge_dot(a, a, torch.tensor([[0, 0], [0, 1]]))
        tensor([ 5., 11.])
    """
    _checks.tensor("a", a)
    _checks.shape("a", a, "M", "F")
    _checks.companion("b", b, "a", a)
    _checks.shape("b", b, "M", a.shape[1])
    _checks.index_pairs("pairs", pairs, "P")
    _checks.device("pairs", pairs, "a", a.device)
    if max(a.shape[0], b.shape[0], 2 * pairs.shape[1]) > _checks.MAX_INDEX:
        raise ValueError(
            f"edge_dot takes under 2^31 rows and 2^30 pairs, got {a.shape[0]} and {b.shape[0]} "
            f"rows and {pairs.shape[1]} pairs"
        )
    dtype, pairs = torch.promote_types(a.dtype, b.dtype), _checks.plain(pairs)
    return cast(dot(cast(a, dtype), None if a is b else cast(b, dtype), pairs, validate), dtype)
