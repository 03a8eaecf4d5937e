"""Graph convolutions over all snapshots at once."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import _batch, _checks, _csr
from .._backend import accumulator
from .._gather import edge_sum
from .._projection import project
from ..attention import attend
from ..cells import ActiveGraph
from ..graph import SnapshotGraph
from ..snapshot import in_graph_order, learned_weights, multiply, snapshot_spmm
from ._project import add_into, is_plain, linear


class _LazyGlorot(nn.LazyLinear):
    def reset_parameters(self) -> None:
        if not isinstance(self.weight, nn.UninitializedParameter) and self.in_features:
            nn.init.xavier_uniform_(self.weight)


def _map(inputs: int, outputs: int) -> nn.Linear:
    """A linear map with no bias. With `inputs=-1` it takes its width from the first call."""
    if _checks.count("in_channels", inputs, -1) > 0:
        return nn.Linear(inputs, outputs, bias=False)
    return _LazyGlorot(outputs, bias=False)


def _reset(*maps: nn.Linear, bias: Tensor | None = None) -> None:
    """PyG's start: Glorot's weights, and a bias of zero."""
    for each in maps:
        if not isinstance(each.weight, nn.UninitializedParameter):
            nn.init.xavier_uniform_(each.weight)
    if bias is not None:
        nn.init.zeros_(bias)


def _wrong_graph(
    layer: nn.Module, graph: SnapshotGraph | ActiveGraph, wanted: str, otherwise: str
) -> ValueError:
    """A layer cannot change a prepared graph, so the graph must be as PyG's layer would make it."""
    return ValueError(
        f"{type(layer).__name__} needs a graph prepared with {wanted}, but this one has "
        f"norm={graph.norm!r}, self_loops={graph.self_loops}: prepare it so, or {otherwise}"
    )


class SnapshotGCNConv(nn.Module):
    """PyG's `GCNConv` over all snapshots, on a graph prepared with `norm="gcn", self_loops=True`.

    Args:
        in_channels: The input's width, or -1 to take it from the first call.
        out_channels: The output's width.
        add_self_loops: The graph's `self_loops`, where `normalize` is set.
        normalize: Require the graph that `GCNConv` would make. False takes any graph as it is.
        bias: Learn a bias.

    Examples:
        >>> from sild_kernels import snapshot_graph
        >>> graph = snapshot_graph([torch.tensor([[0], [1]])] * 3, 2, norm="gcn", self_loops=True)
        >>> SnapshotGCNConv(4, 8)(torch.ones(2, 4), graph).shape
        torch.Size([3, 2, 8])
    """

    add_self_loops, normalize = True, True  # also for a layer that was pickled without them

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        add_self_loops: bool = True,
        normalize: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.add_self_loops, self.normalize = add_self_loops, normalize
        self.lin = _map(in_channels, out_channels)
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights afresh."""
        _reset(self.lin, bias=self.bias)

    def forward(
        self, x: Tensor, graph: SnapshotGraph | ActiveGraph, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Maps `[..., T, N, in_channels]` or `[N, in_channels]` to `[..., T, N, out_channels]`.

        Args:
            x: The nodes' features.
            graph: From `snapshot_graph` or `active_graph`, as for `snapshot_spmm`.
            edge_weight: `[E]`, learned weights, as for `snapshot_spmm`.
        """
        _batch.check_graph(graph)
        if self.normalize and (graph.norm != "gcn" or graph.self_loops != self.add_self_loops):
            wanted = f"norm='gcn', self_loops={self.add_self_loops}"
            raise _wrong_graph(self, graph, wanted, "give the layer normalize=False to take it raw")
        return snapshot_spmm(linear(self.lin, x), graph, edge_weight, bias=self.bias)


