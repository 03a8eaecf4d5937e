"""SILD, the paper's model or the default one, written with PyG and stock PyTorch."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.peers import sparse
from bench.peers.losses import mixed_losses
from bench.peers.spectral import Dft, Transform, filter_windows, split_spectrum
from sild.tasks.links import LinkTask
from sild.tasks.nodes import NodeTask


class Form(NamedTuple):
    """One way to write the model."""

    # "loop" or "blocks" is PyG on each snapshot or on all at once, with edges sorted by target.
    # "plain" is the loop on edges as they come. A sum may also be one of `sparse.BACKENDS`.
    graph: str = "loop"
    transform: Transform = Dft
    compiled: str = ""  # "loss" (with the scores), "filter and loss" or "all"


class _Snapshots:
    """Applies a PyG layer to every snapshot of `[T, N, F]`, or of `[N, F]` that all share."""

    def __init__(self, edges: Tensor, length: int, nodes: int, form: str) -> None:
        order = edges[1] // nodes if form == "plain" else edges[1]
        self.edges = edges[:, order.argsort(stable=True)]
        self.length, self.in_loop = length, form != "blocks"
        counts = (self.edges[1] // nodes).bincount(minlength=length).tolist()
        self.each = [part % nodes for part in self.edges.split(counts, 1)] if self.in_loop else []

    def __call__(self, layer: nn.Module, x: Tensor) -> Tensor:
        if not self.in_loop:
            rows = x.expand(self.length, *x.shape[-2:]).flatten(0, 1)
            return layer(rows, self.edges).unflatten(0, (self.length, -1))
        xs = x.unbind() if x.dim() == 3 else [x] * self.length
        return torch.stack([layer(*each) for each in zip(xs, self.each, strict=True)])


class _Attention(nn.Module):
    """`GATConv`, with its projection done once for all snapshots."""

    def __init__(self, ours: nn.Module, snapshots: _Snapshots) -> None:
        from torch_geometric.nn import GATConv

        super().__init__()
        state = ours.state_dict()
        (_, heads, channels), width = state["att_src"].shape, state["lin.weight"].shape[1]
        self.conv = GATConv(width, channels, heads, add_self_loops=False)
        self.conv.load_state_dict(state)
        self.lin, self.conv.lin, self.snapshots = self.conv.lin, nn.Identity(), snapshots

    def forward(self, x: Tensor) -> Tensor:
        return self.snapshots(self.conv, self.lin(x))


class _Sum(nn.Module):
    """A linear map, scaled by the mean degree, and the sum over each node's edges."""

    def __init__(self, ours: Any, add: sparse.Product, degree: float) -> None:
        super().__init__()
        self.weight, self.bias = copy.deepcopy((ours.weight, ours.bias))
        self.add, self.degree = add, degree

    def forward(self, x: Tensor) -> Tensor:
        return self.add(F.linear(x, self.weight / self.degree, self.bias / self.degree))


def _layers(task: LinkTask | NodeTask, length: int, form: str) -> list[nn.Module]:
    from torch_geometric.nn import SimpleConv
    from torch_geometric.utils import add_remaining_self_loops

    encoder, nodes = task.model.encoder, task.data.graph.num_nodes
    edges, snapshot, _ = task.data.graph.messages(range(length))
    edges = (edges + snapshot * nodes).to(task.device, torch.long)
    if task.settings.backbone == "gat":
        edges = add_remaining_self_loops(edges, num_nodes=length * nodes)[0]
        snapshots = _Snapshots(edges, length, nodes, form)
        return [_Attention(layer, snapshots) for layer in encoder.backbone.layers]
    if form in sparse.BACKENDS:
        ones = torch.ones(edges.shape[1], device=task.device)
        product = sparse.prepared(sparse.BACKENDS[form], edges.int(), ones, length * nodes)

        def add(x: Tensor) -> Tensor:
            return product(x.flatten(0, 1)).view_as(x)
    else:
        snapshots, conv = _Snapshots(edges, length, nodes, form), SimpleConv()

        def add(x: Tensor) -> Tensor:
            return snapshots(conv, x)

    return [_Sum(layer, add, float(encoder.scaling.degree)) for layer in encoder.backbone.layers]


