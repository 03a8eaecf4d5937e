"""Prepared graphs: edges sorted once by target and once by source, with their weights."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from . import _csr, _saved
from ._csr import Csr
from ._gather import gather
from ._untraced import untraced


class Weights(NamedTuple):
    """One direction's edge weights."""

    single: Tensor  # [E], float32
    double: Tensor  # [E], the bits of the float64 values as int64, which every device can hold

    @classmethod
    def of(cls, weight: Tensor) -> "Weights":
        """From float64 weights."""
        return cls(weight.float(), weight.view(torch.int64))

    def for_input(self, x: Tensor) -> Tensor:
        return self.double.view(torch.float64) if x.dtype == torch.float64 else self.single


_BUNDLES: dict[str, Callable[..., tuple]] = {
    "_csr": _csr.from_tensors,
    "_csr_t": _csr.from_tensors,
    "_weights": Weights,
    "_weights_t": Weights,
}


def _mapped(value: Any, function: Callable[[Tensor], Any]) -> Any:
    """A field of a graph, with `function` applied to each tensor in it."""
    if isinstance(value, Prepared):
        return value._map(function)
    if isinstance(value, Csr | _csr.Reordered | Weights):
        return type(value)(*map(function, value))
    return function(value) if isinstance(value, Tensor) else value