class SnapshotChebConv(nn.Module):
    """PyG's `ChebConv` over all snapshots, on a graph prepared with `norm="cheb"`.

    Args:
        in_channels: The input's width, or -1 to take it from the first call.
        out_channels: The output's width.
        K: The number of Chebyshev polynomials, so the layer reaches K - 1 hops.
        normalization: The Laplacian's: `"sym"`, or `"rw"` for a graph with `norm="cheb_rw"`.
        bias: Learn a bias.

    Examples:
        >>> from sild_kernels import snapshot_graph
        >>> graph = snapshot_graph([torch.tensor([[0, 1], [1, 0]])], 2, norm="cheb")
        >>> SnapshotChebConv(4, 8, K=3)(torch.ones(12, 2, 4), graph).shape
        torch.Size([12, 2, 8])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        K: int,
        normalization: str = "sym",
        bias: bool = True,
    ) -> None:
        super().__init__()
        if normalization not in ("sym", "rw"):
            raise ValueError(f"normalization must be 'sym' or 'rw', got {normalization!r}")
        self.normalization = normalization
        orders = range(_checks.count("K", K, 1))
        self.lins = nn.ModuleList(_map(in_channels, out_channels) for _ in orders)
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights afresh."""
        _reset(*self.lins, bias=self.bias)  # type: ignore[arg-type]

    def forward(
        self,
        x: Tensor,
        graph: SnapshotGraph | ActiveGraph,
        edge_weight: Tensor | None = None,
        *,
        lambda_max: float | Tensor | None = None,
    ) -> Tensor:
        """Maps `[..., T, N, in_channels]` or `[N, in_channels]` to `[..., T, N, out_channels]`.

        Args:
            x: The nodes' features.
            graph: From `snapshot_graph` or `active_graph`, as for `snapshot_spmm`.
            edge_weight: `[E]`, learned weights, as for `snapshot_spmm`.
            lambda_max: The Laplacian's largest eigenvalue, or `[T]` of them. It defaults to 2.
        """
        terms = self.terms(x, graph, edge_weight, lambda_max=lambda_max)
        if all(is_plain(each) for each in self.lins):
            return project(terms, self.weight, self.bias)[0]
        parts = terms.unflatten(-1, (len(self.lins), -1)).unbind(-2)
        out = torch.stack([each(part) for each, part in zip(self.lins, parts, strict=True)]).sum(0)
        return out if self.bias is None else out + self.bias

    @property
    def weight(self) -> Tensor:
        """`[out_channels, K * in_channels]`: the layer is this linear map of its `terms`."""
        return torch.cat([each.weight for each in self.lins], 1)  # type: ignore[misc]

    def terms(
        self,
        x: Tensor,
        graph: SnapshotGraph | ActiveGraph,
        edge_weight: Tensor | None = None,
        *,
        lambda_max: float | Tensor | None = None,
    ) -> Tensor:
        """`[..., T, N, K * in_channels]`: each polynomial of the Laplacian, applied to `x`.

        Layers that read the same input, as the gates of a GRU do, can share these. The arguments
        are those of `forward`.
        """
        if isinstance(graph, ActiveGraph):
            if isinstance(lambda_max, Tensor) and lambda_max.numel() != 1:
                raise ValueError("an active graph's resting rows need one lambda_max for all T")
            x = graph._operand("x", x, rank=1)
            return self.terms(x, graph.compact, edge_weight, lambda_max=lambda_max).squeeze(-3)
        x = _batch.per_snapshot("x", x, graph, "F")
        if graph.norm != (norm := "cheb" if self.normalization == "sym" else "cheb_rw"):
            raise _wrong_graph(self, graph, f"norm={norm!r}", "change the layer's normalization")
        batch, width = x.shape[:-3], x.shape[-1]
        weight = None if edge_weight is None else learned_weights(edge_weight, graph, x.dtype)
        scale = None if lambda_max is None else _spectrum_scale(lambda_max, graph, x)

        def scaled_laplacian(h: Tensor) -> Tensor:  # 2 L / lambda_max - I; the graph is L - I
            product = multiply(h, graph, weight)
            return product if scale is None else scale * (product + h) - h

        terms = [_batch.fold(x, batch, rank=3, axis=2) if batch else x]
        for order in range(1, len(self.lins)):
            product = scaled_laplacian(terms[-1])
            # 2 * product - the term before last, in one pass
            terms.append(product if order == 1 else torch.lerp(terms[-2], product, 2))
        if batch:
            terms = [_batch.unfold_snapshots(each, batch, width) for each in terms]
        return torch.cat(terms, -1)


