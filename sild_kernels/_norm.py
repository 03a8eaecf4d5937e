"""Normalises the edge weights of a snapshot graph, differentiably and repeatably."""

from typing import Any

import torch
from torch import Tensor

from ._gather import dot, gather
from ._library import define
from .graph import SnapshotGraph

NORMS = ("mean", "gcn", "cheb", "cheb_rw")


class DegreeZeroError(ValueError):
    """Its arguments are a snapshot and a node."""

    def __str__(self) -> str:
        snapshot, node = self.args
        return (
            f"norm='gcn' divides by the degree of each source, but node {node} has degree zero "
            f"in snapshot {snapshot}: pass self_loops=True, or add the reverse edges"
        )


def _check(
    weight: Tensor, degree: Tensor, source: Tensor, nodes: int, name: str, norm: str
) -> Tensor:
    if not (good := weight >= 0).all():
        raise ValueError(f"norm={norm!r} needs {name} >= 0, got {weight[~good][0].item()}")
    if norm == "gcn" and (empty := (degree == 0)[source]).any():
        raise DegreeZeroError(*divmod(int(source[empty][0]), nodes))
    return degree.clone()


def _check_backward(ctx: Any, grad: Tensor) -> tuple:
    return None, grad, None, None, None, None


def _check_tangent(op: Any, inputs: tuple, tangents: tuple) -> list[Tensor]:
    (weight, _, source, nodes, name, _), (_, d_degree, *_) = inputs, tangents
    return [op(weight, d_degree, source, nodes, name, "mean")]  # which takes any degree


# Returns `degree`. As an op, the check also runs inside a compiled graph.
_checked_degree = define(
    "checked_degree(Tensor weight, Tensor degree, Tensor source, SymInt nodes, str name, str norm)"
    " -> Tensor",
    _check,
    lambda weight, degree, *rest: torch.empty_like(degree),
    backward=_check_backward,
    tangent=_check_tangent,
)


def normalise(weight: Tensor, graph: SnapshotGraph, name: str, validate: bool = True) -> Tensor:
    """`weight`, `[E]` in the order of the graph's `_csr`, under the graph's norm."""
    if (norm := graph.norm) is None:
        return weight
    pairs = graph._pairs()
    target, source = pairs
    ones = weight.new_ones(1).expand(graph.num_snapshots, graph.num_nodes, 1)
    is_laplacian, csr, summed = norm.startswith("cheb"), list(graph._csr), weight
    if is_laplacian:  # PyG's ignores loops, and takes each node's degree as a source.
        weight = weight.masked_fill(target == source, 0)
        csr, summed = list(graph._csr_t), weight.index_select(0, graph._position)
    degree = gather(ones, summed, None, csr, csr, None).flatten()
    if validate:
        degree = _checked_degree(weight, degree, source, graph.num_nodes, name, norm)
    else:
        weight = weight.masked_fill(weight < 0, torch.nan)
    empty = (degree == 0)[:, None]
    scale = degree[:, None].masked_fill(empty, 1).pow(-0.5 if norm in ("gcn", "cheb") else -1)
    target_scale = ones.flatten(0, 1) if norm == "cheb_rw" else scale.masked_fill(empty, 0)
    unusable = torch.nan if norm == "gcn" else 0
    source_scale = ones.flatten(0, 1) if norm == "mean" else scale.masked_fill(empty, unusable)
    weight = weight * dot(target_scale, source_scale, pairs, False)
    return -weight if is_laplacian else weight
