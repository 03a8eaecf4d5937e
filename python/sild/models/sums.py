"""The sum backbone on a field: a layer is one gather and one matrix product.

A sum commutes with a linear map, so a layer can add up its neighbours first. Each target then has a
slot for each direction and one for itself, and all of the layer's maps act on those side by side.
What a layer reads of the inputs never changes, and is added up once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.field import Field, renumber
from ..graphs.rows import Edges, Gather
from ..settings import Settings


class Block(NamedTuple):
    """One layer's prepared share, for its Q targets."""

    constant: Tensor  # [Q, .]: each slot's sum of ones, then its sums of the rows' own inputs
    from_nodes: Gather | None  # [n * maps, D] to [Q, D], for the nodes' features
    from_rows: Gather | None  # the layer before's rows to [Q * slots, D]


def _joined(slots: Sequence[Edges], interleave: int, source: Tensor | None = None) -> Edges:
    """All slots' edges, with one of their two ends numbered `row * len(slots) + slot`."""
    ends = torch.cat([slot.ends for slot in slots], 1)
    if source is not None:
        ends[0] = source.index_select(0, ends[0])
    ends[interleave] *= len(slots)
    for number, part in enumerate(ends[interleave].split([slot.ends.shape[1] for slot in slots])):
        part += number
    if all(slot.weight is None for slot in slots):
        return Edges(ends, None)
    weights = [torch.ones_like(e[0], dtype=torch.float32) if w is None else w for e, w in slots]
    return Edges(ends, torch.cat(weights))


class Sums:
    """A field, prepared for `settings.layers` of `SumLayer`.

    Args:
        field: R rows.
        shared: `[n, F]`, features that a node has in all of its rows.
        node: `[R]`, each row's node among those n.
        own: `[R, K]`, the inputs that follow those F.
        settings: The model's.
        degree: What the sums are divided by.
    """

    def __init__(
        self,
        field: Field,
        shared: Tensor,
        node: Tensor,
        own: Tensor,
        settings: Settings,
        degree: float,
    ) -> None:
        edges, slots = sum(way.ends.shape[1] for way in field.ways), len(field.ways) + settings.root
        # Few features are cheaper to add up once. Many are projected node by node in each step.
        if slots * shared.shape[1] * len(node) <= (edges + len(node)) * settings.hidden:
            own = torch.cat([shared[node], own], 1) if shared.shape[1] else own
            shared = shared[:, :0]
        self.shared, self.degree, self.blocks = shared, degree, list[Block]()
        for layer, after in enumerate(reversed(range(settings.layers))):
            self.blocks.append(self._block(field, node, own, after, settings.root, not layer))

    def _block(
        self, field: Field, node: Tensor, own: Tensor, after: int, root: bool, is_first: bool
    ) -> Block:
        """For a layer that has so many more `after` it."""
        targets, sources, device = field.hops <= after, field.hops <= after + 1, own.device
        rows = targets.nonzero()[:, 0].int()
        count, slots = len(rows), [way.into(targets) for way in field.ways]
        slots = [Edges(torch.stack([e[0], renumber(e[1], targets)]), w) for e, w in slots]
        itself = Edges(torch.stack([rows, torch.arange(count, dtype=rows.dtype)]), None)
        joined = _joined(slots + [itself] * root, interleave=1)
        width = len(slots) + root

        ends = torch.stack([renumber(joined.ends[0], sources), joined.ends[1]])
        gather = Gather(Edges(ends, joined.weight).to(device), int(sources.sum()), count * width)
        inputs = [own.new_ones(int(sources.sum()), 1), own][: 1 + is_first]
        constant = [gather(x).view(count, width * x.shape[1]) for x in inputs]
        readers = slots + [itself] * root if is_first else []
        if root and not after:  # the skip from the inputs
            constant.append(own if count == len(own) else own.index_select(0, rows.to(device)))
            readers.append(itself)
        from_nodes = None
        if readers and self.shared.shape[1]:
            edges = _joined(readers, interleave=0, source=node.int().cpu()).to(device)
            from_nodes = Gather(edges, len(self.shared) * len(readers), count)
        return Block(torch.cat(constant, 1), from_nodes, None if is_first else gather)

    def through(self, ways: Sequence[Any], roots: Any, skip: nn.Linear | None, linear: Callable = sk.linear) -> Tensor:
        """The asked rows after each way's layers, their root terms and the skip."""
        h, width = self.shared, self.shared.shape[1]
        for i, block in enumerate(self.blocks):
            weights = [way[i].weight / self.degree for way in ways]
            biases = [way[i].bias / self.degree for way in ways]
            if roots:
                weights.append(roots[i].weight)
                biases.append(roots[i].bias)
            readers, is_last = [] if i else [*weights], block is self.blocks[-1]
            readers += [skip.weight] if skip is not None and is_last else []
            parts = [each.split([width, each.shape[1] - width], 1) for each in readers]
            fixed = torch.cat([torch.stack(biases, 1), *(own for _, own in parts)], 1)
            out = None
            if block.from_nodes is not None:
                table = linear(self.shared, torch.cat([shared for shared, _ in parts]))
                out = block.from_nodes(table.view(-1, len(fixed)))
            x, weight = block.constant, fixed
            if block.from_rows is not None:
                out, weight = linear(x, weight, out), torch.cat(weights, 1)
                x = block.from_rows(h).view(len(out), weight.shape[1])
            h = linear(x, weight, out, relu=not is_last)
        return h
