"""Each op by its definition in plain PyTorch, on edge lists and with no argument checks.

These also run where no kernel serves a tensor.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ._backend import accumulator


def _wide(value: Tensor) -> Tensor:
    return value.to(accumulator(value.dtype))


def _exact(value: Tensor) -> Tensor:
    """In float64 where the device has it. Plain long sums and variances need the digits."""
    return value.float() if value.device.type == "mps" else value.double()


def _row_sums(values: Tensor, row: Tensor, num_rows: int) -> Tensor:
    zeros = values.new_zeros(num_rows, *values.shape[1:])
    if values.is_cuda:  # There `index_add` uses atomics, and `index_put` sorts.
        return zeros.index_put((row,), values, accumulate=True)
    return zeros.index_add(0, row.long(), values)


def weighted_sum(x: Tensor, edge_index: Tensor, weight: Tensor | None, num_targets: int) -> Tensor:
    """`out[v] = sum of weight * x[u]` over the edges u -> v."""
    messages = _exact(x)[edge_index[0]]
    if weight is not None:
        messages = messages * weight.view(-1, *[1] * (x.dim() - 1))
    return _row_sums(messages, edge_index[1], num_targets).to(x.dtype)


def stamp_weights(
    edge_index: Tensor,
    node_time: Tensor,
    variant: str = "stamp",
    target_time: Tensor | None = None,
    time_range: tuple[float, float] | None = None,
) -> Tensor:
    """`[E]`, in float64."""
    source, target = edge_index.long()
    node_time = node_time.flatten()
    if variant == "stamp":
        code = node_time.unique(return_inverse=True)[1]
        key = target * node_time.shape[0] + code[source]
        _, bucket, size = key.unique(return_inverse=True, return_counts=True)
        weight = 1 / size[bucket].double()
    else:
        node_time = node_time.double() if node_time.is_floating_point() else node_time.long()
        own = (node_time if target_time is None else target_time.flatten())[target]
        low, high = time_range or node_time.aminmax()
        gap = (node_time[source] - own).abs()
        weight = 2 - ((gap > 0) & (gap <= torch.minimum(high - own, own - low))).double()
    return weight / target.bincount(weight)[target]


def stamp_aggregate(
    x: Tensor, edge_index: Tensor, node_time: Tensor, variant: str = "stamp"
) -> Tensor:
    return weighted_sum(x, edge_index, stamp_weights(edge_index, node_time, variant), x.shape[0])


def snapshot_spmm(
    x: Tensor,
    edge_indices: Sequence[Tensor],
    edge_weights: Sequence[Tensor] | None = None,
    norm: str | None = None,
) -> Tensor:
    outputs, nodes = [], x.shape[-2]
    for t, edges in enumerate(edge_indices):
        weight = _exact(x.new_ones(edges.shape[1]) if edge_weights is None else edge_weights[t])
        degree = _row_sums(weight, edges[1], nodes)
        degree = degree.masked_fill(degree == 0, 1)
        if norm == "mean":
            weight = weight / degree[edges[1]]
        elif norm == "gcn":
            weight = weight * (degree[edges[0]] * degree[edges[1]]).rsqrt()
        outputs.append(weighted_sum(x if x.dim() == 2 else x[t], edges, weight, nodes))
    return torch.stack(outputs)


def attention(
    x: Tensor, score_src: Tensor, score_dst: Tensor, edge_index: Tensor, dropout: float = 0.0
) -> Tensor:
    """GAT on one graph: `x` is `[N, H, C]` and the scores are `[N, H]`."""
    source, target = edge_index.long()
    score = functional.leaky_relu(_exact(score_src)[source] + _exact(score_dst)[target], 0.2)
    top = score.new_zeros(score_dst.shape).scatter_reduce(
        0, target[:, None].expand_as(score), score.detach(), "amax", include_self=False
    )
    weight = (score - top[target]).exp()
    weight = functional.dropout(weight / _row_sums(weight, target, len(x))[target], dropout)
    return _row_sums(weight[..., None] * _exact(x)[source], target, len(x)).to(x.dtype)


def snapshot_attention(
    x: Tensor, score_src: Tensor, score_dst: Tensor, edge_indices: Sequence[Tensor]
) -> Tensor:
    snapshots = zip(x, score_src, score_dst, edge_indices, strict=True)
    return torch.stack([attention(*snapshot) for snapshot in snapshots])


def edge_dot(a: Tensor, b: Tensor, pairs: Tensor) -> Tensor:
    return (_wide(a[pairs[0]]) * _wide(b[pairs[1]])).sum(1).to(a.dtype)


def _rfft(h: Tensor) -> Tensor:
    if h.numel() == 0:  # MKL's FFT refuses an empty batch.
        empty = _wide(h)[: h.shape[0] // 2 + 1]
        return torch.complex(empty, empty)
    return torch.fft.rfft(_wide(h), dim=0, norm="ortho")


def _irfft(z: Tensor, length: int) -> Tensor:
    if z.numel() == 0:
        return z.real[:1].expand(length, *z.shape[1:]).clone()
    return torch.fft.irfft(z, n=length, dim=0, norm="ortho")


def spectral_split(
    h: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, tau: float = 1.0
) -> tuple[Tensor, Tensor]:
    with torch.autocast(h.device.type, enabled=False):
        z = _rfft(h)  # Eq. 2
        hidden = functional.linear(torch.cat([z.real, z.imag], -1), _wide(w1), _wide(b1)).relu()
        m = functional.linear(hidden, _wide(w2), _wide(b2)) / tau  # Eq. 4
        return m.sigmoid() * z, (-m).sigmoid() * z  # Eq. 5


def spectral_filter(
    h: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    tau: float = 1.0,
    window: int | None = None,
) -> tuple[Tensor, Tensor]:
    signal = wide = _wide(h)
    if window is not None:
        padded = functional.pad(wide, (0, 0, 0, 0, window - 1, 0))
        signal = padded.unfold(0, window, 1).movedim(-1, 0)  # [W, T, N, D]
    h_inv = _irfft(spectral_split(signal, w1, b1, w2, b2, tau)[0], signal.shape[0])  # Eq. 6
    if window is not None:
        h_inv = h_inv[-1]
    return h_inv.to(h.dtype).contiguous(), (wide - h_inv).to(h.dtype).contiguous()


def spectral_mask(h: Tensor, mask: Tensor) -> Tensor:
    return _irfft(_wide(mask) * _rfft(h), h.shape[0]).to(h.dtype).contiguous()


def invariance_loss(logits: Tensor, variant_logits: Tensor, target: Tensor) -> Tensor:
    mixed = _exact(logits) * _exact(variant_logits.detach()).sigmoid().unsqueeze(1)  # Eq. 9
    if logits.dim() == 1:
        # A side with no share of the target costs nothing, even at an infinite logit.
        ones = functional.logsigmoid(mixed).masked_fill(target == 0, 0)
        zeros = functional.logsigmoid(-mixed).masked_fill(target == 1, 0)
        losses = -target * ones - (1 - target) * zeros
    else:
        losses = -mixed.log_softmax(2).take_along_dim(target.long().view(1, -1, 1), 2)[..., 0]
    return (losses - losses[0]).mean(1).var().to(accumulator(logits.dtype))  # Eq. 8
