"""The invariance loss: binary over edges and negatives, or over the training nodes' classes."""

import torch
from torch.utils.checkpoint import checkpoint

import sild_kernels as sk
from bench.peers.losses import mixed_losses
from bench.spec import Candidate, Case, Context, Function, Op, Target

_TRAINING_SHARE = 0.4
_EXACT_ELEMENTS = 2**20  # mixed logits at a time in float64
# The gradient shrinks as 1 / P. This loss scale keeps it inside float16's range.
_LOSS_SCALE = 2.0**13


def setup(context: Context) -> Case:
    samples, classes = context.workload.samples, context.workload.classes
    if classes:
        count, tail = max(1, round(context.shape[1] * _TRAINING_SHARE)), [classes]
        target = torch.randint(classes, (count,), device=context.device)
    else:
        count, tail = 2 * context.graph.edges, []
        target = (torch.arange(count, device=context.device) < count // 2).to(context.dtype)
    variant = context.randn(samples, *tail)
    return Case(
        context,
        {"P": count, "S": samples, **({"C": classes} if classes else {})},
        [context.randn(count, *tail, std=2.0)],
        extras={"variant": variant, "target": target},
        other_bytes=variant.nbytes + target.nbytes,
        upstream_std=_LOSS_SCALE,
    )


def ours(case: Case) -> Function:
    variant, target = case.extras["variant"], case.extras["target"]
    return lambda logits: sk.invariance_loss(logits, variant, target, validate=False)


def broadcast(case: Case) -> Function:
    variant, target = case.extras["variant"], case.extras["target"]
    return lambda logits: mixed_losses(logits, variant, target).var()


def exact(case: Case) -> Function:
    pieces = case.extras["variant"].split(max(1, _EXACT_ELEMENTS // case.inputs[0].numel()))
    target = case.extras["target"]
    return lambda logits: torch.cat(
        [checkpoint(mixed_losses, logits, piece, target, use_reentrant=False) for piece in pieces]
    ).var()


_PEER = Candidate("PyTorch", broadcast)

OPS = [
    Op(
        "invariance_loss",
        setup,
        ours,
        peers=[_PEER.compile(quick=True), _PEER],
        today=broadcast,
        exact=exact,
        target=Target(cpu=20, gpu=3),
    )
]
