"""The spectral filter in its five forms. The mask's MLP is D wide."""

from functools import partial

import torch
from torch import Tensor

import sild_kernels as sk
from bench.peers import spectral
from bench.spec import Case, Context, Function, Op, Target


def _mlp(context: Context, width: int) -> list[Tensor]:
    shapes = (width, 2 * width), (width,), (1, width), (1,)
    return [context.randn(*shape, std=width**-0.5) for shape in shapes]


def setup(context: Context, windowed: bool = False) -> Case:
    steps, nodes, width = context.shape
    sizes: dict[str, int | str] = {"T": steps, "N": nodes, "D": width}
    if windowed:
        sizes["W"] = context.workload.window
    mlp = _mlp(context, width)
    return Case(context, sizes, [context.randn(steps, nodes, width), *mlp])


def setup_indexed(context: Context) -> Case:
    """A window ends at each cell with an edge. Those cells have a row each, and a node's idle
    cells share one."""
    (_, nodes, width), window = context.shape, context.workload.window
    active = context.graph.block_diagonal().unique().long()
    cells = active + nodes * torch.arange(1 - window, 1, device=context.device)[:, None]
    row = torch.searchsorted(active, cells)
    index = torch.where(active[row] == cells, row, len(active) + cells % nodes)
    index = index.masked_fill(cells < 0, -1).int()
    table, mlp = context.randn(len(active) + nodes, width), _mlp(context, width)
    sizes: dict[str, int | str] = {"R": len(table), "Q": len(active), "D": width, "W": window}
    return Case(context, sizes, [table, *mlp], extras={"index": index}, other_bytes=index.nbytes)


def setup_mask(context: Context) -> Case:
    steps, nodes, width = context.shape
    inputs = context.randn(steps, nodes, width), context.randn(steps // 2 + 1, nodes, 1).sigmoid()
    return Case(context, {"T": steps, "N": nodes, "D": width}, inputs)


def ours_windowed(case: Case) -> Function:
    return partial(sk.spectral_filter, window=case.context.workload.window)


_TARGET = Target(cpu=7, gpu=5, memory=3)

OPS = [
    Op(
        "spectral_filter",
        setup,
        lambda case: sk.spectral_filter,
        spectral.peers(spectral.whole, quick=True),
        partial(spectral.whole, spectral.Fft),
        spectral.exact(spectral.whole),
        _TARGET,
        kinked=True,
    ),
    Op(
        "spectral_filter_window",
        partial(setup, windowed=True),
        ours_windowed,
        spectral.peers(spectral.windowed),
        partial(spectral.windowed, spectral.Fft),
        spectral.exact(spectral.windowed),
        Target(cpu=20, gpu=10),
        kinked=True,
    ),
    Op(
        "spectral_filter_index",
        setup_indexed,
        lambda case: partial(sk.spectral_filter, index=case.extras["index"], validate=False),
        spectral.peers(spectral.indexed),
        partial(spectral.indexed, spectral.Fft),
        spectral.exact_indexed,
        kinked=True,
    ),
    Op(
        "spectral_split",
        setup,
        lambda case: sk.spectral_split,
        spectral.peers(spectral.split),
        partial(spectral.split, spectral.Fft),
        spectral.exact(spectral.split),
        _TARGET,
        kinked=True,
    ),
    Op(
        "spectral_mask",
        setup_mask,
        lambda case: sk.spectral_mask,
        spectral.peers(spectral.masked),
        partial(spectral.masked, spectral.Fft),
        spectral.exact(spectral.masked),
    ),
]