def _spectrum_scale(lambda_max: float | Tensor, graph: SnapshotGraph, x: Tensor) -> float | Tensor:
    if not isinstance(lambda_max, Tensor):
        _checks.positive("lambda_max", lambda_max)
        return 2 / lambda_max
    if lambda_max.numel() != 1:
        _checks.shape("lambda_max", lambda_max, graph.num_snapshots)
    return (2 / lambda_max).to(x).view(-1, 1, 1)


class SnapshotGATConv(nn.Module):
    """PyG's `GATConv` over all snapshots, on a graph prepared with `self_loops=True`.

    Args:
        in_channels: The input's width, or -1 to take it from the first call.
        out_channels: The width of each head.
        heads: H.
        concat: Put the heads side by side. Otherwise take their mean.
        negative_slope: Of the leaky ReLU.
        dropout: The probability of zeroing each attention weight in training.
        add_self_loops: Require a graph with `self_loops=True`. False takes any graph as it is.
        edge_dim: The width of `edge_attr`, if there is to be one.
        fill_value: With `add_self_loops`, the features of each loop: `"mean"` of the node's other
            incoming edges, or a number.
        bias: Learn a bias.

    Examples:
        >>> from sild_kernels import snapshot_graph
        >>> graph = snapshot_graph([torch.tensor([[0], [1]])] * 3, 2, self_loops=True)
        >>> conv = SnapshotGATConv(4, 8, heads=2, edge_dim=5)
        >>> conv(torch.ones(2, 4), graph, torch.ones(3, 5)).shape
        torch.Size([3, 2, 16])
    """

    # Also for a layer that was pickled without them.
    negative_slope, add_self_loops = 0.2, True
    edge_dim: int | None = None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        *,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | str = "mean",
        bias: bool = True,
    ) -> None:
        super().__init__()
        if fill_value != "mean" and not isinstance(fill_value, int | float):
            raise ValueError(f"fill_value must be 'mean' or a number, got {fill_value!r}")
        self.heads, self.concat, self.dropout = heads, concat, dropout
        self.negative_slope, self.add_self_loops = negative_slope, add_self_loops
        self.edge_dim, self.fill_value = edge_dim, fill_value
        self.lin = _map(in_channels, heads * out_channels)
        self.att_src = nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = nn.Parameter(torch.empty(1, heads, out_channels))
        if edge_dim is not None:
            self.lin_edge = _map(edge_dim, heads * out_channels)
            self.att_edge = nn.Parameter(torch.empty(1, heads, out_channels))
        width = heads * out_channels if concat else out_channels
        self.bias = nn.Parameter(torch.empty(width)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weights afresh."""
        _reset(self.lin, bias=self.bias)
        bound = math.sqrt(6 / sum(self.att_src.shape[1:]))
        nn.init.uniform_(self.att_src, -bound, bound)
        nn.init.uniform_(self.att_dst, -bound, bound)
        if self.edge_dim is not None:
            _reset(self.lin_edge)
            nn.init.uniform_(self.att_edge, -bound, bound)

    def forward(
        self,
        x: Tensor,
        graph: SnapshotGraph | ActiveGraph,
        edge_attr: Tensor | None = None,
        *,
        return_attention_weights: bool = False,
    ) -> Tensor | tuple[Tensor, tuple[Tensor, Tensor]]:
        """Maps `[..., T, N, in_channels]` or `[N, in_channels]` to `[..., T, N, width]`.

        Args:
            x: The nodes' features.
            graph: From `snapshot_graph` or `active_graph`, as for `snapshot_spmm`.
            edge_attr: `[E, edge_dim]`, for the edges of all snapshots in the caller's order.
            return_attention_weights: Return `(out, (edge_index, weights))`, as PyG does. They are
                those of `graph.edges()` and of `snapshot_attention`.
        """
        _batch.check_graph(graph)
        if self.add_self_loops and not graph.self_loops:
            otherwise = "give the layer add_self_loops=False to take it raw"
            raise _wrong_graph(self, graph, "self_loops=True", otherwise)
        dropout, lin = self.dropout if self.training else 0.0, self.lin
        # Where every row's attention sums to 1, the bias can go in with the projection.
        early = self.concat and graph.self_loops and not dropout
        vectors = torch.cat([self.att_src, self.att_dst])
        if is_plain(lin):
            h, scores = project(x, lin.weight, self.bias if early else None, _scorer(lin, vectors))
            assert scores is not None
        else:
            h, early = lin(x), False
            scores = _scores(h, vectors)
        if on_rows := isinstance(graph, ActiveGraph):
            h, scores = graph._operand("x", h, rank=1), graph._operand("x", scores, rank=1)
            graph = graph.compact
        assert not isinstance(graph, ActiveGraph)
        edge_scores = None if edge_attr is None else self._edge_scores(edge_attr, graph)
        score_src, score_dst = scores.chunk(2, -1)
        h = _batch.per_snapshot("x", h, graph, "F")
        options = graph, dropout, self.negative_slope, return_attention_weights
        out, weights = attend(
            h, h.shape[:-3], self.heads, (score_src, score_dst, edge_scores), *options
        )
        if on_rows:
            out, weights = _batch.of_rows(out, -3), _batch.weights_of_rows(weights)
        if not self.concat:
            out = out.unflatten(-1, (self.heads, -1)).mean(-2)
        if not early and self.bias is not None:
            out = add_into(out, self.bias)
        return out if weights is None else (out, (graph.edges()[0], weights))

    def _edge_scores(self, edge_attr: Tensor, graph: SnapshotGraph) -> Tensor:
        """`[E', H]`, in the graph's order."""
        if self.edge_dim is None:
            raise ValueError("edge_attr needs a layer that was made with edge_dim=")
        _checks.tensor("edge_attr", edge_attr)
        edge_attr = edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr
        _checks.shape("edge_attr", edge_attr, graph.num_edges, "edge_dim")
        _checks.device("edge_attr", edge_attr, "the graph", graph.device)

        def score(attr: Tensor) -> Tensor:
            if is_plain(self.lin_edge):
                return functional.linear(attr, _scorer(self.lin_edge, self.att_edge))
            return _scores(self.lin_edge(attr), self.att_edge)

        scores = in_graph_order(score(edge_attr), graph._origin, added=0)
        if not self.add_self_loops:
            return scores
        ptr = graph._csr.ptr
        loops = ptr[1:].long() - 1  # Each row's loop is its last edge.
        if isinstance(self.fill_value, str):  # A score is linear, so the mean can be of scores.
            fill = _mean_of_others(scores.index_fill(0, loops, 0), graph)
        else:
            fill = score(edge_attr.new_full((1, edge_attr.shape[1]), self.fill_value))
        return scores.index_copy(0, loops, fill.expand(loops.shape[0], -1))


def _scores(h: Tensor, vectors: Tensor) -> Tensor:
    """`[..., V * H]`: each head of `[..., H * C]` against each of the vectors `[V, H, C]`."""
    return (h.unflatten(-1, (1, *vectors.shape[1:])) * vectors).sum(-1).flatten(-2)


def _scorer(lin: nn.Linear, vectors: Tensor) -> Tensor:
    """`[V * H, in_channels]`: the one linear map that gives `_scores(lin(x), vectors)`."""
    by_head = lin.weight.unflatten(0, vectors.shape[1:])
    return (vectors[..., None] * by_head).sum(2).flatten(0, 1)


def _mean_of_others(values: Tensor, graph: SnapshotGraph) -> Tensor:
    """`[T * N, H]`: each target's mean of `[E', H]`, without its loop, whose values are zero."""
    csr = graph._csr
    row, edge = _csr.rows_of(csr.ptr, values.shape[0]), _csr.edge_numbers(csr.col)
    others = (csr.ptr.diff() - 1).clamp(min=1).to(accumulator(values.dtype))
    by_row = list(csr._replace(col=edge))
    return edge_sum(values, others.reciprocal()[row], row, edge, others.shape[0], by_row, True)
