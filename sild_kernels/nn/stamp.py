"""GraphSAGE with STAMP in place of its mean."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import _checks
from ..graph import StampGraph
from ..stamp import stamp_aggregate, stamp_graph
from ._project import add_linear, is_fused, is_plain, linear, project

Pair = tuple[Tensor | None, Tensor | None]


def unpack_edges(edges: Any) -> tuple[Tensor, Tensor | None, tuple[int | None, int | None]]:
    """A plain `[2, E]` tensor, any values, and the numbers of sources and targets if known.

    Takes a dense `edge_index`, PyG's `EdgeIndex`, or a sparse `adj_t`, whose rows are targets.
    """
    if hasattr(edges, "to_torch_sparse_coo_tensor"):  # torch-sparse
        edges = edges.to_torch_sparse_coo_tensor()
    if not isinstance(edges, Tensor):
        raise TypeError(f"edge_index must be a tensor, got {type(edges).__name__}")
    if hasattr(edges, "as_tensor"):
        return edges.as_tensor(), None, edges.sparse_size()  # type: ignore[attr-defined]
    if edges.layout == torch.strided:
        return edges, None, (None, None)
    if edges.dim() != 2:
        raise ValueError(f"adj_t must have shape [targets, sources], got {list(edges.shape)}")
    coo = edges.to_sparse_coo().coalesce()
    return coo.indices().flip(0), coo.values(), (edges.shape[1], edges.shape[0])


def _linear(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias) if inputs > 0 else nn.LazyLinear(outputs, bias)


def _maps_first(layer: nn.Linear, x: Tensor) -> bool:
    """Whether to map before aggregating, with which it commutes, so as to gather fewer features."""
    adds_a_pass = torch.is_grad_enabled() and not x.requires_grad  # the backward one
    gain = layer.in_features - layer.out_features * (1 + adds_a_pass)
    return gain > 0 or (gain == 0 and is_fused(x, layer.weight))  # One kernel then does both maps.


class StampConv(nn.Module):
    """`out[v] = lin_l(sum of w(u -> v) * x[u]) + lin_r(x[v])` with STAMP's weights.

    It has the parameters of PyG's `SAGEConv`, and loads its state dict.

    Args:
        in_channels: A width, one each for sources and targets, or -1 to take it from the input.
        out_channels, normalize, root_weight, project, bias: As for `SAGEConv`.
        variant, bin_width: As for `stamp_graph`.
        time_range: `(t_min, t_max)` of the whole graph, which `"mag"` requires.
        cached: Keep the first call's graph. Only for a graph that never changes.

    >>> conv = StampConv(3, 8)
    >>> conv(torch.ones(2, 3), torch.tensor([[0], [1]]), torch.tensor([2019, 2020])).shape
    torch.Size([2, 8])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        variant: str = "stamp",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        *,
        time_range: tuple[float, float] | None = None,
        bin_width: float | None = None,
        cached: bool = False,
    ) -> None:
        super().__init__()
        check_variant(variant, time_range)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.variant, self.time_range, self.bin_width = variant, time_range, bin_width
        self.normalize, self.cached = normalize, cached
        source, target = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        if project and source <= 0:
            raise ValueError(f"project=True needs a known in_channels, got {in_channels}")
        self.lin = nn.Linear(source, source) if project else None
        self.lin_l = _linear(source, out_channels, bias)
        self.lin_r = _linear(target, out_channels, False) if root_weight else None
        self._graph: StampGraph | None = None

    def reset_parameters(self) -> None:
        """Also forgets the cached graph."""
        for lin in (self.lin, self.lin_l, self.lin_r):
            if lin is not None:
                lin.reset_parameters()
        self._graph = None

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor | StampGraph,
        node_time: Tensor | Pair | None = None,
        size: tuple[int | None, int | None] | None = None,
        *,
        edge_time: Tensor | None = None,
    ) -> Tensor:
        """Maps `[N, in_channels]`, or a pair for sources and targets, to `[targets, out_channels]`.

        Args:
            edge_index: `[2, E]`, an `EdgeIndex`, a sparse `adj_t`, or a prepared graph.
            node_time: The sources' times, or a pair for sources and targets. `(None, ...)` says
                that the sources have no time, and gives their mean.
            size: The numbers of sources and targets, where `x` does not give them.
            edge_time: `[E]`, in place of the sources' times.
        """
        source, root = (x, x) if isinstance(x, Tensor) else x
        same, own, left, right = source is root, None, self.lin_l, self.lin_r
        if self.lin is not None:
            source = linear(self.lin, source).relu()
        elif same and is_plain(left) and is_plain(right) and _maps_first(left, source):
            own, mapped = project(source, right.weight, left.bias, left.weight)
            assert mapped is not None
            source = mapped
        if isinstance(edge_index, StampGraph):
            if edge_index.variant != self.variant:
                raise ValueError(
                    f"the graph has variant={edge_index.variant!r} but the layer {self.variant!r}"
                )
            out = stamp_aggregate(source, edge_index, node_time, edge_time=edge_time)  # type: ignore[arg-type]
        else:
            edges, _, known = unpack_edges(edge_index)
            counts = (None if root is None else root.shape[0], size and size[1], known[1])
            targets = next((count for count in counts if count is not None), source.shape[0])
            out = self._aggregate(source, edges, node_time, edge_time, targets, same)
        out = linear(left, out) if own is None else out.add_(own)
        if own is None and right is not None and root is not None:
            out = add_linear(out, right, root)
        return nn.functional.normalize(out, dim=-1) if self.normalize else out

    def _aggregate(
        self,
        x: Tensor,
        edges: Tensor,
        node_time: Tensor | Pair | None,
        edge_time: Tensor | None,
        targets: int,
        same_nodes: bool,
    ) -> Tensor:
        if self._graph is not None:
            held = self._graph.num_sources, self._graph.num_targets, self._graph.num_edges
            given = x.shape[0], targets, edges.shape[-1]
            if held != given:
                raise ValueError(
                    f"cached=True holds a graph of (sources, targets, edges) = {held}, got "
                    f"{given}: use cached=False for batches, or call reset_parameters()"
                )
            if self._graph.device != x.device:
                self._graph = self._graph.to(x.device)
            return stamp_aggregate(x, self._graph)
        if node_time is None and edge_time is None:
            raise ValueError("StampConv needs node_time, or edge_time: conv(x, edge_index, time)")
        if not isinstance(node_time, tuple | list):
            node_time = node_time, node_time if same_nodes else None
        time, target_time = node_time
        if edge_time is not None and time is target_time:
            time = None
        options: dict[str, Any] = {
            "num_sources": x.shape[0],
            "num_targets": targets,
            "target_time": target_time if self.variant == "mag" else None,
            "edge_time": edge_time,
            "bin_width": self.bin_width,
            "time_range": self.time_range,
        }
        if not self.cached:
            return stamp_aggregate(x, edges, time, self.variant, **options)
        with torch.inference_mode(False):  # The graph must also serve later training steps.
            self._graph = stamp_graph(edges, time, self.variant, **options)
        return stamp_aggregate(x, self._graph)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, variant={self.variant!r}"


def check_variant(variant: str, time_range: tuple[float, float] | None) -> None:
    """What may see a batch cannot take the range of times from it."""
    _checks.variant(variant)
    if variant == "mag" and time_range is None:
        raise ValueError(
            "variant='mag' needs time_range=(t_min, t_max) of the whole graph: "
            "the extremes of a batch would give other weights"
        )
