"""Graphs whose nodes each have one time, split chronologically for node classification."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor


@dataclass
class TimedGraph:
    x: Tensor  # [N, F] float32
    edge_index: Tensor  # [2, E], symmetric
    time: Tensor  # [N]
    y: Tensor  # [N] int64, -1 where there is no label
    train: Tensor  # node ids, as are val and test
    val: Tensor
    test: Tensor
    # Paths out to node types that have no time and no features: one [2, E] for each relation.
    paths: dict[str, list[Tensor]] = field(default_factory=dict)
    hops: int = 2  # the depth of the models fitted to this graph

    def to(self, device: torch.device | str) -> "TimedGraph":
        moved: dict[str, Any] = {
            k: v.to(device) for k, v in vars(self).items() if torch.is_tensor(v)
        }
        paths = {name: [edges.to(device) for edges in path] for name, path in self.paths.items()}
        return replace(self, **moved, paths=paths)


def symmetric(edge_index: Tensor, num_nodes: int) -> Tensor:
    """Each edge once in each direction."""
    source, target = edge_index.long()
    keys = torch.cat([target * num_nodes + source, source * num_nodes + target]).unique()
    return torch.stack([keys % num_nodes, keys // num_nodes])


def split_by_time(
    x: Tensor, edge_index: Tensor, time: Tensor, y: Tensor, train_to: int, val_to: int
) -> TimedGraph:
    """Labelled nodes train up to `train_to`, validate up to `val_to`, and test after it."""
    parts = time <= train_to, (time > train_to) & (time <= val_to), time > val_to
    train, val, test = ((part & (y >= 0)).nonzero().squeeze(1) for part in parts)
    return TimedGraph(x, symmetric(edge_index, len(x)), time, y, train, val, test)
