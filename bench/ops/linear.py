"""A layer's dense half, from 2D features to D with a term for each row and a ReLU."""

import torch

import sild_kernels as sk
from bench.spec import Candidate, Case, Context, Function, Op


def setup(context: Context) -> Case:
    steps, nodes, width = context.shape
    rows = steps * nodes
    weight = context.randn(width, 2 * width, std=width**-0.5)
    inputs = [context.randn(rows, 2 * width), weight, context.randn(rows, width)]
    return Case(context, {"rows": rows, "D": width}, inputs)


def ours(case: Case) -> Function:
    return lambda x, weight, own: sk.linear(x, weight, own, relu=True)


def addmm(case: Case) -> Function:
    return lambda x, weight, own: torch.addmm(own, x, weight.T).relu_()


_ADDMM = Candidate("addmm", addmm)

OPS = [
    Op(
        "linear",
        setup,
        ours,
        peers=[_ADDMM, _ADDMM.compile()],
        today=addmm,
        exact=addmm,
        kinked=True,
    )
]
