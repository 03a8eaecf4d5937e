"""The sum backbone on a field: a layer is a gather and a matrix product.

A sum commutes with a linear map, so a layer can add up its neighbours first. Each target then has a
slot for each direction and one for itself, and all of the layer's maps act on those side by side.
What a layer reads of the inputs never changes, and is added up once.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import sild_kernels as sk

from ..graphs.field import Field, renumber
from ..graphs.rows import Edges, Gather
from ..settings import Settings

_SOURCE, _TARGET = 0, 1


class Block(NamedTuple):
    """What one layer reads, for its Q targets."""

    # [Q, .]. The first layer's has each slot's sums of the rows' own inputs and of a 1, for the
    # bias; the others' have only the latter. The skip's inputs follow.
    constant: Tensor
    from_nodes: Gather | None  # [n * maps, D] to [Q, D], for the nodes' shared features
    from_rows: Gather | None  # from the layer before to [Q * slots, D]


def _joined(slots: Sequence[Edges], sources: Callable[[Tensor], Tensor], split: int) -> Edges:
    """All slots' edges, with their `sources` mapped and the end `split` as `row * slots + slot`."""
    ends = torch.cat([slot.ends for slot in slots], 1)
    ends[_SOURCE] = sources(ends[_SOURCE])
    for number, rows in enumerate(ends[split].split([slot.ends.shape[1] for slot in slots])):
        rows.mul_(len(slots)).add_(number)
    if all(slot.weight is None for slot in slots):
        return Edges(ends)
    weights = [torch.ones(each.shape[1]) if weight is None else weight for each, weight in slots]
    return Edges(ends, torch.cat(weights))


def _slots(field: Field, targets: Tensor, root: bool) -> list[Edges]:
    """The edges into the rows of a mask, which they number from 0: each way's, then the root's."""
    slots = []
    for way in field.ways:
        (source, target), weight = way.into(targets)
        slots.append(Edges(torch.stack([source, renumber(target, targets)]), weight))
    rows = targets.nonzero()[:, 0].int()
    return slots + [Edges(torch.stack([rows, torch.arange(len(rows), dtype=rows.dtype)]))] * root


def _among(table: Tensor, rows: Tensor) -> Tensor:
    return table if rows.all() else table.index_select(0, rows.nonzero()[:, 0].to(table.device))


class Sums:
    """A field, prepared for `settings.layers` of `SumLayer`.

    Args:
        field: R rows.
        shared: `[n, F]`, the features that a node has in all of its rows.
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
        device, width = own.device, len(field.ways) + settings.root
        edges = sum(way.ends.shape[1] for way in field.ways)
        # Few features are cheaper to add up once. Many are projected node by node in each step.
        if 0 < width * shared.shape[1] * len(node) <= (edges + len(node)) * settings.hidden:
            shared, own = shared[:, :0], torch.cat([shared[node], own], 1)
        self.shared, self.degree, self.blocks = shared, degree, list[Block]()
        nodes = node.int().cpu()

        for after in reversed(range(settings.layers)):  # the layers after this one
            sources, targets = field.hops <= after + 1, field.hops <= after
            slots, count = _slots(field, targets, settings.root), int(targets.sum())
            joined = _joined(slots, functools.partial(renumber, kept=sources), _TARGET)
            gather = Gather(joined.to(device), int(sources.sum()), count * width)
            if is_first := not self.blocks:
                sums = gather(nn.functional.pad(own, (0, 1), value=1.0))
                sums = sums.view(count, width, own.shape[1] + 1)
                constant, counts, readers = sums.flatten(1), sums[..., -1], slots
            else:
                constant = counts = _among(counts, targets[sources])
                readers = []
            if settings.root and not after:  # the skip
                constant = torch.cat([constant, _among(own, targets)], 1)
                readers = [*readers, slots[-1]]
            from_nodes = None
            if readers and shared.shape[1]:
                joined = _joined(readers, functools.partial(nodes.index_select, 0), _SOURCE)
                from_nodes = Gather(joined.to(device), len(shared) * len(readers), count)
            self.blocks.append(
                Block(constant.contiguous(), from_nodes, None if is_first else gather)
            )

    def through(
        self, ways: Sequence[Any], roots: Any, skip: nn.Linear | None, linear: Callable = sk.linear
    ) -> Tensor:
        """The asked rows, after each way's layers, their root terms and the skip."""
        layers = [way[i] for i in range(len(self.blocks)) for way in ways]
        given = [each for layer in layers for each in (layer.weight, layer.bias)]
        h, scaled = self.shared, iter(torch._foreach_div(given, self.degree))  # in one launch
        for i, block in enumerate(self.blocks):
            maps = [(next(scaled), next(scaled)) for _ in ways]
            maps += [(roots[i].weight, roots[i].bias)] if roots else []
            is_last, parts = block is self.blocks[-1], list[tuple[Tensor | None, Tensor]]()
            for weight, bias in maps:
                parts += [self._split(weight)] if i == 0 else []
                parts.append((None, bias[:, None]))
            if is_last and skip is not None:
                parts.append(self._split(skip.weight))

            out, x, weight = None, block.constant, torch.cat([own for _, own in parts], 1)
            if block.from_nodes is not None:
                table = linear(self.shared, torch.cat([w for w, _ in parts if w is not None]))
                out = block.from_nodes(table.view(-1, len(weight)))
            if block.from_rows is not None:
                out, weight = linear(x, weight, out), torch.cat([each for each, _ in maps], 1)
                x = block.from_rows(h).view(len(out), weight.shape[1])
            h = linear(x, weight, out, relu=not is_last)
        return h

    def _split(self, weight: Tensor) -> tuple[Tensor | None, Tensor]:
        """The columns for the shared features, and those for a row's own."""
        if not (width := self.shared.shape[1]):
            return None, weight
        shared, own = weight.split([width, weight.shape[1] - width], 1)
        return shared, own
