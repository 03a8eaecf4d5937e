"""Links that follow a slow pattern in the features, beside a fast one that only seems to matter.

The generator is this project's, not the paper's.
"""

import dataclasses

import torch
from torch import Tensor

from ..graphs.dynamic import DynamicGraph, LinkData

NODES, COMMUNITIES, WIDTH = 2000, 16, 8
LENGTH, VAL_START, TEST_START = 24, 16, 19
# So few links in a snapshot that a pair's history says little about its next one.
LINKS = 150
MOVES = 0.01  # the chance that a node draws a new community in a snapshot
DECOY, NOISE = 2.0, 0.3  # their sizes in the features, where the community's is 1


def _communities(rng: torch.Generator) -> Tensor:
    """`[LENGTH, NODES]`"""
    drawn = torch.randint(COMMUNITIES, (LENGTH, NODES), generator=rng)
    moves = torch.rand(LENGTH, NODES, generator=rng) < MOVES
    return drawn.gather(0, (moves * torch.arange(LENGTH)[:, None]).cummax(0).values)


def _links(community: Tensor, rng: torch.Generator) -> Tensor:
    """`[2, LENGTH * LINKS]`: random nodes, each with a random member of its community."""
    source = torch.randint(NODES, (LENGTH, LINKS), generator=rng)
    alike = community.gather(1, source)[..., None] == community[:, None]
    alike.scatter_(2, source[..., None], False)
    target = torch.multinomial(alike.flatten(0, 1).float(), 1, generator=rng)
    return torch.stack([source.flatten(), target.flatten()])


def link_bands(shift: float, seed: int) -> LinkData:
    """A node's features are its community, plus a decoy that changes sign in every snapshot.

    Each has its own random codes in the same channels, so only frequency tells them apart.
    The decoy is
    the community for a share `shift` of the nodes, and for none in the shifted test graph.
    """
    rng = torch.Generator().manual_seed(seed)
    community, unrelated = _communities(rng), _communities(rng)
    follows = torch.rand(NODES, generator=rng) < shift
    noise = NOISE * torch.randn(LENGTH, NODES, WIDTH, generator=rng)
    true_codes, decoy_codes = torch.randn(2, COMMUNITIES, WIDTH, generator=rng)
    snapshot = torch.arange(LENGTH)

    def features(decoy: Tensor) -> Tensor:
        fast = DECOY * (-1) ** snapshot[:, None, None] * decoy_codes[decoy]
        return true_codes[community] + fast + noise

    x, links = features(torch.where(follows, community, unrelated)), _links(community, rng)
    graph = DynamicGraph.from_events(x, links, snapshot.repeat_interleave(LINKS), LENGTH)
    shifted = dataclasses.replace(graph, x=features(unrelated))
    return LinkData(graph, VAL_START, TEST_START, "all", shifted)
