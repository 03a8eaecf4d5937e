"""SILD, the paper's model or the default one, written with PyG and stock PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.peers.losses import mixed_losses
from bench.peers.spectral import Dft, Transform, filter_last, filter_windows, split_spectrum
from bench.peers.stock import Snapshots, stock
from sild import LinkData, NodeData, Settings
from sild.graphs.rows import RowLookup
from sild.models.cells import Cells, Inputs
from sild.models.objectives import priced
from sild.models.sums import Sums
from sild.tasks import make_task


class Form(NamedTuple):
    """One way to write the model."""

    # "loop" or "blocks" is PyG on each snapshot or on all at once, with edges sorted by target.
    # "plain" is the loop on edges as they come. A sum may also be one of `sparse.BACKENDS`.
    graph: str = "loop"
    transform: Transform = Dft
    compiled: str = ""  # "loss" (with the scores), "filter and loss" or "all"
    active: bool = False  # on the trainer's rows and constants, in place of all T x N cells


def _linear(x: Tensor, weight: Tensor, base: Tensor | None = None, relu: bool = False) -> Tensor:
    out = F.linear(x, weight) if base is None else base.addmm_(x, weight.t())
    return out.relu_() if relu else out


class _Attention(nn.Module):
    """`GATConv`, with its projection done once for all snapshots."""

    def __init__(self, ours: nn.Module) -> None:
        from torch_geometric.nn import GATConv

        super().__init__()
        state = ours.state_dict()
        (_, heads, channels), width = state["att_src"].shape, state["lin.weight"].shape[1]
        self.conv = GATConv(width, channels, heads, add_self_loops=False)
        self.conv.load_state_dict(state)
        self.lin, self.conv.lin = self.conv.lin, nn.Identity()

    def forward(self, x: Tensor, snapshots: Snapshots, spread: Callable) -> Tensor:
        return snapshots(self.conv, spread(self.lin(x)))


class _Sum(nn.Module):
    """A linear map, scaled by the mean degree, and the sum over each node's edges."""

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.weight, self.bias = ours.weight, ours.bias

    def forward(self, x: Tensor, prepared: tuple[Callable, float], spread: Callable) -> Tensor:
        add, degree = prepared
        return add(F.linear(x, self.weight / degree, self.bias / degree))


