"""What a model reads for the cells that it is asked about, prepared for the kernels it uses."""

import functools
import itertools
import math
import os
from typing import Any

import torch
from torch import Tensor, nn

from ..graphs.activity import Activity, distinct
from ..graphs.dynamic import DynamicGraph
from ..graphs.field import Field, Fields, renumber, ways
from ..graphs.rows import Edges
from ..graphs.shards import Shards, largest
from ..settings import Settings
from .backbones import SUM, FieldMessages, Messages
from .cells import Cells, Inputs
from .registry import MODELS, layers_of
from .sums import Sums

_MOST_VALUES = 2**26  # rows x D in one request, which then takes 2 to 3 GB in a training step
_DENSE_BYTES = 16  # for each of T x N x D, at the least: four float32 tensors


class Scaling(nn.Module):
    """The statistics of the training snapshots that later inputs are scaled by."""

    mean: Tensor
    spread: Tensor
    degree: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("degree", torch.ones(()))

    def fit(self, graph: DynamicGraph, length: int, standardise: bool) -> None:
        seen = graph.first_seen() < length
        if standardise and graph.x.numel() and seen.any():
            rows = graph.features(range(length))[..., seen, :].flatten(0, -2)
            spread = rows.std(0, correction=0)
            self.mean.copy_(rows.mean(0))
            self.spread.copy_(spread.masked_fill(spread < 1e-12, 1))
        links, snapshot, weight = graph.between(range(length))
        cells = torch.add(links, snapshot.long(), alpha=graph.num_nodes)
        active = len(distinct(cells, length * graph.num_nodes)[0])
        total = links.shape[1] if weight is None else float(weight.double().abs().sum())
        self.degree.fill_((1 if graph.one_way else 2) * total / max(active, 1) or 1)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.device)) / self.spread.to(x.device)


def _host_memory() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def has_two_ways(graph: DynamicGraph, settings: Settings) -> bool:
    """Whether messages go both along links and against them, and must be told apart."""
    return settings.directions and graph.directed and not graph.one_way


