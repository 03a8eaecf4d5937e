"""The links whose targets are to be ranked, and what is left out of their candidates."""

import dataclasses

import torch
from torch import Tensor

from .decay import expand
from .dynamic import DynamicGraph, LinkData, both_ways


@dataclasses.dataclass
class Asked:
    """L links, by moment and then by source. A source's links of one moment form a group."""

    source: Tensor
    target: Tensor
    snapshot: Tensor
    group: Tensor  # ascending
    since: Tensor  # [N]: the first snapshot for which each node is a candidate

    @classmethod
    def of(cls, links: Tensor, snapshot: Tensor, moment: Tensor, since: Tensor) -> "Asked":
        group, order = (moment.long() * len(since) + links[0]).sort(stable=True)
        source, target = links[:, order].long()
        return cls(source, target, snapshot[order].long(), group, since)

    def __len__(self) -> int:
        return len(self.group)

    def sample(self, most: int, generator: torch.Generator | None = None) -> Tensor:
        """At most this many of the links, ascending. By default, the same for every model."""
        generator = generator or torch.Generator().manual_seed(0)
        return torch.randperm(len(self), generator=generator)[:most].sort().values

    def groups(self, links: Tensor) -> tuple[Tensor, Tensor]:
        """For ascending links: one link of each of their groups, and each one's group's number."""
        _, row, count = self.group[links].unique_consecutive(True, True)
        return links[count.cumsum(0) - count], row

    def linked(self, links: Tensor) -> tuple[Tensor, Tensor]:
        """Every target in the group of each of these links, after that link's place among them."""
        ends = (torch.searchsorted(self.group, self.group[links], right=on) for on in (False, True))
        row, place = expand(*ends)
        return row, self.target[place]


def between_known(graph: DynamicGraph, span: range) -> Asked:
    """The span's links between two nodes with an earlier link, from each end that is a source."""
    links, snapshot, _ = graph.between(span)
    since, snapshot = graph.first_seen().long() + 1, snapshot + span.start
    keep = (since[links] <= snapshot).all(0) & (links[0] != links[1])
    links, snapshot = links[:, keep], snapshot[keep]
    if graph.symmetric:
        links, snapshot = both_ways(links), snapshot.repeat(2)
    return Asked.of(links, snapshot, snapshot, since)


@dataclasses.dataclass
class EventData(LinkData):
    """A benchmark that ranks each of its events, repeats and new nodes too, among all targets.

    `events` has a `[4, L]` tensor for each split: source, target, snapshot and exact time.
    """

    events: dict[str, Tensor] = dataclasses.field(default_factory=dict)


def asked_in(data: LinkData, split: str, role: str = "graph") -> Asked:
    if not isinstance(data, EventData):
        return between_known(getattr(data, role), data.span(split))
    events, everyone = data.events[split], torch.zeros(data.graph.num_nodes, dtype=torch.long)
    return Asked.of(events[:2], events[2], events[3], everyone)