class PygSild(nn.Module):
    """Starts from the weights of a task's model, and draws the same random numbers as it."""

    def __init__(self, task: LinkTask | NodeTask, form: Form) -> None:
        super().__init__()
        self.task, self.form, self.x = task, form, task.train.inputs.x
        ours: Any = task.model
        length, backbone = len(task.train.inputs.shards.snapshots), ours.encoder.backbone
        self.layers = nn.ModuleList(_layers(task, length, form.graph))
        self.roots, self.skip = copy.deepcopy((backbone.roots, backbone.skip))
        self.mask = copy.deepcopy(nn.ModuleList([ours.filter.lin1, ours.filter.lin2]))
        if isinstance(task, NodeTask):
            self.f_inv, self.f_var = copy.deepcopy((ours.f_inv, ours.f_var))
            self.labelled = task.data.node[task.train.index].to(task.device)
        else:
            self.scale, self.prior = copy.deepcopy((ours.scale, ours.prior))
        window = task.settings.window if isinstance(task, LinkTask) else length
        self.transform = form.transform(window, self.x)
        self.to(task.device)

    def encode(self) -> Tensor:
        h = self.x
        for i, layer in enumerate(self.layers):
            x = h.relu() if i else h
            h = layer(x).add_(self.roots[i](x)) if self.roots else layer(x)
        return h if self.skip is None else h.add_(self.skip(self.x))

    def split(self, h: Tensor) -> tuple[Tensor, Tensor]:
        mlp = list(self.mask.parameters())
        if isinstance(self.task, LinkTask):
            invariant, variant = filter_windows(self.transform, h, *mlp)
            return invariant.flatten(0, 1), variant.detach().flatten(0, 1)
        spectra = split_spectrum(self.transform, h.index_select(1, self.labelled), *mlp)
        invariant, variant = (z.transpose(0, 1).flatten(1) for z in spectra)
        return invariant, variant.detach()

    def _score(self, rows: Tensor, pairs: Tensor) -> Tensor:
        one, other = rows.index_select(0, pairs[0]), rows.index_select(0, pairs[1])
        dot = (one * other).sum(1)
        if self.scale is None:
            return dot
        return self.scale * dot * (one.square().sum(1) * other.square().sum(1) + 1e-12).rsqrt()

    def head(self, invariant: Tensor, variant: Tensor, sample: Tensor, drawn: tuple) -> Tensor:
        if isinstance(self.task, LinkTask):
            target, (pairs, features) = self.task.train.target, drawn
            logits = self._score(invariant, pairs)
            if self.prior is not None:
                logits = logits + self.prior(features)[:, 0]
            gates = self._score(variant, pairs[:, sample]).detach()
            loss = F.binary_cross_entropy_with_logits(logits, target)
        else:
            target, logits = self.task.train.label, self.f_inv(invariant)
            every_gate = self.f_var(variant)
            gates = every_gate.detach()[sample]
            loss = F.cross_entropy(logits, target) + F.cross_entropy(every_gate, target)
        return loss + self.task.settings.invariance * mixed_losses(logits, gates, target).var()

    def loss(self) -> Callable[[], Tensor]:
        def compiled_for(part: str, function: Callable) -> Callable:
            return (
                torch.compile(function, dynamic=False) if part == self.form.compiled else function
            )

        task, head = self.task, compiled_for("loss", self.head)
        dense = compiled_for("filter and loss", lambda h, *rest: head(*self.split(h), *rest))
        whole = compiled_for("all", lambda *rest: dense(self.encode(), *rest))

        def draw_and_run() -> Tensor:
            drawn: tuple = ()
            if isinstance(task, LinkTask):
                pairs, features = task.draw()
                count, drawn = pairs.shape[1], (pairs.long(), features)
            else:
                count = len(self.labelled)
            return whole(torch.randint(count, (task.settings.samples,), device=task.device), drawn)

        return draw_and_run
