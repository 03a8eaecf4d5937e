"""Table 1's assumptions, measured on a graph. Nothing here has size N x distinct times."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..graphs.timed import TimedGraph

# Feature rows summed at a time, which bounds the size of their float64 copy.
ROWS = 1 << 16


@dataclass
class Times:
    values: Tensor  # [K], the distinct times in order
    rank: Tensor  # [N], each node's position in `values`
    sizes: Tensor  # [K], the nodes at each time

    @classmethod
    def of(cls, time: Tensor, bin_width: float | None) -> "Times":
        time = time.flatten()
        if not time.isfinite().all():
            raise ValueError("every node needs a finite time")
        if bin_width is not None:
            if not 0 < bin_width < float("inf"):
                raise ValueError(f"bin_width must be a positive number, got {bin_width}")
            time = (time.double() / bin_width).floor() * bin_width
        return cls(*time.unique(return_inverse=True, return_counts=True))


def buckets(graph: TimedGraph, times: Times) -> tuple[Tensor, Tensor]:
    """Coverage and imbalance of each node that has neighbours.

    Coverage is the share of all times found among them. Imbalance is the share of a plain mean's
    weight that STAMP moves to other buckets.
    """
    source, target = graph.edge_index.long()
    count = len(times.values)
    keys, sizes = (target * count + times.rank[source]).unique(return_counts=True)
    _, node, filled = (keys // count).unique(return_inverse=True, return_counts=True)
    share = sizes / node.bincount(sizes.double())[node]
    return filled / count, node.bincount((share - 1 / filled[node]).abs()) / 2


def drift(x: Tensor, times: Times) -> tuple[float, Tensor]:
    """The share of feature variance that time explains beyond chance (epsilon squared), and each
    time's distance from the global mean, in units of a node's root-mean-square distance."""
    if not x.isfinite().all():
        raise ValueError("every feature must be finite")
    center, total = x.mean(0), 0.0
    sums = x.new_zeros(len(times.values), x.shape[1], dtype=torch.float64)
    for rows, rank in zip(x.split(ROWS), times.rank.split(ROWS), strict=True):
        centred = (rows - center).double()
        sums.index_add_(0, rank, centred)
        total += float(centred.square().sum())
    distance = (sums / times.sizes[:, None]).norm(dim=1)
    if total == 0 or len(x) == len(sums):
        return 0.0, distance.zero_()
    within = total - float((times.sizes * distance.square()).sum())
    explained = 1 - (within / (len(x) - len(sums))) / (total / (len(x) - 1))
    return max(explained, 0.0), distance / (total / len(x)) ** 0.5


@dataclass
class Connectivity:
    """One entry for each (target time, source time) that has an edge."""

    gap: Tensor  # source time - target time
    edges: Tensor
    density: Tensor  # edges per pair of nodes
    mirror: Tensor  # the density at -gap, or NaN if that time is out of range

    @classmethod
    def of(cls, graph: TimedGraph, times: Times) -> "Connectivity":
        count, values = len(times.values), (times.values - times.values[0]).double()
        source, target = times.rank[graph.edge_index.long()]
        keys, edges = (target * count + source).unique(return_counts=True)
        target, source = keys // count, keys % count
        gap = values[source] - values[target]
        density = edges / (times.sizes[source] * times.sizes[target])
        # Float times mirror onto each other only to within rounding.
        slack = float(values.diff().min()) / 100 if count > 1 else 0.0
        wanted = values[target] - gap
        other = torch.searchsorted(values, wanted - slack).clamp(max=count - 1)
        entry = torch.searchsorted(keys, target * count + other).clamp(max=len(keys) - 1)
        found = ((values[other] - wanted).abs() <= slack) & (keys[entry] == target * count + other)
        mirror = density[entry] * found
        mirror[(wanted < -slack) | (wanted > values[-1] + slack)] = torch.nan
        return cls(gap, edges, density, mirror)

    @property
    def paired(self) -> Tensor:
        return (self.gap != 0) & ~self.mirror.isnan()

    def symmetry(self) -> float | None:
        """The mean over paired edges of the smaller density / the larger one."""
        if not self.paired.any():
            return None
        ratio = self.density.minimum(self.mirror) / self.density.maximum(self.mirror)
        return float((ratio * self.edges)[self.paired].sum() / self.edges[self.paired].sum())

    def one_sided(self) -> float:
        """The share of edges whose gap does not fit on the target's other side."""
        return float(self.edges[self.mirror.isnan()].sum() / self.edges.sum())
