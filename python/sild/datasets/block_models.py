"""Two temporal block models, each built to one column of the paper's Table 1.

The paper does not specify its generators, so the forms and parameters here are this project's.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from ..graphs.timed import TimedGraph, split_by_time


def _communities(times: int, classes: int, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each node's time and label, `size` nodes to a pair, and the `[N, N]` gaps in time."""
    node = torch.arange(times * classes * size)
    time = node // (classes * size)
    return time, node % classes, (time[:, None] - time).abs()


def _draw_edges(chance: Tensor, rng: torch.Generator) -> Tensor:
    return (torch.rand(chance.shape, generator=rng) < chance).triu(1).nonzero().T


def aggregation_skew(
    seed: int,
    *,
    signal: float = 1.0,
    drift: float = 3.0,
    noise: float = 1.0,
    within: float = 0.4,
    between: float = 0.04,
    decay: float = 0.1,
) -> TimedGraph:
    """Every node has neighbours at every time, but most are at its own, and feature means drift.

    Features are `drift * m(time) + signal * one_hot(label)` plus noise. Table 1's assumption is
    `signal = 0`, which leaves no label to learn from a mean.
    """
    times, classes, size, rng = 10, 5, 40, torch.Generator().manual_seed(seed)
    time, y, gap = _communities(times, classes, size)
    chance = torch.where(y[:, None] == y, within, between) * decay**gap
    slot = torch.arange(len(y)) % (classes * size)
    chance[slot[:, None] == slot] = 1  # One neighbour of the same label in each other bucket,
    first = torch.arange(len(y))
    ring = torch.stack([first, first - slot + (slot + classes) % (classes * size)])  # and its own.
    edges = torch.cat([_draw_edges(chance, rng), ring], dim=1)
    means = drift * torch.randn(times, classes, generator=rng)
    x = means[time] + signal * one_hot(y) + noise * torch.randn(len(y), classes, generator=rng)
    return split_by_time(x, edges, time, y, train_to=6, val_to=7)


def boundary_asymmetry(
    seed: int, *, noise: float = 1.0, within: float = 0.95, across: float = 0.52
) -> TimedGraph:
    """Links depend on the labels and on |gap| alone, so the last nodes lack one side of them.

    Classes come in twins. A node links to its own class at its own time, and to the twin class one
    step either way, so its own class is the majority only at the first and last times. Features
    are `one_hot(label)` plus noise.

    A second plain propagation would bring back the imbalance that STAMP-mag removes from the
    first, so the models take one hop.
    """
    times, classes, size, rng = 7, 6, 60, torch.Generator().manual_seed(seed)
    time, y, gap = _communities(times, classes, size)
    same, twin = (y[:, None] == y) & (gap == 0), (y[:, None] == y ^ 1) & (gap == 1)
    edges = _draw_edges(within * same + across * twin, rng)
    x = one_hot(y) + noise * torch.randn(len(y), classes, generator=rng)
    return replace(split_by_time(x, edges, time, y, train_to=4, val_to=5), hops=1)