class Prepared:
    """A frozen dataclass that moves between devices as a tensor does."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def _of(cls, **fields: Any) -> Self:
        graph = object.__new__(cls)
        for name in cls.__dataclass_fields__:
            object.__setattr__(graph, name, fields[name])
        return graph

    @untraced
    def _map(self, function: Callable[[Tensor], Tensor]) -> Self:
        return self._of(**{name: _mapped(value, function) for name, value in vars(self).items()})

    @property
    def device(self) -> torch.device:
        raise NotImplementedError

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """The same graph on `device`.

        Args:
            device: Where to. A graph has no dtype, since it serves features of every one.
            non_blocking: As for a tensor, except that a copy to the CPU always waits: a kernel
                must never read edges that have not arrived.
        """
        target = torch.device(device)
        if target == self.device:
            return self
        waits = not non_blocking or target.type == "cpu"
        return self._map(lambda tensor: tensor.to(target, non_blocking=not waits))

    def cpu(self) -> Self:
        """The same graph on the CPU."""
        return self.to("cpu")

    def cuda(
        self, device: torch.device | str | int | None = None, non_blocking: bool = False
    ) -> Self:
        """The same graph on a GPU, with the arguments of `Tensor.cuda`."""
        return self._map(lambda tensor: tensor.cuda(device, non_blocking))

    def pin_memory(self) -> Self:
        """The same graph in page-locked memory. A `DataLoader` with `pin_memory` calls this."""
        return self._map(lambda tensor: tensor.pin_memory())

    def record_stream(self, stream: torch.Stream) -> None:
        """Marks the graph as used by `stream`, as `Tensor.record_stream` does."""
        for value in vars(self).values():
            _mapped(value, lambda tensor: tensor.record_stream(stream))

    def __repr__(self) -> str:
        public = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(public)}, device='{self.device}')"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict) -> Self:
        return self


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Graph(Prepared):
    """What the prepared graphs share. Kernels trust their fields, so none can be set."""

    _csr: Csr
    _csr_t: Csr
    _weights: Weights | None
    _weights_t: Weights | None
    num_edges: int

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("a prepared graph comes only from stamp_graph or snapshot_graph")

    @property
    def device(self) -> torch.device:
        """Where the graph's tensors are."""
        return self._csr.ptr.device

    def is_pinned(self) -> bool:
        """Whether the graph is in page-locked memory."""
        return self._csr.ptr.is_pinned()

    def _gather(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        weight, weight_t = self._weights, self._weights_t
        return gather(
            x,
            None if weight is None else weight.for_input(x),
            None if weight_t is None else weight_t.for_input(x),
            list(self._csr),
            list(self._csr_t),
            bias,
        )

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        for name in ("_csr", "_csr_t"):  # Hub pieces are a tuning choice, so they are not stored.
            ptr, col, _, _, *order = state[name]
            state[name] = ptr, col, *order
        for name in ("_weights", "_weights_t"):
            state[name] = state[name] and state[name].double
        return _saved.seal(state)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self._loaded(state)))

    @classmethod
    @untraced
    def _loaded(cls, state: dict[str, Any]) -> Self:
        fields = _saved.unseal(state)
        for name in ("_csr", "_csr_t"):
            ptr, col, *order = fields[name]
            fields[name] = _csr.from_tensors(*_csr.plan(ptr, col), *order)
        for name in ("_weights", "_weights_t"):
            if fields[name] is not None:
                fields[name] = Weights.of(fields[name].view(torch.float64))
        return cls._of(**fields)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class StampGraph(Graph):
    """What `stamp_graph` returns. It pickles, and cannot be changed.

    It has `device`, `to`, `cpu`, `cuda`, `pin_memory`, `is_pinned` and `record_stream`, as a tensor
    does.

    Attributes:
        num_edges: E.
        num_sources: The rows that `stamp_aggregate` reads.
        num_targets: The rows that it writes.
        variant: `"stamp"` or `"mag"`; from `weighted_graph`, `"weighted"`.

    Examples:
        >>> from sild_kernels import stamp_graph
        >>> stamp_graph(torch.tensor([[0], [1]]), torch.tensor([2019, 2020])).cpu()
        StampGraph(num_edges=1, num_sources=2, num_targets=2, variant='stamp', device='cpu')
    """

    num_sources: int
    num_targets: int
    variant: str
    _open_sources: bool  # Nothing gave the count, so `x` may have rows past the largest id.
    _same_nodes: bool


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class SnapshotGraph(Graph):
    """What `snapshot_graph` returns. It pickles and moves as a `StampGraph`, and cannot be changed.

    `graph[t]` and `graph[start:stop:step]` are the graphs that those snapshots' edges would
    give, and take no sorting by node.

    Attributes:
        num_edges: E, the edges given in all snapshots together.
        num_snapshots: T, which is also `len(graph)`.
        num_nodes: N.
        norm: As given to `snapshot_graph`.
        self_loops: As given to `snapshot_graph`.

    Examples:
        >>> from sild_kernels import snapshot_graph
        >>> graph = snapshot_graph([torch.tensor([[0], [1]])] * 5, num_nodes=2)
        >>> len(graph), graph[1:3].num_edges, len(graph[-1])
        (5, 2, 1)
    """

    num_snapshots: int
    num_nodes: int
    norm: str | None
    self_loops: bool
    _origin: Tensor  # For each edge of `_csr`, the caller's edge; `num_edges` for an added loop.
    _position: Tensor  # For each edge of `_csr_t`, its place in `_csr`.
    # [2, count]: the caller's number and the snapshot of each loop that a later one replaced.
    # Format 1 does not say which snapshot, and then it is -1.
    _replaced: Tensor

    def __len__(self) -> int:
        return self.num_snapshots

    @untraced
    def __getitem__(self, index: int | slice) -> "SnapshotGraph":
        if not isinstance(index, slice):
            if not -len(self) <= (number := operator.index(index)) < len(self):
                raise IndexError(f"snapshot {number} is out of range for {len(self)} snapshots")
            index = slice(number, number + 1 or None)
        chosen = range(len(self))[index]
        if not chosen or chosen.step < 0:
            raise ValueError(f"{index} must pick at least one of {len(self)} snapshots, in order")
        if len(chosen) == len(self):
            return self
        number, snapshot = self._replaced
        if (snapshot < 0).any():
            raise ValueError(
                "this graph has repeated self loops and was saved in format 1, which does not "
                "record their snapshots: prepare it again to slice it"
            )
        # A snapshot's edges lie in the same stretch in both directions.
        every = torch.arange(len(self) + 1, device=self.device)
        picked = every[:-1][index]
        _, edge = _csr.edges_of(self._csr.ptr[every * self.num_nodes], picked)
        shift = edge - _csr.edge_numbers(edge)

        def rows(csr: Csr) -> Csr:
            lengths = csr.ptr.diff().view(len(self), self.num_nodes)[index].flatten()
            ptr = torch.nn.functional.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
            return _csr.plan(ptr, csr.col[edge])

        origin, stays = self._origin[edge], torch.isin(snapshot, picked)
        given = torch.cat([origin[origin < self.num_edges], number[stays]]).sort().values
        replaced = torch.searchsorted(given, number[stays]), snapshot[stays] - chosen.start
        return self._of(
            _csr=rows(self._csr),
            _csr_t=rows(self._csr_t),
            _weights=_mapped(self._weights, lambda weight: weight[edge]),
            _weights_t=_mapped(self._weights_t, lambda weight: weight[edge]),
            num_edges=len(given),
            num_snapshots=len(chosen),
            num_nodes=self.num_nodes,
            norm=self.norm,
            self_loops=self.self_loops,
            _origin=torch.searchsorted(given, origin, out_int32=True),
            _position=self._position[edge] - shift,
            _replaced=torch.stack([replaced[0], replaced[1] // chosen.step]).int(),
        )

    def edges(self) -> tuple[Tensor, Tensor]:
        """The edges that the ops use, in the order of the weights that attention returns.

        That is the caller's order. With `self_loops`, as in PyG, the caller's loops are left out
        and one for each snapshot and node follows the other edges.

        Returns:
            `edge_index`, `[2, E']`, and each edge's snapshot number, `[E']`.

        Examples:
            >>> from sild_kernels import snapshot_graph
            >>> snapshot_graph([torch.tensor([[1], [0]])], 2, self_loops=True).edges()
            (tensor([[1, 0, 1],
                    [0, 0, 1]]), tensor([0, 0, 0]))
        """
        order, nodes = self._listing(), max(self.num_nodes, 1)
        row, source = self._pairs()[:, order].long()
        return torch.stack([source % nodes, row % nodes]), row // nodes

    def _pairs(self) -> Tensor:
        """`[2, E']`: the target's and the source's row, of T x N, for each edge of `_csr`."""
        return _csr.pairs_of(self._csr, self.num_snapshots, self.num_nodes)

    def _listing(self) -> Tensor:
        """For each edge of `edges()`, its place in `_csr`."""
        if not self.self_loops:
            return self._origin.argsort()
        row, source = self._pairs()
        return torch.where(row == source, self.num_edges + row.long(), self._origin).argsort()


def _flatten(graph: Prepared) -> tuple[list[Any], None]:
    """Plain lists, because `torch.export.save` takes only the named tuples that it was told of."""
    values = [getattr(graph, name) for name in type(graph).__dataclass_fields__]
    return [list(value) if isinstance(value, tuple) else value for value in values], None


def _unflatten[G: Prepared](cls: type[G], values: Iterable[Any], context: None) -> G:
    fields = dict(zip(cls.__dataclass_fields__, values, strict=True))
    for name in fields.keys() & _BUNDLES:
        fields[name] = fields[name] and _BUNDLES[name](*fields[name])
    return cls._of(**fields)


def _register_for_export(cls: type[Prepared]) -> None:
    """`torch.export.register_dataclass` would need a public constructor."""
    from torch.utils._pytree import GetAttrKey, register_pytree_node

    def flatten_with_keys(graph: Prepared) -> tuple[list[Any], None]:
        return list(zip(map(GetAttrKey, vars(graph)), _flatten(graph)[0], strict=True)), None

    register_pytree_node(
        cls,
        _flatten,
        functools.partial(_unflatten, cls),
        serialized_type_name=f"sild_kernels.{cls.__name__}",
        flatten_with_keys_fn=flatten_with_keys,
    )


def register(cls: type[Prepared]) -> None:
    """Lets `torch.load` and `torch.export` take a kind of graph."""
    torch.serialization.add_safe_globals([cls])
    with contextlib.suppress(ImportError):  # If torch moves its names, only export is lost.
        _register_for_export(cls)


register(StampGraph)
register(SnapshotGraph)