class PygSild(nn.Module):
    """Starts from the weights of `make_task`'s model, and draws the same random numbers as it."""

    def __init__(
        self, data: LinkData | NodeData, settings: Settings, device: torch.device, form: Form
    ) -> None:
        super().__init__()
        with stock(form.graph, form.active):
            task: Any = make_task(data, settings, device)
        task.val, ours, backbone = None, task.model, task.model.encoder.backbone
        self.task, self.form, self.is_links = task, form, isinstance(data, LinkData)
        self.layers = nn.ModuleList(
            map(_Sum if settings.backbone == "sum" else _Attention, backbone.layers)
        )
        self.roots, self.skip = backbone.roots, backbone.skip
        self.mask = ours.filter  # for its parameters alone
        if self.is_links:
            self.scale, self.draws, self.prior = ours.scale, task.batches[0], nn.ModuleList()
            if ours.prior is not None:
                self.prior += [ours.prior.direct, nn.Sequential(*ours.prior.mlp)]
            self.target, self.windows = self.draws.target, None
            if (fixed := self.draws.fixed) is not None and form.active:
                self.windows = self._lookup(fixed.cells)
            elif fixed is not None:  # A pair's rows are then those of [T * N].
                last = fixed.cells.index[-1]
                self.draws.place = last[fixed.cells.place]
                self.draws.fixed = fixed._replace(rows=last[fixed.rows])
        else:
            self.f_inv, self.f_var = nn.Sequential(*ours.f_inv), nn.Sequential(*ours.f_var)
            self.target = task.train_label
            self.labelled = task.data.node[task.train_index].to(device)
        self.transform = form.transform(ours.window, ours.filter.lin1.weight)
        self.to(device)

    def _lookup(self, cells: Cells) -> RowLookup:
        with stock(self.form.graph, active=True):
            return cells.grid or RowLookup(cells.index, cells.rows)

    def encode(self, inputs: Inputs | Sums) -> Tensor:
        if isinstance(inputs, Sums):
            return inputs.through([self.layers], self.roots, self.skip, _linear)
        h = first = inputs.x.flatten(0, -2)
        for i, layer in enumerate(self.layers):
            x = h.relu() if i else h
            h = layer(x, inputs.along[i], inputs.spread)
            h = h.add_(self.roots[i](x)) if self.roots else h
        return h if self.skip is None else h.add_(self.skip(first))

    def split(self, h: Tensor, is_grid: bool) -> tuple[Tensor, Tensor]:
        """`h` is `[T * N, D]`, or on active rows the windows or the grid that they lie in."""
        mlp = [*self.mask.lin1.parameters(), *self.mask.lin2.parameters()]
        mlp += [] if (gate := self.mask.gate) is None else [gate]
        if not self.form.active:
            h = h.unflatten(0, (-1, self.task.data.graph.num_nodes))
        if not self.is_links:
            picked = h if self.form.active else h.index_select(1, self.labelled)
            spectra = split_spectrum(self.transform, picked, *mlp)
            invariant, variant = (z.transpose(0, 1).flatten(1) for z in spectra)
        elif not is_grid:
            invariant, variant = filter_last(self.transform, h, *mlp)
        else:
            invariant, variant = (z.flatten(0, 1) for z in filter_windows(self.transform, h, *mlp))
        return invariant, variant.detach()

    def _score(self, rows: Tensor, pairs: Tensor) -> Tensor:
        one, other = rows.index_select(0, pairs[0]), rows.index_select(0, pairs[1])
        dot = (one * other).sum(1)
        if self.scale is None:
            return dot
        return self.scale * dot * (one.square().sum(1) * other.square().sum(1) + 1e-12).rsqrt()

    def head(self, invariant: Tensor, variant: Tensor, sample: Tensor, drawn: tuple) -> Tensor:
        target, settings = self.target, self.task.settings
        if self.is_links:
            pairs, features = drawn[0].long(), drawn[1]
            logits = self._score(invariant, pairs)
            for term in self.prior:
                logits = logits + term(features)[:, 0]
            gates = self._score(variant, pairs[:, sample]).detach()
            loss = F.binary_cross_entropy_with_logits(logits, target)
            loss = priced(loss, self.mask, settings.price)
        else:
            logits, every_gate = self.f_inv(invariant), self.f_var(variant)
            gates = every_gate.detach()[sample]
            loss = priced(F.cross_entropy(logits, target), self.mask, settings.price)
            loss = loss + F.cross_entropy(every_gate, target)
        return loss + settings.invariance * mixed_losses(logits, gates, target).var()

    def _draw(self) -> tuple[Cells, Any, tuple]:
        """A step's cells, the lookup of their windows, and for links its pairs and features."""
        if not self.is_links:
            cells, windows = self.task.train.prepared(0)
            return cells, windows, ()
        if self.draws.fixed is not None:
            cells, *drawn = self.draws()
            return cells, self.windows, tuple(drawn)
        with stock(self.form.graph, active=True):
            cells, *drawn = self.draws()
        return cells, self._lookup(cells), tuple(drawn)

    def loss(self) -> Callable[[], Tensor]:
        def compiled_for(part: str, function: Callable) -> Callable:
            return (
                torch.compile(function, dynamic=False) if part == self.form.compiled else function
            )

        head = compiled_for("loss", self.head)
        dense = compiled_for(
            "filter and loss", lambda h, is_grid, *rest: head(*self.split(h, is_grid), *rest)
        )

        def run(inputs: Inputs | Sums, windows: Any, *rest: Any) -> Tensor:
            h = self.encode(inputs)
            return dense(windows(h) if self.form.active else h, *rest)

        whole = compiled_for("all", run)

        def draw_and_run() -> Tensor:
            (cells, windows, drawn), count = self._draw(), self.task.settings.samples
            sample = torch.randint(len(self.target), (count,), device=self.task.device)
            is_grid = cells.grid is not None or not self.form.active
            return whole(cells.inputs, windows, is_grid, sample, drawn)

        return draw_and_run
