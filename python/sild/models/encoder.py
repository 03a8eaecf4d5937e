"""From a graph to the rows of trajectories (Eq. 1), for SILD and for each baseline."""

from typing import Any

from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.activity import ACTIVITY
from ..graphs.shards import share
from ..settings import Settings
from .cells import Cells, Inputs
from .inputs import Scaling, Snapshots
from .registry import MODELS, layers_of
from .sums import Sums

Patterns = tuple[Tensor, Tensor | None]  # invariant, and variant if the model has them


class MessagePassing(nn.Module):
    """A layer for each input width. `against` has their twins for the other direction."""

    def __init__(self, settings: Settings, widths: list[int], two_ways: bool) -> None:
        super().__init__()
        plan = list(zip(layers_of(settings), widths, strict=False))
        self.layers = nn.ModuleList(kind.build(width, settings) for kind, width in plan)
        self.roots = nn.ModuleList(nn.Linear(w, settings.hidden) for w in widths if settings.root)
        self.skip = nn.Linear(widths[0], settings.hidden, bias=False) if self.roots else None
        self.against = nn.ModuleList(kind.build(w, settings) for kind, w in plan if two_ways)

    def forward(self, inputs: Inputs | Sums) -> Tensor:
        if isinstance(inputs, Sums):
            return inputs.through(
                [*filter(None, (self.layers, self.against))], self.roots, self.skip
            )
        h = inputs.x
        for i, layer in enumerate(self.layers):
            x = h.relu_() if i else h
            h = layer(x, inputs.along[i])
            if self.against:
                h += self.against[i](x, inputs.against[i])
            if self.roots:
                h += inputs.spread(self.roots[i](x))
        return h if self.skip is None else h.add_(inputs.spread(self.skip(inputs.x)))


class Encoder(nn.Module):
    """Trajectories, ready for SILD's filter or for a classifier."""

    def __init__(self, settings: Settings, num_features: int, two_ways: bool) -> None:
        super().__init__()
        last, self.kind = layers_of(settings)[-1], MODELS[settings.model]
        if not (width := num_features + len(ACTIVITY) * settings.activity):
            raise ValueError("a graph with no features needs --activity")
        widths, splits = [width] + [settings.hidden] * (settings.layers - 1), self.kind.splits
        self.scaling = Scaling(num_features)
        self.backbone = MessagePassing(settings, widths[:-1] if splits else widths, two_ways)
        self.dida: Any = last.build(widths[-1], settings) if splits else None
        self.dida_against: Any = last.build(widths[-1], settings) if splits and two_ways else None
        self.along_time = self.kind.along_time and self.kind.along_time(settings.hidden)

    def forward(self, cells: Cells) -> Patterns:
        """The `[rows, D]` that `cells.index` reads."""
        if cells.fetch is None:
            return self.backbone(cells.inputs), None
        assert isinstance(cells.inputs, Inputs)
        h_inv, h_var = self._every_cell(cells.inputs, cells.first)
        return cells.fetch(h_inv), None if h_var is None else cells.fetch(h_var)

    def sample_windows(
        self, snapshots: Snapshots, snapshot: Tensor, node: Tensor, window: int
    ) -> Tensor:
        """`[window, Q', D]` for this rank's share of the cells, thinned to fit in one request."""
        step = -(-len(node) * window // snapshots.most_rows)
        own, _ = share(len(node[::step]))
        cells = snapshots.cells(snapshot[::step][own], node[::step][own], window)
        return cells.windows()(self(cells)[0])

    def _every_cell(self, inputs: Inputs, first: int) -> Patterns:
        """`[T, own nodes, D]`"""
        h, shards = self.backbone(inputs), inputs.shards
        assert shards is not None
        if not self.kind.splits:
            h = shards.by_node(h if shards.snapshots else h[:0])
            return h if self.along_time is None else self.along_time(h, first), None
        h_inv, h_var = self.dida.split(h, inputs.along[-1])
        if self.dida_against is None:
            return h_inv, h_var
        more_inv, more_var = self.dida_against.split(h, inputs.against[-1])
        return h_inv + more_inv, h_var + more_var


def spectrum_mask(settings: Settings, length: int, causal: bool) -> sk.nn.SpectralFilter | None:
    """For transforms of `length` snapshots. With a price, each frequency has a gate."""
    if not (MODELS[settings.model].spectral and settings.mask):
        return None
    window, gates = length if causal else None, length // 2 + 1 if settings.price else 0
    return sk.nn.SpectralFilter(settings.hidden, tau=settings.tau, window=window, gates=gates)
