"""Link-Synthetic (SILD, Appendix D.2): Collab plus features that give away some future links."""

import dataclasses
import math
from pathlib import Path

import torch
from torch import Tensor

import sild_kernels as sk

from ..graphs.dynamic import LinkData
from ..graphs.sampling import NegativeSampler
from . import collab
from .cache import cached

WIDTH = 32
TEST_SHARE, SWING = 0.1, 0.05  # The share of true links in the test snapshots; sigma before them.
_STEPS, _RATE, _START = 50, 0.05, 0.1  # Enough for the embeddings to reconstruct their links.


def _spurious_features(data: LinkData, shift: float) -> Tensor:
    """`[T, N, WIDTH]`: embeddings of a mix of true and false links of each next snapshot."""
    graph, span = data.graph, range(1, data.graph.num_snapshots)
    links, before, _ = graph.between(span)
    sampler = NegativeSampler(graph, span, data.negatives, before)
    share = torch.tensor(
        [shift + SWING * math.cos(t - 1) if t < data.test_start else TEST_SHARE for t in span]
    )
    offset = before * graph.num_nodes
    shown = torch.where(torch.rand(len(before)) < share[before], links, sampler.draw()) + offset
    target = (torch.arange(2 * len(before)) < len(before)).float()
    x = (torch.randn(graph.num_snapshots * graph.num_nodes, WIDTH) * _START).requires_grad_()
    optimiser = torch.optim.Adam([x], lr=_RATE, fused=True)
    for _ in range(_STEPS):
        optimiser.zero_grad()
        logits = sk.edge_dot(x, x, torch.cat([shown, sampler.draw() + offset], 1))
        torch.nn.functional.binary_cross_entropy_with_logits(logits, target).backward()
        optimiser.step()
    return x.detach().view(graph.num_snapshots, graph.num_nodes, WIDTH)


def link_synthetic(data: LinkData, shift: float) -> LinkData:
    def compute() -> Tensor:
        with torch.random.fork_rng([]), torch.enable_grad():
            torch.manual_seed(0)
            return _spurious_features(data, shift)

    graph = data.graph
    source = graph.links.numpy().tobytes() + graph.ptr.numpy().tobytes()
    extra = cached(f"link-synthetic-1-{shift}-{graph.num_nodes}", source, compute)
    x = torch.cat([graph.x.expand(len(extra), -1, -1), extra], 2)
    return dataclasses.replace(data, graph=dataclasses.replace(graph, x=x))


def read(path: Path, shift: float) -> LinkData:
    return link_synthetic(collab.read(path, hold_out=False), shift)
