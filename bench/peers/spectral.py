"""The spectral filter by `torch.fft` and by a DFT matrix."""

import math
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from bench.spec import Candidate, Case, Function

_EXACT_ELEMENTS = 2**20  # of `h` at a time in float64


class Fft:
    """Spectra are complex [K, N, D]; half precision goes through float32."""

    def __init__(self, length: int, like: Tensor) -> None:
        self.length, self.dtype = length, like.dtype
        self.wide = torch.promote_types(like.dtype, torch.float32)

    def forward(self, h: Tensor) -> Tensor:
        return torch.fft.rfft(h.to(self.wide), dim=0, norm="ortho")

    def hidden(self, z: Tensor, w1: Tensor, b1: Tensor) -> Tensor:
        # Interleaving the weights' columns saves a copy of the spectrum.
        interleaved = w1.unflatten(1, (2, -1)).mT.flatten(1)
        return F.linear(torch.view_as_real(z).flatten(-2).to(self.dtype), interleaved, b1)

    def scale(self, z: Tensor, mask: Tensor) -> Tensor:
        return torch.view_as_complex(torch.view_as_real(z) * mask[..., None])

    def inverse(self, z: Tensor, last: bool = False) -> Tensor:
        h = torch.fft.irfft(z, n=self.length, dim=0, norm="ortho")
        return (h[-1] if last else h).to(self.dtype)

    def pairs(self, z: Tensor) -> Tensor:
        return torch.view_as_real(z)


