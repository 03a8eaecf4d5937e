"""Negative sampling with no rejection: fixed shapes, no synchronisation, and it cannot hang."""

import torch
from torch import Tensor, nn

from .dynamic import DynamicGraph, both_ways


def candidates(graph: DynamicGraph, span: range, kind: str) -> Tensor:
    """`[len(span), N]`: the nodes that a negative may join. `LinkData` explains `kind`."""
    if kind == "known":
        return graph.first_seen() < torch.arange(span.start, span.stop)[:, None]
    allowed = torch.full((len(span), graph.num_nodes), kind == "all")
    links, snapshot, _ = graph.between(span)
    allowed[snapshot, links] = True
    return allowed


class NegativeSampler(nn.Module):
    """Draws, for each entry of `snapshot`, a uniform pair that is no link and no self pair.

    A snapshot's candidate pairs are numbered row by row. Counting the forbidden numbers below a
    draw from the free ones turns it into a pair.
    """

    nodes: Tensor
    free_below: Tensor
    plan: Tensor

    def __init__(self, graph: DynamicGraph, span: range, kind: str, snapshot: Tensor) -> None:
        super().__init__()
        sources = targets = candidates(graph, span, kind)
        if graph.targets is not None:
            sources, targets = sources & ~graph.targets, targets & graph.targets
        rows, columns = sources.sum(1), targets.sum(1)
        start = (rows * columns).cumsum(0) - rows * columns

        links, when, _ = graph.between(span)
        if graph.symmetric:
            links, when = both_ways(links), when.repeat(2)
        own_when, own = (sources & targets).nonzero().t()
        (u, v), t = torch.cat([links, own.expand(2, -1)], 1), torch.cat([when, own_when])
        row, column = (side.cumsum(1, dtype=torch.int32) - 1 for side in (sources, targets))
        number = start[t] + row[t, u] * columns[t] + column[t, v]
        forbidden = number[sources[t, u] & targets[t, v]].unique()

        free_start = start - torch.searchsorted(forbidden, start)
        free = (rows * columns + start) - torch.searchsorted(forbidden, rows * columns + start)
        free -= free_start
        if (full := free[snapshot] == 0).any():
            raise ValueError(
                f"snapshot {span[int(snapshot[full][0])]} is too dense to sample negatives: every "
                f"pair of its {kind} nodes is linked"
            )
        first_row, first_column = rows.cumsum(0) - rows, columns.cumsum(0) - columns + rows.sum()
        plan = torch.stack([free, free_start, start, columns, first_row, first_column])
        self.register_buffer("plan", plan[:, snapshot])
        self.register_buffer("free_below", forbidden - torch.arange(len(forbidden)))
        self.register_buffer("nodes", torch.cat([sources, targets]).nonzero()[:, 1].int())

    def draw(self, generator: torch.Generator | None = None) -> Tensor:
        """`[2, len(snapshot)]`"""
        free, free_start, start, columns, first_row, first_column = self.plan
        rank = torch.randint(2**62, free.shape, device=free.device, generator=generator)
        rank = rank % free + free_start
        number = rank + torch.searchsorted(self.free_below, rank, right=True) - start
        row = number // columns
        return self.nodes[torch.stack([first_row + row, first_column + number - row * columns])]
