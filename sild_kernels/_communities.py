"""Orders a graph's rows so that neighbouring ones read the same sources, which stay in cache.

A row's edges keep their order, so no bit of any sum changes.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _backend, _csr
from ._csr import Csr

# Fewer sources stay in cache in any order, so scattering the output's rows would only cost time.
# Sources that are read fewer times have little to share.
_FEWEST_SOURCES, _FEWEST_READS = 2**15, 4
# Each stage's rounds of label propagation, and the share of the given order's misses that they
# must get under. The first turns away a graph with no structure at half the cost.
_STAGES = ((2, 0.9), (2, 0.8))
# Misses are counted in a few windows, each with about the edges whose rows a core's cache holds.
_WINDOWS, _WINDOW_EDGES = 16, 4096
_LABELS = 2**26  # as `vote.h` takes them
_SCRAMBLE = 2_654_435_761  # odd, so that it permutes the labels; ties must not follow the ids


class Direction(NamedTuple):
    csr: Csr | _csr.Reordered
    weight: Tensor  # [E]


def _vote(csr: Csr | _csr.Reordered, labels: Tensor) -> Tensor:
    out = torch.empty_like(csr.ptr[1:])
    _backend.launch("vote", out, csr=_csr.as_argument(list(csr)), labels=labels, out=out)
    return out


def _misses(csr: Csr | _csr.Reordered, order: Tensor, num_sources: int) -> float:
    """The share of reads that are the first of their source in a window of rows."""
    size = min(max(_WINDOW_EDGES * len(order) // len(csr.col), 2), len(order))
    windows = order.unfold(0, size, max(len(order) // _WINDOWS, size))
    ptr, place = _csr.edges_of(csr.ptr, windows.flatten())
    window = _csr.rows_of(ptr[::size], len(place)).long()
    return len((window * num_sources + csr.col[place]).unique()) / max(len(place), 1)


def _in_order(direction: Direction, order: Tensor) -> Direction:
    ptr, place = _csr.edges_of(direction.csr.ptr, order)
    csr = _csr.plan(ptr, direction.csr.col.index_select(0, place))
    return Direction(_csr.Reordered(*csr, order.int()), direction.weight.index_select(0, place))


def by_community(along: Direction, back: Direction) -> tuple[Direction, Direction]:
    """A graph and its transpose, reordered if that saves enough misses. Synchronises.

    Targets and sources take turns to vote, so they need not be the same nodes.
    """
    num_targets, num_sources = len(along.csr.ptr) - 1, len(back.csr.ptr) - 1
    if not _FEWEST_SOURCES <= num_sources <= len(along.weight) / _FEWEST_READS:
        return along, back
    device = along.weight.device
    given = _misses(along.csr, torch.arange(num_targets, device=device), num_sources)
    source_labels = (torch.arange(num_sources, device=device) * _SCRAMBLE % _LABELS).int()
    for rounds, share in _STAGES:
        for _ in range(rounds):
            target_labels = _vote(along.csr, source_labels)
            source_labels = _vote(back.csr, target_labels)
        order = target_labels.argsort(stable=True)
        if _misses(along.csr, order, num_sources) >= share * given:
            return along, back
    return _in_order(along, order), _in_order(back, source_labels.argsort(stable=True))
