"""SILD in the paper's configuration, written with PyG and `torch.fft` or a DFT matrix."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.peers.losses import mixed_losses
from bench.peers.spectral import Transform, filter_windows, split_spectrum
from sild.tasks.links import LinkTask
from sild.tasks.nodes import NodeTask


class _OncePerNode(nn.Module):
    """A first layer's projection of features that all snapshots share."""

    def __init__(self, lin: nn.Module, length: int) -> None:
        super().__init__()
        self.lin, self.length = lin, length

    def forward(self, x: Tensor) -> Tensor:
        return self.lin(x).repeat(self.length, 1)


class PygSild(nn.Module):
    """Starts from the weights of a task's model, and draws the same random numbers as it."""

    def __init__(self, task: LinkTask | NodeTask, transform: Transform) -> None:
        from torch_geometric.nn import GATConv
        from torch_geometric.utils import add_remaining_self_loops

        super().__init__()
        self.task, ours, graph = task, task.model, task.data.graph
        self.x, self.nodes = task.train.inputs.x, graph.num_nodes
        self.length = len(task.train.inputs.shards.snapshots)
        edges, snapshot, _ = graph.messages(range(self.length))
        edges = (edges + snapshot * self.nodes).to(task.device, torch.long)
        self.edges = add_remaining_self_loops(edges, num_nodes=self.length * self.nodes)[0]
        self.convs = nn.ModuleList()
        for layer in ours.encoder.backbone.layers:
            state = layer.state_dict()
            (_, heads, channels), width = state["att_src"].shape, state["lin.weight"].shape[1]
            self.convs.append(GATConv(width, channels, heads, add_self_loops=False))
            self.convs[-1].load_state_dict(state)
        self.convs[0].lin = _OncePerNode(self.convs[0].get_submodule("lin"), self.length)
        assert ours.filter is not None
        self.mask = copy.deepcopy(nn.ModuleList([ours.filter.lin1, ours.filter.lin2]))
        if isinstance(task, NodeTask):
            self.f_inv, self.f_var = copy.deepcopy((task.model.f_inv, task.model.f_var))
            self.labelled = task.data.node[task.train.index].to(task.device)
        self.window = task.settings.window if isinstance(task, LinkTask) else self.length
        self.transform = transform(self.window, self.x)
        self.to(task.device)

    def forward(self, sample: Tensor, pairs: Tensor | None) -> Tensor:
        h = self.convs[0](self.x, self.edges)
        for conv in self.convs[1:]:
            h = conv(h.relu(), self.edges)
        h, mlp = h.view(self.length, self.nodes, -1), list(self.mask.parameters())
        if isinstance(self.task, LinkTask):
            assert pairs is not None
            target = self.task.train.target
            h_inv, h_var = (p.flatten(0, 1) for p in filter_windows(self.transform, h, *mlp))
            logits = (h_inv.index_select(0, pairs[0]) * h_inv.index_select(0, pairs[1])).sum(1)
            variant = h_var.detach()[pairs[:, sample]].prod(0).sum(1)
            loss = F.binary_cross_entropy_with_logits(logits, target)
        else:
            target = self.task.train.label
            spectra = split_spectrum(self.transform, h.index_select(1, self.labelled), *mlp)
            z_inv, z_var = (z.transpose(0, 1).flatten(1) for z in spectra)
            assert self.f_var is not None
            logits, every_variant = self.f_inv(z_inv), self.f_var(z_var.detach())
            variant = every_variant.detach()[sample]
            loss = F.cross_entropy(logits, target) + F.cross_entropy(every_variant, target)
        return loss + self.task.settings.invariance * mixed_losses(logits, variant, target).var()

    def loss(self, compiled: bool = False) -> Callable[[], Tensor]:
        task, forward = self.task, torch.compile(self, dynamic=False) if compiled else self

        def draw_and_run() -> Tensor:
            pairs = task.draw()[0].long() if isinstance(task, LinkTask) else None
            count = len(self.labelled) if pairs is None else pairs.shape[1]
            return forward(
                torch.randint(count, (task.settings.samples,), device=task.device), pairs
            )

        return draw_and_run
