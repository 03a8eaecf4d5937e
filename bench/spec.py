"""What a module under `bench/ops` declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from bench import graphs
from bench.workloads import SNAPSHOTS, Workload

Function = Callable[..., Tensor | Sequence[Tensor]]


@dataclass(frozen=True)
class Context:
    """A workload on a device."""

    workload: Workload
    device: torch.device

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.workload.dtype)

    @property
    def graph(self) -> graphs.Graph:
        return graphs.load(self.workload, self.device)

    @property
    def shape(self) -> tuple[int, int, int]:
        """T, N, D."""
        w = self.workload
        if w.file:
            return len(self.graph.counts), self.graph.nodes, w.width
        return w.steps, w.nodes, w.width

    @property
    def degrees(self) -> dict[str, int | str]:
        """For `Case.sizes`: the kind of a generated graph's degrees, unless it is the usual one."""
        return {} if self.workload.degrees == "heavy" else {"degrees": self.workload.degrees}

    def gather_case(self, inputs: Sequence[Tensor], bytes_per_edge: int) -> "Case":
        """A gather of `inputs[0]`, [T, N, ...], over the snapshots and their self loops."""
        (steps, nodes, _), row = self.shape, inputs[0][0, 0]
        sizes = {"T": steps, "N": nodes, "E": self.graph.edges, "D": row.numel(), **self.degrees}
        rows = self.graph.edges + steps * nodes
        return Case(
            self, sizes, inputs, other_bytes=rows * bytes_per_edge, row_bytes=rows * row.nbytes
        )

    def randn(self, *shape: int, std: float = 1.0) -> Tensor:
        return torch.randn(shape, device=self.device).mul_(std).to(self.dtype)


@dataclass(frozen=True)
class Case:
    """The inputs that all candidates share, built once per workload."""

    context: Context
    sizes: dict[str, int | str]  # printed beside the workload's name
    inputs: Sequence[Tensor] = ()  # each candidate is called on these, and differentiated by them
    extras: dict[str, Any] = field(default_factory=dict)  # anything else the candidates need
    # The floor counts inputs, outputs and their gradients by itself; this is the rest (indices).
    other_bytes: int = 0
    row_bytes: int = 0  # gathers: E rows, one way
    upstream_std: float = 1.0

    @property
    def graph(self) -> graphs.Graph:
        return self.context.graph

    @property
    def dtype(self) -> torch.dtype:
        """That of the inputs, so float64 while the exact answer is being built."""
        return self.inputs[0].dtype if self.inputs else self.context.dtype


@dataclass(frozen=True)
class Candidate:
    """`build` does the untimed preparation and returns the function to time."""

    name: str
    build: Callable[[Case], Function]
    compiled: bool = False  # build or the first call runs torch.compile
    quick: bool = False  # a compiled peer that the quick run keeps, on its first workload

    def compile(self, quick: bool = False) -> "Candidate":
        def build(case: Case) -> Function:
            return torch.compile(self.build(case), dynamic=False)

        return replace(self, name=f"{self.name}, compiled", build=build, compiled=True, quick=quick)


@dataclass(frozen=True)
class Target:
    """Speed-ups over the fastest peer; on a GPU, also how many times less memory to use."""

    cpu: float = 1.0
    gpu: float = 1.0
    cpu_least: float = 1.0  # for any one workload; on a GPU that is 1
    cpu_unstructured: float | None = None  # for generated graphs with no communities, if lower
    memory: float | None = None
    memory_peer: str | None = None  # whose memory; by default the fastest peer's

    def on(self, workload: Workload) -> "Target":
        """`cpu_unstructured` stays only where it applies."""
        structured = workload.file or workload.communities
        return replace(self, cpu_unstructured=None) if structured else self


@dataclass(frozen=True)
class Op:
    name: str
    setup: Callable[[Context], Case]
    ours: Callable[[Case], Function]
    # Put the likely fastest first: a slow peer that is far behind an earlier one runs only once.
    peers: Sequence[Candidate]
    # What users write today: plain PyG on an `edge_index`, with default pages. It sets no target.
    today: Callable[[Case], Function]
    # Plain PyTorch in bounded memory, given float64 inputs. If None, the first peer is the answer.
    exact: Callable[[Case], Function] | None = None
    target: Target = Target()
    families: tuple[str, ...] = (SNAPSHOTS,)
    kinked: bool = False  # rounding can flip a ReLU, so gradients get a wider tolerance
    # In a layer, torch's own float32 sums give the parameters' gradients, as they do the peers'.
    torch_parameters: bool = False
    # The function runs its own backward pass. What its first call returns is compared as it is.
    self_contained: bool = False
    tolerance: float | None = None  # relative error allowed, in place of the dtype's
