"""Makes SILD's tasks prepare stock PyTorch and PyG in place of the kernels' graphs.

A peer so gets the very rows, edges and constants that the trainer computes on.
"""

import contextlib
from collections.abc import Iterator
from functools import partial
from unittest import mock

import torch
from torch import Tensor, nn

from bench.peers import sparse
from sild.graphs import rows
from sild.models import backbones, cells, registry, sums
from sild.models.backbones import FieldMessages, Messages


class Snapshots:
    """Applies a PyG layer to `[R, F]` rows, whose edges stay within groups of these `sizes`."""

    def __init__(self, edges: Tensor, sizes: list[int], form: str) -> None:
        ends = torch.tensor(sizes, device=edges.device).cumsum(0)
        group = torch.bucketize(edges[1], ends, right=True)
        self.edges = edges[:, (group if form == "plain" else edges[1]).argsort(stable=True)]
        self.sizes, self.each = sizes, []
        if form != "blocks":
            parts = self.edges.split(group.bincount(minlength=len(sizes)).tolist(), 1)
            self.each = [p - (end - size) for p, end, size in zip(parts, ends, sizes, strict=True)]

    def __call__(self, layer: nn.Module, x: Tensor) -> Tensor:
        """`x` may also be what every group has, if they are all as large."""
        is_shared = len(x) != sum(self.sizes)
        if not self.each:
            return layer(x.repeat(len(self.sizes), 1) if is_shared else x, self.edges)
        xs = [x] * len(self.sizes) if is_shared else x.split(self.sizes)
        return torch.cat([layer(*each) for each in zip(xs, self.each, strict=True)])


def _gather(form: str, edges: rows.Edges, sources: int, targets: int) -> sparse.Product:
    ends = edges.ends.int()
    weight = torch.ones_like(ends[0], dtype=torch.float32) if edges.weight is None else edges.weight
    backend = sparse.BACKENDS.get(form, sparse.embedding_bag)
    return sparse.prepared(backend, ends, weight, sources, targets)


def _graph(form: str, messages: Messages | FieldMessages, self_loops: bool = False) -> object:
    from torch_geometric.nn import SimpleConv
    from torch_geometric.utils import add_remaining_self_loops

    edges = messages.rows.long()
    if isinstance(messages, Messages):
        sizes = [messages.nodes] * len(messages.span)
    else:  # The rows with edges come by snapshot, and the others make one more group.
        snapshot, linked = messages.cells[0], int(edges.max()) + 1 if edges.numel() else 0
        sizes = snapshot[:linked].unique_consecutive(return_counts=True)[1].tolist()
        sizes += [len(snapshot) - linked] * (linked < len(snapshot))
    if self_loops:
        return Snapshots(add_remaining_self_loops(edges, num_nodes=sum(sizes))[0], sizes, form)
    if form in sparse.BACKENDS:
        return _gather(form, rows.Edges(edges, messages.weight), sum(sizes), sum(sizes))
    return partial(Snapshots(edges, sizes, form), SimpleConv())


@contextlib.contextmanager
def stock(form: str, active: bool) -> Iterator[None]:
    """`form` is a `Form.graph`. Unless `active`, a task computes all T x N cells."""

    def graph(messages: Messages | FieldMessages, self_loops: bool = False) -> object:
        return _graph(form, messages, self_loops)

    dense = {name: each._replace(reach=None) for name, each in registry.BACKBONES.items()}
    with (
        mock.patch.object(cells, "_SPARE_WINDOWS", cells._SPARE_WINDOWS * active),
        mock.patch.dict(registry.BACKBONES, {} if active else dense),
        mock.patch.object(backbones.Messages, "graph", graph),
        mock.patch.object(backbones.FieldMessages, "graph", graph),
        mock.patch.object(rows, "Gather", partial(_gather, form)),
        mock.patch.object(sums, "Gather", partial(_gather, form)),
    ):
        yield
