"""Scores of every edge and, on the link workloads, of as many random pairs."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import sild_kernels as sk
from bench.spec import Candidate, Case, Context, Function, Op

_EXACT_ELEMENTS = 2**24  # gathered at a time in float64


def setup(context: Context) -> Case:
    steps, nodes, width = context.shape
    pairs = context.graph.block_diagonal()
    if not context.workload.classes:
        negatives = pairs - pairs % nodes + torch.randint_like(pairs, nodes)
        pairs = torch.cat([pairs, negatives], dim=1)
    a, b = (context.randn(steps * nodes, width) for _ in range(2))
    return Case(
        context,
        {"M": len(a), "P": pairs.shape[1], "F": width, **context.degrees},
        [a, b],
        extras={"pairs": pairs},
        other_bytes=pairs.nbytes,
        row_bytes=pairs.numel() * a[0].nbytes,
    )


def ours(case: Case) -> Function:
    return lambda a, b: sk.edge_dot(a, b, case.extras["pairs"], validate=False)


def _dot(a: Tensor, b: Tensor, pairs: Tensor) -> Tensor:
    return (a.index_select(0, pairs[0]) * b.index_select(0, pairs[1])).sum(1)


def gather(case: Case) -> Function:
    pairs = case.extras["pairs"]
    pairs = pairs.long() if pairs.is_cpu else pairs  # the CPU's threaded backward needs int64
    return lambda a, b: _dot(a, b, pairs)


def exact(case: Case) -> Function:
    size = max(_EXACT_ELEMENTS // case.context.workload.width, len(case.inputs[0]))
    pieces = case.extras["pairs"].long().split(size, dim=1)
    return lambda a, b: torch.cat([checkpoint(_dot, a, b, p, use_reentrant=False) for p in pieces])


_GATHER = Candidate("index_select", gather)

OPS = [Op("edge_dot", setup, ours, [_GATHER.compile(), _GATHER], gather, exact)]
