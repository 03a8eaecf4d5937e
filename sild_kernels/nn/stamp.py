"""GraphSAGE with STAMP in place of its mean."""

import importlib.util
import warnings
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .. import _checks
from .._edges import unpack_edges
from .._projection import is_fused, project
from .._untraced import untraced
from ..graph import StampGraph
from ..stamp import stamp_aggregate, stamp_graph, stamp_weights
from ._project import add_into, add_linear, is_plain, linear

# PyG's `to_hetero` and explainers pass over any layer that is not a `MessagePassing`.
if not TYPE_CHECKING and importlib.util.find_spec("torch_geometric"):
    from torch_geometric.nn import MessagePassing as _Base
else:
    _Base = nn.Module

Pair = tuple[Tensor | None, Tensor | None]

# What PyG's tools set on a layer to see or change its messages.
_WATCHERS = (
    "_explain",
    "_propagate_forward_pre_hooks",
    "_propagate_forward_hooks",
    "_message_forward_pre_hooks",
    "_message_forward_hooks",
    "_aggregate_forward_pre_hooks",
    "_aggregate_forward_hooks",
)


def _linear(inputs: int, outputs: int, bias: bool) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias) if inputs > 0 else nn.LazyLinear(outputs, bias)


def _maps_first(layer: nn.Linear, x: Tensor) -> bool:
    """Whether to map before aggregating, with which it commutes, so as to gather fewer features."""
    adds_a_pass = torch.is_grad_enabled() and not x.requires_grad  # the backward one
    gain = layer.in_features - layer.out_features * (1 + adds_a_pass)
    return gain > 0 or (gain == 0 and is_fused(x, layer.weight))  # One kernel then does both maps.