class Snapshots:
    """A graph as one model reads it. Build it once, and ask it for `cells` at will.

    Only what those cells depend on is computed, unless the model mixes snapshots. Then `is_dense`
    is set: each request covers all N nodes up to its last snapshot, and all ranks make it together.
    """

    def __init__(
        self, graph: DynamicGraph, settings: Settings, scaling: Scaling, device: torch.device
    ) -> None:
        self.graph, self.settings, self.scaling, self.device = graph, settings, scaling, device
        self.layers, self.two_ways = layers_of(settings), has_two_ways(graph, settings)
        if graph.weight is not None and not all(layer.takes_weights for layer in self.layers):
            raise ValueError("attention and STAMP take no edge weights: use --backbone sum or gcn")
        mixes = MODELS[settings.model].along_time is not None
        self._needs_all = mixes or any(layer.reach is None for layer in self.layers)
        self.is_dense = self._needs_all  # A caller may choose it too.
        self._only_sums = all(layer is SUM for layer in self.layers)
        # Unless features can be projected node by node, each row has a copy of them.
        by_row = graph.x.dim() == 3 or (settings.activity and not self._only_sums)
        self.most_rows = _MOST_VALUES // max(settings.hidden, by_row * graph.x.shape[-1] // 4)
        self._fields = Fields(graph, self.two_ways, settings.activity)
        self.activity: Activity = self._fields.activity
        self._degree, self._dense = float(scaling.degree), dict[int, Inputs]()

    @functools.cached_property
    def _node_time(self) -> Tensor:
        return self.graph.first_seen() if self.graph.node_time is None else self.graph.node_time

    def parts(self, snapshot: Tensor, cells: int, window: int) -> list[slice]:
        """Cuts items that come in order of snapshot, and ask for so many `cells` each, into the
        fewest even parts whose windows stay within `most_rows`."""
        if self._needs_all or len(snapshot) * cells * window <= self.most_rows:
            return [slice(0, len(snapshot))]
        held, count = snapshot.unique_consecutive(return_counts=True)
        # Since the snapshot before, there are only so many cells.
        new = held.diff(prepend=held[:1] - window).clamp(max=window).double() * self.graph.num_nodes
        rows = (new / count).clamp(max=cells * window).repeat_interleave(count).cumsum(0)
        ends = torch.linspace(
            0, rows[-1], math.ceil(rows[-1] / self.most_rows) + 1, dtype=rows.dtype
        )
        bounds = sorted({0, *torch.searchsorted(rows, ends[1:-1]).tolist(), len(snapshot)})
        return [slice(*ends) for ends in itertools.pairwise(bounds)]

    def cells(self, snapshot: Tensor, node: Tensor, window: int) -> Cells:
        """The windows that end at `[Q]` cells, which are given on the CPU and may repeat."""
        snapshot, node = snapshot.long(), node.long()
        for ids, size in ((snapshot, self.graph.num_snapshots), (node, self.graph.num_nodes)):
            if len(ids) and not 0 <= ids.min() <= ids.max() < size:
                raise IndexError(f"cells from {ids.min()} to {ids.max()} are outside [0, {size})")
        cells = (self._among_all if self.is_dense else self._in_field)(snapshot, node, window)
        cells.use_grid(snapshot, node, self.graph.num_nodes)
        return cells

    def _in_field(self, snapshot: Tensor, node: Tensor, window: int) -> Cells:
        reaches = [layer.reach or 1 for layer in self.layers]
        field = self._fields.around(snapshot, node, window, len(reaches) - 1 + max(reaches))
        inputs: Inputs | Sums
        if self._only_sums:  # Their last layer gives only the asked rows.
            inputs = Sums(field, *self._features(field), self.settings, self._degree)
            rows, index = int((field.hops == 0).sum()), renumber(field.index, field.hops == 0)
        else:
            inputs, rows, index = self._on_field(field), len(field.node), field.index
        return Cells(inputs, rows, index.to(self.device), field.place.to(self.device))

    def _features(self, field: Field) -> tuple[Tensor, Tensor, Tensor]:
        """What n nodes always have, `[n, F]`; each row's node among them; and the rows' own."""
        x, own = self.graph.x, torch.empty(len(field.node), 0)
        nodes, node = distinct(field.node, self.graph.num_nodes)
        if x.dim() == 3:
            shared, own = torch.empty(len(nodes), 0), self.scaling(x[field.snapshot, field.node])
        else:
            shared = self.scaling(x.index_select(0, nodes))
        if self.settings.activity:
            activity = self.activity.after(*field.last)
            own = torch.cat([own, activity], 1) if own.shape[1] else activity
        return shared.to(self.device), node.to(self.device), own.to(self.device)

    def _on_field(self, field: Field) -> Inputs:
        (x, node, own), device = self._features(field), self.device
        cells = field.snapshot.to(device), node, self.graph.num_snapshots, len(x)
        if own.shape[1] or len(x) == len(node):  # Otherwise each node is projected only once.
            x = torch.cat([x[node], own], 1)

        def messages(way: Edges) -> FieldMessages:
            return FieldMessages(
                *way.to(device), cells, self._degree, lambda: self._node_time[field.node].to(device)
            )

        def graphs(way: Edges) -> list[Any]:
            """A layer needs only the edges that the layers after it can still carry to a window."""
            return [
                layer.graph(messages(way.into(field.hops < after + (layer.reach or 1))))
                for after, layer in zip(reversed(range(len(self.layers))), self.layers, strict=True)
            ]

        along, *against = map(graphs, field.ways)
        return Inputs(x, messages(field.ways[0]).spreader(), along, against[0] if against else [])

    def _among_all(self, snapshot: Tensor, node: Tensor, window: int) -> Cells:
        length = largest(int(snapshot.max()) + 1 if len(snapshot) else 1, self.device)
        if length not in self._dense:
            self._dense = {length: self._every_cell(length)}
        inputs, nodes = self._dense[length], self.graph.num_nodes
        assert inputs.shards is not None
        key, place = distinct(snapshot * nodes + node, length * nodes)
        time = key // nodes + torch.arange(1 - window, 1)[:, None]
        fetch, index = inputs.shards.fetch(time, key % nodes, self.device)
        rows = length * nodes
        if inputs.shards.world > 1:
            rows = int(index.max()) + 1 if len(key) else 0
        earliest = max(int(time.min()), 0) if len(key) else length - 1
        first = -largest(-earliest, self.device)
        return Cells(inputs, rows, index.to(self.device), place.to(self.device), fetch, first)

    def _every_cell(self, length: int) -> Inputs:
        graph, device, shards = self.graph, self.device, Shards(self.graph, length)
        span, nodes = shards.snapshots, graph.num_nodes
        if length * nodes * self.settings.hidden * _DENSE_BYTES > shards.world * _host_memory():
            raise ValueError(
                f"{length:,} snapshots of {nodes:,} nodes cannot fit in memory for a model that "
                "computes every cell: cut the times more coarsely, or use the default model"
            )
        x = self.scaling(graph.features(span))
        if self.settings.activity:
            cells = torch.cartesian_prod(torch.arange(span.start, span.stop), torch.arange(nodes))
            activity = self.activity.at(*cells.t()).unflatten(0, (len(span), nodes))
            x = torch.cat([x.expand(len(span), *x.shape[-2:]), activity], 2)
        links, snapshot, weight = graph.between(span)
        if not span:  # A rank with no snapshot works on an empty one, to join every exchange.
            x = x.new_zeros(1, *x.shape[1:]) if x.dim() == 3 else x
            span = range(span.start, span.start + 1)

        def graphs(way: Edges) -> list[Any]:
            ends, weight = way.to(device)
            when = snapshot.repeat(ends.shape[1] // max(len(snapshot), 1)).to(device)
            messages = Messages(
                ends, when, weight, nodes, span, self._degree, lambda: self._node_time.to(device)
            )
            prepared = {layer: layer.graph(messages) for layer in dict.fromkeys(self.layers)}
            return [prepared[layer] for layer in self.layers]

        along, *against = map(graphs, ways(Edges(links, weight), graph.one_way, self.two_ways))
        return Inputs(x.to(device), lambda x: x, along, against[0] if against else [], shards)
