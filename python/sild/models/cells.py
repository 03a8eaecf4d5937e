"""A prepared request: what a model reads in order to embed some cells (snapshot, node)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..graphs.activity import distinct
from ..graphs.rows import RowLookup
from ..graphs.shards import Shards
from .backbones import Spread
from .sums import Sums

_SPARE_WINDOWS = 1.3  # What the filter's windows cost through an index, against those of a grid.


@dataclasses.dataclass
class Inputs:
    x: Tensor  # for each node; or for each of a field's rows, or of `[own snapshots, N]`
    spread: Spread
    along: list[Any]  # the graph that each layer reads
    against: list[Any]  # the same against directed links, or nothing
    shards: Shards | None = None  # None for a field


class Cells:
    """Q cells (snapshot, node), ready for a model to embed as often as it likes.

    Args:
        inputs: The encoder's.
        rows: How many it gives.
        index: `[W, U]`, the rows of each distinct window; -1 before the first snapshot.
        window: `[Q]`, each cell's among those.
        fetch: From `Shards.fetch`, if the encoder computes every cell.
        first: The earliest snapshot that any rank then fetches.
    """

    def __init__(
        self,
        inputs: Inputs | Sums,
        rows: int,
        index: Tensor,
        window: Tensor,
        fetch: Callable[[Tensor], Tensor] | None = None,
        first: int = 0,
    ) -> None:
        if len(index) == 1:  # Each row is a window, so a model with no filter can skip the index.
            index, window = torch.arange(rows, device=index.device)[None], index[0].long()[window]
        self.inputs, self.rows, self.index = inputs, rows, index
        self.fetch, self.first = fetch, first
        self._window = self.place = window  # [Q], each cell's row among a link model's embeddings
        # If set, it gives the `[snapshots, nodes, D]` to filter in place of the windows.
        self.grid: RowLookup | None = None

    def use_grid(self, snapshot: Tensor, node: Tensor, num_nodes: int) -> None:
        """Lays the windows over each other, if they nearly fill their snapshots and nodes."""
        (size, count), device = self.index.shape, self.index.device
        if size == 1 or not count:
            return
        first = max(int(snapshot.min()) - size + 1, 0)
        length, (nodes, column) = int(snapshot.max()) + 1 - first, distinct(node, num_nodes)
        if length * len(nodes) > _SPARE_WINDOWS * count:
            return
        self.place = torch.add(column, snapshot - first, alpha=len(nodes)).to(device)
        grid = self.index.new_full(((size - 1 + length) * len(nodes),), -1)
        for step, rows in enumerate(self.index):
            grid[step * len(nodes) :][self.place] = rows[self._window]
        self.grid = RowLookup(grid.view(-1, len(nodes))[size - 1 :], self.rows)

    def windows(self) -> RowLookup:
        """Maps the encoder's rows to each cell's window, `[W, Q, D]`."""
        return RowLookup(self.index[:, self._window], self.rows)