class Dft:
    """Spectra are [2, K, N, D], the real part first, so everything compiles."""

    def __init__(self, length: int, like: Tensor) -> None:
        self.length = length
        k = torch.arange(length // 2 + 1, dtype=torch.float64)[:, None]
        angle = 2 * math.pi / length * k * torch.arange(length)
        basis = torch.stack([angle.cos(), -angle.sin()]) / math.sqrt(length)
        mirrored = 1 + ((k > 0) & (2 * k < length))
        self.analysis = basis.flatten(0, 1).to(like)
        self.synthesis = (basis * mirrored).flatten(0, 1).T.contiguous().to(like)

    def forward(self, h: Tensor) -> Tensor:
        return (self.analysis @ h.flatten(1)).view(2, -1, *h.shape[1:])

    def hidden(self, z: Tensor, w1: Tensor, b1: Tensor) -> Tensor:
        (re, im), (w_re, w_im) = z.flatten(1, 2).unbind(), w1.chunk(2, dim=1)
        return torch.addmm(F.linear(re, w_re, b1), im, w_im.T).unflatten(0, z.shape[1:3])

    def scale(self, z: Tensor, mask: Tensor) -> Tensor:
        return z * mask

    def inverse(self, z: Tensor, last: bool = False) -> Tensor:
        rows = self.synthesis[-1:] if last else self.synthesis
        h = (rows @ z.flatten(0, 1).flatten(1)).unflatten(1, z.shape[2:])
        return h.squeeze(0) if last else h

    def pairs(self, z: Tensor) -> Tensor:
        return torch.stack(z.unbind(), dim=-1)


Transform = type[Fft] | type[Dft]
Formula = Callable[[Transform, Case], Function]


def _invariant(t: Fft | Dft, z: Tensor, *mlp: Tensor) -> Tensor:
    w1, b1, w2, b2, *gate = mlp
    mask = F.linear(t.hidden(z, w1, b1).relu(), w2, b2).sigmoid()
    return t.scale(z, mask * gate[0].view(-1, 1, 1) if gate else mask)


def whole(transform: Transform, case: Case) -> Function:
    t = transform(len(case.inputs[0]), case.inputs[0])

    def function(h: Tensor, *mlp: Tensor) -> tuple[Tensor, Tensor]:
        h_inv = t.inverse(_invariant(t, t.forward(h), *mlp))
        return h_inv, h - h_inv

    return function


def filter_last(t: Fft | Dft, windows: Tensor, *mlp: Tensor) -> tuple[Tensor, Tensor]:
    h_inv = t.inverse(_invariant(t, t.forward(windows), *mlp), last=True)
    return h_inv, windows[-1] - h_inv


def filter_windows(t: Fft | Dft, h: Tensor, *mlp: Tensor) -> tuple[Tensor, Tensor]:
    padded = F.pad(h, (0, 0, 0, 0, t.length - 1, 0))
    windows = torch.stack([padded[i : i + len(h)] for i in range(t.length)]).flatten(1, 2)
    h_inv = t.inverse(_invariant(t, t.forward(windows), *mlp), last=True).reshape_as(h)
    return h_inv, h - h_inv


def split_spectrum(t: Fft | Dft, h: Tensor, *mlp: Tensor) -> tuple[Tensor, Tensor]:
    z = t.forward(h)
    z_inv = _invariant(t, z, *mlp)
    return t.pairs(z_inv), t.pairs(z - z_inv)


def windowed(transform: Transform, case: Case) -> Function:
    return partial(filter_windows, transform(case.context.workload.window, case.inputs[0]))


def indexed(transform: Transform, case: Case) -> Function:
    """One more row, of zeros, stands for the steps before the first snapshot."""
    table, index = case.inputs[0], case.extras["index"]
    t, rows = transform(len(index), table), index.masked_fill(index < 0, len(table)).flatten()
    rows = rows.long() if rows.is_cpu else rows  # the CPU's threaded backward needs int64

    def function(h: Tensor, *mlp: Tensor) -> tuple[Tensor, Tensor]:
        windows = F.pad(h, (0, 0, 0, 1)).index_select(0, rows).unflatten(0, index.shape)
        return filter_last(t, windows, *mlp)

    return function


def exact_indexed(case: Case) -> Function:
    """`torch.fft` on a few windows at a time."""
    table, index = case.inputs[0], case.extras["index"]
    t, size = (
        Fft(len(index), table),
        max(_EXACT_ELEMENTS // table.shape[1], len(table) // len(index)),
    )

    def piece(rows: Tensor, padded: Tensor, *mlp: Tensor) -> tuple[Tensor, Tensor]:
        return filter_last(t, padded[rows], *mlp)

    def function(h: Tensor, *mlp: Tensor) -> list[Tensor]:
        padded, pieces = F.pad(h, (0, 0, 0, 1)), index.long().clamp(min=-1).split(size, dim=1)
        outputs = [checkpoint(piece, rows, padded, *mlp, use_reentrant=False) for rows in pieces]
        return [torch.cat(parts) for parts in zip(*outputs, strict=True)]

    return function


def split(transform: Transform, case: Case) -> Function:
    return partial(split_spectrum, transform(len(case.inputs[0]), case.inputs[0]))


def masked(transform: Transform, case: Case) -> Function:
    t = transform(len(case.inputs[0]), case.inputs[0])
    return lambda h, mask: [t.inverse(t.scale(t.forward(h), mask))]


def peers(formula: Formula, quick: bool = False) -> list[Candidate]:
    dft = Candidate("DFT matmul", lambda case: formula(Dft, case))
    return [dft.compile(quick), dft, Candidate("torch.fft", lambda case: formula(Fft, case))]


def exact(formula: Formula) -> Callable[[Case], Function]:
    """`torch.fft` on a few nodes at a time. The [., N, .] inputs are cut; weights are shared."""

    def build(case: Case) -> Function:
        piece = formula(Fft, case)

        def function(*inputs: Tensor) -> list[Tensor]:
            nodes = max(1, _EXACT_ELEMENTS // inputs[0][:, 0].numel())
            cut = zip(*(x.split(nodes, dim=1) for x in inputs if x.dim() == 3), strict=True)
            shared = [x for x in inputs if x.dim() < 3]
            outputs = [checkpoint(piece, *xs, *shared, use_reentrant=False) for xs in cut]
            return [torch.cat(pieces, dim=1) for pieces in zip(*outputs, strict=True)]

        return function

    return build