def _over_nodes(x: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """`stamp_aggregate` for PyG's layout, `[..., N, F]`."""
    if x.dim() == 2:
        return stamp_aggregate(x, *arguments, **options)
    return stamp_aggregate(x.movedim(-2, 0), *arguments, **options).movedim(0, -2).contiguous()


@untraced
def _warn_of_no_times() -> None:
    warnings.warn(
        "StampConv got no node_time or edge_time, so it takes a plain mean: call "
        "conv(x, edge_index, time), or pass (None, None) as the times to say that there are none",
        stacklevel=1,
    )


class StampConv(_Base):
    """`out[v] = lin_l(sum of w(u -> v) * x[u]) + lin_r(x[v])` with STAMP's weights.

    It has the parameters of PyG's `SAGEConv`, and loads its state dict. Where PyG is installed
    it is a `MessagePassing` layer, so `to_hetero`, `Explainer` and PyG's hooks work on it.

    Args:
        in_channels: A width, one each for sources and targets, or -1 to take it from the input.
        out_channels: The output's width.
        variant: `"stamp"` or `"mag"`, as for `stamp_graph`.
        normalize: Scale each output row to length 1.
        root_weight: Add `lin_r(x[v])`.
        project: Pass the sources through a linear map and a ReLU first.
        bias: Learn a bias.
        time_range: `(t_min, t_max)` of the whole graph, which `"mag"` requires.
        bin_width: Replace each time by `floor(time / bin_width)`.
        cached: Keep the first call's graph. Only for a graph that never changes.

    Examples:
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
        """Draws the weights afresh, and forgets the cached graph."""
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
        """Maps `[..., N, in_channels]` to `[..., targets, out_channels]`.

        Args:
            x: The nodes' features, or a pair for sources and targets.
            edge_index: `[2, E]`, an `EdgeIndex`, a sparse `adj_t`, or a prepared graph.
            node_time: The sources' times, or a pair for sources and targets. `(None, ...)` says
                that the sources have no time, and gives their mean.
            size: The numbers of sources and targets, where `x` does not give them.
            edge_time: `[E]`, in place of the sources' times.
        """
        source, root = (x, x) if isinstance(x, Tensor) else x
        if source.dim() < 2:
            raise ValueError(f"x must have shape [..., N, in_channels], got {list(source.shape)}")
        same, own, left, right = source is root, None, self.lin_l, self.lin_r
        watched = any(map(vars(self).get, _WATCHERS))
        may_map_first = same and not watched
        if self.lin is not None:
            source = linear(self.lin, source).relu()
        elif may_map_first and is_plain(left) and is_plain(right) and _maps_first(left, source):
            own, mapped = project(source, right.weight, left.bias, left.weight)
            assert mapped is not None
            source = mapped
        if isinstance(edge_index, StampGraph):
            self._check_prepared(edge_index, watched)
            out = _over_nodes(source, edge_index, node_time, edge_time=edge_time)
        else:
            times = node_time, edge_time, same
            out = self._over_edges(source, root, edge_index, size, times, watched)
        if right is None or root is None:
            out = linear(left, out)
        elif root.shape[-2] != out.shape[-2]:
            raise ValueError(
                f"x has {root.shape[-2]} rows for the targets, but the graph has {out.shape[-2]}"
            )
        elif own is None:
            out = add_linear(linear(left, out), right, root)
        else:
            out = add_into(out, own)
        return nn.functional.normalize(out, dim=-1) if self.normalize else out

    def message(self, x_j: Tensor, weight: Tensor) -> Tensor:
        """What PyG's explainers and hooks see of each edge. Without them, the kernels run."""
        return x_j * weight[:, None]

    def _check_prepared(self, graph: StampGraph, watched: bool) -> None:
        if graph.variant != self.variant:
            raise ValueError(
                f"the graph has variant={graph.variant!r} but the layer {self.variant!r}"
            )
        if watched:
            raise ValueError(
                "PyG's explainers and hooks need edge_index and times, since a prepared graph "
                "does not keep the order of its edges"
            )

    def _over_edges(
        self,
        source: Tensor,
        root: Tensor | None,
        edge_index: Tensor,
        size: tuple[int | None, int | None] | None,
        times: tuple[Tensor | Pair | None, Tensor | None, bool],
        watched: bool,
    ) -> Tensor:
        """`times` holds the arguments of `_time_options`."""
        edges, sources = unpack_edges(edge_index), source.shape[-2]
        # An `EdgeIndex` may know of too few nodes, where a matrix's shape is exact.
        shape = (None, None) if edges.values is None else (edges.num_sources, edges.num_targets)
        stated_sources, targets = size or shape
        if stated_sources is not None and stated_sources != sources:
            raise ValueError(f"x has {sources} rows but the graph has {stated_sources} sources")
        if targets is None:
            targets = edges.num_targets if root is None else root.shape[-2]
        targets = sources if targets is None else targets
        if self._graph is not None and not watched:
            return _over_nodes(source, self._cached(source, targets, edges.edge_index.shape[-1]))

        options = self._time_options(*times)
        options |= {"num_sources": sources, "num_targets": targets}
        index = edges.for_stamp(options["edge_time"])
        if watched:
            weight = stamp_weights(index, **options, dtype=source.dtype)
            x = source, root if root is not None and root.shape[-2] == targets else None
            return self.propagate(index.long(), x=x, weight=weight, size=(sources, targets))  # type: ignore[operator]
        if not self.cached:
            return _over_nodes(source, index, **options)
        self._graph = stamp_graph(index, **options)
        return _over_nodes(source, self._graph)

    def _cached(self, x: Tensor, targets: int, edges: int) -> StampGraph:
        assert self._graph is not None
        held = self._graph.num_sources, self._graph.num_targets, self._graph.num_edges
        if held != (given := (x.shape[-2], targets, edges)):
            raise ValueError(
                f"cached=True holds a graph of (sources, targets, edges) = {held}, got "
                f"{given}: use cached=False for batches, or call reset_parameters()"
            )
        if self._graph.device != x.device:
            self._graph = self._graph.to(x.device)
        return self._graph

    def _time_options(
        self, node_time: Tensor | Pair | None, edge_time: Tensor | None, same_nodes: bool
    ) -> dict[str, Any]:
        """The arguments of `stamp_graph` that concern time."""
        if node_time is None and edge_time is None:  # as for a relation that has no times
            _warn_of_no_times()
            node_time = None, None
        variant = self.variant
        if not isinstance(node_time, tuple | list):
            time, target_time = node_time, node_time if same_nodes else None
        else:
            time, target_time = node_time
            # STAMP-mag measures gaps from the target's time; said to have none, STAMP serves.
            variant = "stamp" if target_time is None else variant
        return {
            "node_time": time if edge_time is None else None,
            "variant": variant,
            "target_time": target_time if variant == "mag" else None,
            "edge_time": edge_time,
            "bin_width": self.bin_width,
            "time_range": self.time_range,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        _Base.__init__(self)  # A layer that was pickled without PyG lacks what this sets.
        super().__setstate__(vars(self) | state | {"_modules": self._modules | state["_modules"]})

    def __repr__(self) -> str:
        return f"StampConv({self.in_channels}, {self.out_channels}, variant={self.variant!r})"


def check_variant(variant: str, time_range: tuple[float, float] | None) -> None:
    """What may see a batch cannot take the range of times from it."""
    _checks.variant(variant)
    if variant == "mag" and time_range is None:
        raise ValueError(
            "variant='mag' needs time_range=(t_min, t_max) of the whole graph: "
            "the extremes of a batch would give other weights"
        )
