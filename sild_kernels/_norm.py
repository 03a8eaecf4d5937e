"""Normalises the edge weights of a snapshot graph, differentiably and repeatably."""

from typing import Any

import torch
from torch import Tensor

from . import _csr
from ._gather import dot, gather
from ._library import define


def _check(
    weight: Tensor, degree: Tensor, source: Tensor, nodes: int, name: str, norm: str
) -> Tensor:
    if not (good := weight >= 0).all():
        raise ValueError(f"norm={norm!r} needs {name} >= 0, got {weight[~good][0].item()}")
    if norm == "gcn" and (empty := (degree == 0)[source]).any():
        snapshot, node = divmod(int(source[empty][0]), nodes)
        raise ValueError(
            f"norm='gcn' divides by the degree of each source, but node {node} has degree zero "
            f"in snapshot {snapshot}: pass self_loops=True, or add the reverse edges"
        )
    return degree.clone()


def _check_backward(ctx: Any, grad: Tensor) -> tuple:
    return None, grad, None, None, None, None


# Returns `degree`. As an op, the check also runs inside a compiled graph.
_checked_degree = define(
    "checked_degree(Tensor weight, Tensor degree, Tensor source, SymInt nodes, str name, str norm)"
    " -> Tensor",
    _check,
    lambda weight, degree, *rest: torch.empty_like(degree),
    backward=_check_backward,
)


def normalise(
    weight: Tensor,  # [E], in the order of `csr`
    csr: _csr.Csr,
    shape: tuple[int, int],  # T and N
    norm: str,
    name: str,
    validate: bool = True,
) -> Tensor:
    ones = weight.new_ones(1).expand(*shape, 1)
    degree = gather(ones, weight, None, list(csr), list(csr), None).flatten()
    pairs = _csr.pairs_of(csr, *shape)
    if validate:
        degree = _checked_degree(weight, degree, pairs[1], shape[1], name, norm)
    else:
        weight = weight.masked_fill(weight < 0, torch.nan)
    empty = degree == 0
    scale = degree.masked_fill(empty, 1).pow(-1 if norm == "mean" else -0.5)[:, None]
    target_scale = scale.masked_fill(empty[:, None], 0)
    source_scale = (
        ones.flatten(0, 1) if norm == "mean" else scale.masked_fill(empty[:, None], torch.nan)
    )
    return weight * dot(target_scale, source_scale, pairs, False)
