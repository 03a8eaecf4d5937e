"""Prepared graphs: edges sorted once by target and once by source, with their weights."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ._csr import Csr, plan
from ._gather import gather

_FORMAT = 1  # Of a pickled graph. Hub pieces are a tuning choice, so they are not stored.
_Graph = TypeVar("_Graph", bound="Graph")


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


@dataclasses.dataclass(eq=False, repr=False)
class Graph:
    """What the prepared graphs share. The fields that hold tensors are not public."""

    _csr: Csr
    _csr_t: Csr
    _weights: Weights | None
    _weights_t: Weights | None
    num_edges: int

    @property
    def device(self) -> torch.device:
        return self._csr.ptr.device

    def to(self: _Graph, device: torch.device | str | int) -> _Graph:
        """The same graph on `device`."""
        device = torch.device(device)

        def move(value: Any) -> Any:
            if isinstance(value, Csr | Weights):
                return type(value)(*map(move, value))
            return value.to(device) if isinstance(value, Tensor) else value

        return type(self)(**{name: move(value) for name, value in vars(self).items()})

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

    def __repr__(self) -> str:
        public = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(public)}, device='{self.device}')"

    def __getstate__(self) -> dict[str, Any]:
        state = {"format": _FORMAT, **vars(self)}
        for name in ("_csr", "_csr_t"):
            state[name] = tuple(state[name][:2])
        for name in ("_weights", "_weights_t"):
            state[name] = state[name] and state[name].double
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if (version := state.pop("format")) > _FORMAT:
            raise ValueError(f"this graph was saved in format {version}: upgrade sild-kernels")
        for name in ("_csr", "_csr_t"):
            state[name] = plan(*state[name])
        for name in ("_weights", "_weights_t"):
            if state[name] is not None:
                state[name] = Weights.of(state[name].view(torch.float64))
        vars(self).update(state)


@dataclasses.dataclass(eq=False, repr=False)
class StampGraph(Graph):
    """What `stamp_graph` returns. It moves with `.to(device)` and pickles."""

    num_sources: int
    num_targets: int
    variant: str
    _open_sources: bool  # Nothing gave the count, so `x` may have rows past the largest id.
    _same_nodes: bool


@dataclasses.dataclass(eq=False, repr=False)
class SnapshotGraph(Graph):
    """What `snapshot_graph` returns. It moves with `.to(device)` and pickles."""

    num_snapshots: int
    num_nodes: int
    norm: str | None
    self_loops: bool
    _origin: Tensor  # For each edge of `_csr`, the caller's edge; `num_edges` for an added loop.
    _position: Tensor  # For each edge of `_csr_t`, its place in `_csr`.


torch.serialization.add_safe_globals([StampGraph, SnapshotGraph])
