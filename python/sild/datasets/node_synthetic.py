"""Node-Synthetic (SILD, Appendix D.2): a label is the frequency at which a degree oscillates."""

import functools
import math

import numpy as np
import torch

from ..graphs.dynamic import DynamicGraph, NodeData, Source

LOW = (0.02, 0.04, 0.08, 0.10, 0.12)  # the paper's frequencies of the variant classes
HIGH = (0.22, 0.24, 0.28, 0.30, 0.32)  # and of the labels
CLASSES = len(HIGH)
# Link probabilities at the paper's 5,000 nodes. The noise brings the graph to the paper's size.
PAPER_NODES, LABEL_RATE, VARIANT_RATE, ACROSS, NOISE = 5000, 5e-3, 1e-2, 1e-3, 1.4e-3


def _block(
    rng: np.random.Generator, one: np.ndarray, other: np.ndarray, rate: np.ndarray, nodes: int
) -> np.ndarray:
    """Links each pair across two groups with probability `rate[t]`, in time linear in the links.

    Returns the keys `(t * nodes + u) * nodes + v` with u < v.
    """
    cells, top = len(one) * len(other), rate.max()
    trials = cells * len(rate)
    place = rng.choice(trials, rng.binomial(trials, top), replace=False, shuffle=False)
    time, cell = np.divmod(place, max(cells, 1))
    u, v = one[cell // max(len(other), 1)], other[cell % max(len(other), 1)]
    keep = (rng.random(len(place)) * top < rate[time]) & ((u < v) | (one is not other))
    return ((time * nodes + np.minimum(u, v)) * nodes + np.maximum(u, v))[keep]


def node_synthetic(
    shift: float,
    seed: int,
    nodes: int = PAPER_NODES,
    length: int = 100,
    label_band: tuple[float, ...] = HIGH,
    variant_band: tuple[float, ...] = LOW,
) -> NodeData:
    """With fewer nodes than the paper's, the link probabilities grow to keep its degrees.

    A band has a frequency for each class, in cycles per snapshot.
    """
    rng = np.random.default_rng(seed)
    label = rng.integers(CLASSES, size=nodes)
    split = np.searchsorted([0.4 * nodes, 0.6 * nodes], rng.permutation(nodes), side="right")
    follows = (rng.random(nodes) < shift) & (split < 2)
    variant = np.where(follows, label, rng.integers(CLASSES, size=nodes))
    # Nodes of one label and one variant class are alike, so a block of pairs has one probability.
    groups = [
        (a, b, np.flatnonzero((label == a) & (variant == b)).astype(np.int32))
        for a in range(CLASSES)
        for b in range(CLASSES)
    ]
    time = np.arange(length)
    true = LABEL_RATE * (2 + np.cos(2 * math.pi * np.outer(label_band, time)))
    decoy = VARIANT_RATE * (2 + np.cos(2 * math.pi * np.outer(variant_band, time)))
    keys = []
    for i, (a, b, one) in enumerate(groups):
        for c, d, other in groups[i:]:
            rate = (true[a] if a == c else ACROSS) + (decoy[b] if b == d else ACROSS) + NOISE
            rate = np.broadcast_to(np.minimum(rate * PAPER_NODES / nodes, 1), length)
            keys.append(_block(rng, one, other, rate, nodes))
    key = np.concatenate(keys)
    key.sort()
    ptr = np.searchsorted(key, np.arange(length + 1) * nodes**2)
    links = np.stack(np.divmod(key % nodes**2, nodes)).astype(np.int32)
    x = torch.from_numpy(rng.standard_normal((nodes, 4), dtype=np.float32))
    graph = DynamicGraph(x, torch.from_numpy(links), torch.from_numpy(ptr))
    note = (
        f"a label is a frequency in {label_band}. One in {variant_band} follows it for "
        f"{shift:.0%} of the nodes in training, and for none in the test. See masks.png"
    )
    labels = torch.arange(nodes), torch.tensor(label), torch.tensor(split)
    return NodeData(graph, *labels, CLASSES, source=Source(notes=[note]))


small = functools.partial(node_synthetic, nodes=1000)
slow = functools.partial(node_synthetic, label_band=LOW, variant_band=HIGH)
interleaved = functools.partial(
    node_synthetic, label_band=(LOW + HIGH)[1::2], variant_band=(LOW + HIGH)[::2]
)
