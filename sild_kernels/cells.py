"""A graph whose rows are some of the cells (snapshot, node), and the way to and from all cells."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from . import _checks, _saved
from ._untraced import untraced
from .graph import Prepared, SnapshotGraph, StampGraph, register
from .weighted import weighted_graph


def _lookup(index: Tensor, rows: int) -> StampGraph:
    numbers = torch.arange(index.shape[0], device=index.device)
    return weighted_graph(torch.stack([index, numbers]), rows, index.shape[0])


def _check_cells(snapshot: Tensor, node: Tensor, device: torch.device) -> None:
    for name, ids in (("snapshot", snapshot), ("node", node)):
        _checks.tensor(name, ids, _checks.INDICES)
        _checks.device(name, ids, "the graph", device)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ActiveGraph(Prepared):
    """What `active_graph` returns. It pickles and moves as a `StampGraph`, and cannot be changed.

    The ops and layers that take a `SnapshotGraph` take this too, with `[..., R, F]` in place of
    `[..., T, N, F]`. Features `[..., N, F]` are shared by all of a node's rows. Build one directly
    only if you number the rows yourself; should R then equal N, features count as one for each row.

    Args:
        compact: A `SnapshotGraph` of one snapshot, whose R nodes are the rows.
        snapshot: `[R]`, each row's snapshot, or -1 for a node's resting row.
        node: `[R]`, each row's node.
        num_snapshots: T.
        num_nodes: N.

    Attributes:
        num_rows: R.
        norm: That of `compact`.
        self_loops: That of `compact`.

    Examples:
        >>> from sild_kernels import active_graph
        >>> graph = active_graph([torch.tensor([[0], [2]]), torch.tensor([[1], [2]])], num_nodes=3)
        >>> graph.snapshot, graph.node
        (tensor([-1, -1, -1,  0,  0,  1,  1]), tensor([0, 1, 2, 0, 2, 1, 2]))
    """

    compact: SnapshotGraph
    snapshot: Tensor
    node: Tensor
    num_snapshots: int
    num_nodes: int
    _spread: StampGraph  # from the nodes to their rows

    def __init__(
        self,
        compact: SnapshotGraph,
        snapshot: Tensor,
        node: Tensor,
        num_snapshots: int,
        num_nodes: int,
    ) -> None:
        if not isinstance(compact, SnapshotGraph) or len(compact) != 1:
            raise ValueError(f"compact must be a SnapshotGraph of one snapshot, got {compact!r}")
        length = _checks.count("num_snapshots", num_snapshots, 1)
        nodes = _checks.count("num_nodes", num_nodes)
        _check_cells(snapshot, node, compact.device)
        _checks.shape("snapshot", snapshot, compact.num_nodes)
        _checks.shape("node", node, compact.num_nodes)
        _checks.ids("snapshot", snapshot.masked_fill(snapshot == -1, 0), length, "number")
        _checks.ids("node", node, nodes)
        snapshot, node = (ids.to(torch.int64, copy=True) for ids in (snapshot, node))
        values = compact, snapshot, node, length, nodes, _lookup(node, nodes)
        vars(self).update(zip(self.__dataclass_fields__, values, strict=True))

    @property
    def device(self) -> torch.device:
        """Where the graph's tensors are."""
        return self.compact.device

    @property
    def num_rows(self) -> int:
        return self.compact.num_nodes

    @property
    def norm(self) -> str | None:
        return self.compact.norm

    @property
    def self_loops(self) -> bool:
        return self.compact.self_loops

    def is_pinned(self) -> bool:
        """Whether the graph is in page-locked memory."""
        return self.compact.is_pinned()

    @untraced
    def find(self, snapshot: Tensor, node: Tensor) -> Tensor:
        """Each cell's row: its own if it has one, and otherwise its node's resting row.

        It sorts the rows and synchronises with a GPU, so ask for many cells at once.

        Args:
            snapshot: Any shape. A negative one gives -1, which `spectral_filter`'s `index` reads
                as the zeros before the start.
            node: A shape that broadcasts with that of `snapshot`.

        Examples:
            >>> from sild_kernels import active_graph
            >>> graph = active_graph([torch.tensor([[0], [2]]), torch.tensor([[1], [2]])], 3)
            >>> graph.find(torch.tensor([-1, 0, 1]), torch.tensor(1))
            tensor([-1,  1,  5])
        """
        _check_cells(snapshot, node, self.device)
        _checks.ids("snapshot", snapshot.clamp(min=0), self.num_snapshots, "number")
        _checks.ids("node", node, self.num_nodes)
        snapshot, node = torch.broadcast_tensors(snapshot.long(), node.long())
        # The last key is that of no cell, so every search ends on one.
        keys = torch.nn.functional.pad(
            self.snapshot * self.num_nodes + self.node, (0, 1), value=2**62
        )
        keys, order = keys.sort(stable=True)
        row = torch.full_like(node, -1)
        for wanted in (node - self.num_nodes, snapshot * self.num_nodes + node):
            place = torch.searchsorted(keys, wanted.contiguous())
            row = torch.where(keys[place] == wanted, order[place], row)
        if (lost := (row < 0) & (snapshot >= 0)).any():
            raise ValueError(
                f"node {int(node[lost][0])} has no row in snapshot {int(snapshot[lost][0])}, "
                "and no resting row"
            )
        return row.masked_fill(snapshot < 0, -1)

    def spread(self, x: Tensor) -> Tensor:
        """From `[N, ...]`, a value for each node, to `[R, ...]`. It does not synchronise.

        Examples:
            >>> from sild_kernels import active_graph
            >>> active_graph([torch.tensor([[0], [2]])], 3).spread(torch.tensor([5.0, 6.0, 7.0]))
            tensor([5., 6., 7., 5., 7.])
        """
        _checks.tensor("x", x)
        _checks.device("x", x, "the graph", self.device)
        _checks.shape("x", x, self.num_nodes, *x.shape[1:])
        if x.dim() == 2:
            return self._spread._gather(x)
        rows = self._spread._gather(x[..., None].flatten(1))
        return rows.view(self.num_rows, *x.shape[1:])

    def from_dense(self, x: Tensor, resting: Tensor | None = None) -> Tensor:
        """From `[T, N, ...]` to `[R, ...]`. An idle cell with no row of its own is left out.

        Args:
            x: A value for every cell.
            resting: `[N, ...]`, for the resting rows. By default they are zeros.

        Examples:
            >>> from sild_kernels import active_graph
            >>> active_graph([torch.tensor([[0], [2]])], 3).from_dense(torch.tensor([[5.0, 6, 7]]))
            tensor([0., 0., 0., 5., 7.])
        """
        _checks.tensor("x", x)
        _checks.device("x", x, "the graph", self.device)
        _checks.shape("x", x, self.num_snapshots, self.num_nodes, *x.shape[2:])
        if resting is None:
            resting = x.new_zeros(()).expand(x.shape[1:])
        _checks.companion("resting", resting, "x", x)
        _checks.shape("resting", resting, *x.shape[1:])
        is_resting = (self.snapshot < 0).view(-1, *[1] * (x.dim() - 2))
        return torch.where(is_resting, self.spread(resting), x[self.snapshot, self.node])

    def to_dense(self, rows: Tensor) -> Tensor:
        """From `[R, ...]` to `[T, N, ...]`. Each call `find`s every cell.

        Examples:
            >>> from sild_kernels import active_graph
            >>> active_graph([torch.tensor([[0], [2]])], 3).to_dense(torch.arange(5.0))
            tensor([[3., 1., 4.]])
        """
        _checks.tensor("rows", rows)
        _checks.device("rows", rows, "the graph", self.device)
        _checks.shape("rows", rows, self.num_rows, *rows.shape[1:])
        shape = self.num_snapshots, self.num_nodes
        snapshot, node = (torch.arange(size, device=self.device) for size in shape)
        lookup = _lookup(self.find(snapshot[:, None], node).flatten(), self.num_rows)
        return lookup._gather(rows[..., None].flatten(1)).view(*shape, *rows.shape[1:])

    def _operand(self, name: str, value: Tensor, rank: int) -> Tensor:
        """`[..., R or N, *axes]`, with `rank` axes, as the `[..., 1, R, *axes]` of `compact`."""
        _checks.tensor(name, value)
        axis = value.dim() - rank - 1
        if axis < 0 or value.shape[axis] not in (self.num_rows, self.num_nodes):
            raise ValueError(
                f"{name} must have the graph's {self.num_rows} rows or its {self.num_nodes} nodes "
                f"on axis {-rank - 1}, got {list(value.shape)}"
            )
        if value.shape[axis] != self.num_rows:
            value = self.spread(value.movedim(axis, 0)).movedim(0, axis)
        return value.unsqueeze(axis)

    def __getstate__(self) -> dict[str, Any]:
        names = "snapshot", "node", "num_snapshots", "num_nodes"
        return {"compact": self.compact, "rows": _saved.seal({n: vars(self)[n] for n in names})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        ActiveGraph.__init__(self, state["compact"], **_saved.unseal(state["rows"]))


register(ActiveGraph)
