"""One seeded case for each op: how to call it, and how to call its plain-PyTorch reference."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import sild_kernels as sk

from . import reference

_SNAPSHOTS, _WIDTH, _HEADS, _WINDOW, _SAMPLES, _CLASSES = 8, 16, 2, 6, 20, 5
_DEGREE, _HUB_EDGES = 8, 300


class Case(NamedTuple):
    op: Callable[..., Any]
    plain: Callable[..., Any]
    inputs: list[Tensor]  # in float32; both functions take them, and are differentiated by them


def _edges(nodes: int, device: torch.device) -> Tensor:
    """Random edges, with a hub each way and a loop at every node."""
    edges = torch.randint(nodes, (2, _DEGREE * nodes + 2 * _HUB_EDGES))
    edges[0, :_HUB_EDGES] = edges[1, -_HUB_EDGES:] = 0
    return torch.cat([edges, torch.arange(nodes).expand(2, -1)], 1).to(device)


def _mask_network() -> list[Tensor]:
    """Each unit is far from ReLU's kink, where float32 and float64 could rightly disagree."""
    w1, w2 = torch.randn(_WIDTH, 2 * _WIDTH) / _WIDTH, torch.rand(1, _WIDTH) / _WIDTH
    return [w1, torch.tensor([3.0, -3.0]).repeat(_WIDTH // 2), w2, torch.zeros(1)]


def cases(nodes: int, device: torch.device) -> dict[str, Callable[[], Case]]:
    """By name. Each is built when it is called, so that a failure in one leaves the others."""
    torch.manual_seed(0)
    edges, time = _edges(nodes, device), torch.randint(10, (nodes,)).to(device)
    snapshots = [_edges(nodes, device) for _ in range(_SNAPSHOTS)]
    x, h = torch.randn(nodes, 4 * _WIDTH), torch.randn(_SNAPSHOTS, nodes, _WIDTH)

    def prepared_stamp() -> Case:
        graph, weight = sk.stamp_graph(edges, time), reference.stamp_weights(edges, time)
        return Case(
            lambda x: sk.stamp_aggregate(x, graph),
            lambda x: reference.weighted_sum(x, edges, weight.to(x.dtype), nodes),
            [x],
        )

    def spmm() -> Case:
        weights = [torch.rand(each.shape[1]).to(device) for each in snapshots]
        return Case(
            partial(sk.snapshot_spmm, graph=sk.snapshot_graph(snapshots, nodes, weights)),
            partial(reference.snapshot_spmm, edge_indices=snapshots, edge_weights=weights),
            [h],
        )

    def attention() -> Case:
        graph = sk.snapshot_graph(snapshots, nodes)
        return Case(
            partial(sk.snapshot_attention, graph=graph),
            partial(reference.snapshot_attention, edge_indices=snapshots),
            [h.unflatten(2, (_HEADS, -1)), *torch.randn(2, _SNAPSHOTS, nodes, _HEADS)],
        )

    def alike(name: str, inputs: list[Tensor], **fixed: Any) -> Case:
        """For an op that takes the same arguments as its reference."""
        op, plain = (partial(getattr(module, name), **fixed) for module in (sk, reference))
        return Case(op, plain, inputs)

    def indexed() -> Case:
        index = torch.randint(-1, nodes, (_WINDOW, nodes)).to(device)

        def call(function: Callable[..., Any], *inputs: Tensor) -> Any:
            return function(*inputs[:-1], gate=inputs[-1], index=index)

        op, plain = (partial(call, module.spectral_filter) for module in (sk, reference))
        return Case(op, plain, [h[0], *_mask_network(), torch.rand(_WINDOW // 2 + 1)])

    def loss(*classes: int) -> Case:
        target = torch.randint(max(classes, default=2), (_DEGREE * nodes,)).to(device)
        variant = torch.randn(_SAMPLES, *classes).to(device)

        def call(function: Callable[..., Tensor], logits: Tensor) -> Tensor:
            return function(logits, variant.to(logits), target if classes else target.to(logits))

        op, plain = (partial(call, module.invariance_loss) for module in (sk, reference))
        return Case(op, plain, [torch.randn(len(target), *classes)])

    filtered, mask = [h, *_mask_network()], torch.rand(_SNAPSHOTS // 2 + 1, nodes, 1)
    linear = torch.randn(_WIDTH, _WIDTH), torch.randn(_WIDTH)
    stamp = partial(alike, "stamp_aggregate", [x], edge_index=edges, node_time=time)
    return {
        "stamp_aggregate": stamp,
        "stamp_aggregate, mag": partial(stamp, variant="mag"),
        "stamp_aggregate, prepared": prepared_stamp,
        "snapshot_spmm": spmm,
        "snapshot_attention": attention,
        "edge_dot": partial(alike, "edge_dot", [x, x.flip(1)], pairs=edges),
        "linear": lambda: Case(sk.linear, torch.nn.functional.linear, [h, *linear]),
        "spectral_filter": partial(alike, "spectral_filter", filtered),
        "spectral_filter, window": partial(alike, "spectral_filter", filtered, window=_WINDOW),
        "spectral_filter, index and gate": indexed,
        "spectral_split": partial(alike, "spectral_split", filtered),
        "spectral_mask": partial(alike, "spectral_mask", [h, mask]),
        "invariance_loss, links": loss,
        "invariance_loss, classes": partial(loss, _CLASSES),
    }
