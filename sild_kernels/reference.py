"""Each op by its definition in plain PyTorch, on edge lists and with no argument checks.

These also run where no kernel serves a tensor.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ._backend import accumulator

__all__ = [
    "attention",
    "attention_weights",
    "edge_dot",
    "invariance_loss",
    "snapshot_attention",
    "snapshot_spmm",
    "spectral_filter",
    "spectral_mask",
    "spectral_split",
    "stamp_aggregate",
    "stamp_weights",
    "weighted_sum",
]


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
    """`out[v] = sum of weight * x[u]` over the edges u -> v.

    `x` is `[N, ...]`. `weight` is `[E]`, `[E, H]` for `x` of `[N, H, C]`, or None for ones.

    Examples:
        >>> weighted_sum(torch.tensor([2.0, 4.0]), torch.tensor([[0, 1], [0, 0]]), None, 1)
        tensor([6.])
    """
    messages = _exact(x)[edge_index[0]]
    if weight is not None:
        messages = messages * weight.view(*weight.shape, *[1] * (x.dim() - weight.dim()))
    return _row_sums(messages, edge_index[1], num_targets).to(x.dtype)


def stamp_weights(
    edge_index: Tensor,
    node_time: Tensor,
    variant: str = "stamp",
    target_time: Tensor | None = None,
    time_range: tuple[float, float] | None = None,
) -> Tensor:
    """`sild_kernels.stamp_weights` of `[2, E]` edges and `[N]` times: `[E]`, in float64.

    Examples:
        >>> stamp_weights(torch.tensor([[0, 1, 2], [0, 0, 0]]), torch.tensor([5, 6, 6])).tolist()
        [0.5, 0.25, 0.25]
    """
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
    """`sild_kernels.stamp_aggregate` of `[N, ...]` features, `[2, E]` edges and `[N]` times.

    Examples:
        >>> stamp_aggregate(torch.tensor([2.0, 4.0]), torch.tensor([[0], [1]]), torch.zeros(2))
        tensor([0., 2.])
    """
    return weighted_sum(x, edge_index, stamp_weights(edge_index, node_time, variant), x.shape[0])


def snapshot_spmm(
    x: Tensor,
    edge_indices: Sequence[Tensor],
    edge_weights: Sequence[Tensor] | None = None,
    norm: str | None = None,
) -> Tensor:
    """`sild_kernels.snapshot_spmm` of `[T, N, F]` or `[N, F]` over T edge lists.

    `norm` is None, `"mean"` or `"gcn"`. No loops are added.

    Examples:
        >>> snapshot_spmm(torch.tensor([[2.0], [4.0]]), [torch.tensor([[0], [1]])]).flatten()
        tensor([0., 2.])
    """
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


def attention_weights(
    score_src: Tensor,
    score_dst: Tensor,
    edge_index: Tensor,
    negative_slope: float = 0.2,
    score_edge: Tensor | None = None,
) -> Tensor:
    """GAT's weights on one graph, `[E, H]` in float64, from scores `[N, H]` and `[E, H]`.

    Examples:
        >>> score = torch.zeros(2, 1)
        >>> attention_weights(score, score, torch.tensor([[0, 1], [1, 1]])).tolist()
        [[0.5], [0.5]]
    """
    source, target = edge_index.long()
    score = _exact(score_src)[source] + _exact(score_dst)[target]
    score = score if score_edge is None else score + score_edge
    score = functional.leaky_relu(score, negative_slope)
    top = score.new_full(score_dst.shape, torch.finfo(score.dtype).min).scatter_reduce(
        0, target[:, None].expand_as(score), score.detach(), "amax"
    )
    weight = (score - top[target]).exp()
    total = _row_sums(weight, target, score_dst.shape[0])
    return weight / total.masked_fill(total == 0, 1)[target]


def attention(
    x: Tensor,
    score_src: Tensor,
    score_dst: Tensor,
    edge_index: Tensor,
    dropout: float = 0.0,
    negative_slope: float = 0.2,
    score_edge: Tensor | None = None,
) -> Tensor:
    """GAT on one graph: `x` is `[N, H, C]`, and the scores are as for `attention_weights`.

    Examples:
        >>> x, score = torch.tensor([2.0, 4.0]).view(2, 1, 1), torch.zeros(2, 1)
        >>> attention(x, score, score, torch.tensor([[0, 1], [1, 1]])).flatten()
        tensor([0., 3.])
    """
    weight = attention_weights(score_src, score_dst, edge_index, negative_slope, score_edge)
    return weighted_sum(x, edge_index, functional.dropout(weight, dropout), x.shape[0])


def snapshot_attention(
    x: Tensor, score_src: Tensor, score_dst: Tensor, edge_indices: Sequence[Tensor]
) -> Tensor:
    """`attention` on each of T edge lists: `x` is `[T, N, H, C]` and the scores `[T, N, H]`.

    Examples:
        >>> x, score = torch.ones(1, 2, 1, 1), torch.zeros(1, 2, 1)
        >>> snapshot_attention(x, score, score, [torch.tensor([[0], [1]])]).flatten()
        tensor([0., 1.])
    """
    snapshots = zip(x, score_src, score_dst, edge_indices, strict=True)
    return torch.stack([attention(*snapshot) for snapshot in snapshots])


def edge_dot(a: Tensor, b: Tensor, pairs: Tensor) -> Tensor:
    """`sild_kernels.edge_dot` of `[M, F]` and `[M', F]` at `[2, P]` pairs: `[P]`.

    Examples:
        >>> edge_dot(torch.ones(1, 3), torch.ones(2, 3), torch.tensor([[0], [1]]))
        tensor([3.])
    """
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


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, with zeros for a negative index and NaN for one that is too large."""
    zeros, nans = (table.new_full((1, table.shape[1]), value) for value in (0, torch.nan))
    padded = _exact(torch.cat([zeros, table, nans]))
    return functional.embedding(index.long().clamp(-1, table.shape[0]) + 1, padded).to(table.dtype)


def spectral_split(
    h: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    tau: float = 1.0,
    *,
    gate: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`sild_kernels.spectral_split` by `torch.fft`: from `[T, N, D]` to two complex `[K, N, D]`.

    Examples:
        >>> mlp = torch.zeros(3, 2), torch.zeros(3), torch.zeros(1, 3), torch.zeros(1)
        >>> spectral_split(torch.ones(4, 1, 1), *mlp)[0].real.flatten()
        tensor([1., 0., 0.])
    """
    with torch.autocast(h.device.type, enabled=False):
        z = _rfft(h)  # Eq. 2
        hidden = functional.linear(torch.cat([z.real, z.imag], -1), _wide(w1), _wide(b1)).relu()
        m = functional.linear(hidden, _wide(w2), _wide(b2)) / tau  # Eq. 4
        invariant, variant = m.sigmoid(), (-m).sigmoid()
        if gate is not None:
            factor = _wide(gate).view(-1, *[1] * (m.dim() - 1))
            invariant, variant = factor * invariant, factor * variant + (1 - factor)
        return invariant * z, variant * z  # Eq. 5


def spectral_filter(
    h: Tensor,
    w1: Tensor,
    b1: Tensor,
    w2: Tensor,
    b2: Tensor,
    tau: float = 1.0,
    window: int | None = None,
    *,
    gate: Tensor | None = None,
    index: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`sild_kernels.spectral_filter` by `torch.fft`: from `[T, N, D]` to two such tensors.

    With an `index` `[W, Q]`, from `[R, D]` to two `[Q, D]`.

    Examples:
        >>> mlp = torch.zeros(3, 2), torch.zeros(3), torch.zeros(1, 3), torch.zeros(1)
        >>> spectral_filter(torch.full((4, 1, 1), 6.0), *mlp)[0].flatten()
        tensor([3., 3., 3., 3.])
    """
    signal = wide = _wide(h)
    if index is not None:
        signal = _rows(wide, index)
        wide = signal[-1]
    elif window is not None:
        padded = functional.pad(wide, (0, 0, 0, 0, window - 1, 0))
        signal = padded.unfold(0, window, 1).movedim(-1, 0)  # [W, T, N, D]
    z_inv, _ = spectral_split(signal, w1, b1, w2, b2, tau, gate=gate)
    h_inv = _irfft(z_inv, signal.shape[0])  # Eq. 6
    if index is not None or window is not None:
        h_inv = h_inv[-1]
    return h_inv.to(h.dtype).contiguous(), (wide - h_inv).to(h.dtype).contiguous()


def spectral_mask(h: Tensor, mask: Tensor) -> Tensor:
    """`sild_kernels.spectral_mask` by `torch.fft`, of `[T, N, D]` and a mask `[K, N, D]`.

    Examples:
        >>> spectral_mask(torch.ones(4, 1, 1), torch.full((3, 1, 1), 2.0)).flatten()
        tensor([2., 2., 2., 2.])
    """
    return _irfft(_wide(mask) * _rfft(h), h.shape[0]).to(h.dtype).contiguous()


def invariance_loss(logits: Tensor, variant_logits: Tensor, target: Tensor) -> Tensor:
    """`sild_kernels.invariance_loss` with all of `[S, P]` or `[S, P, C]` in memory: a scalar.

    Examples:
        >>> invariance_loss(torch.tensor([2.0]), torch.tensor([-1.0, 1.0]), torch.tensor([1.0]))
        tensor(0.0316)
    """
    mixed = _exact(logits) * _exact(variant_logits.detach()).sigmoid().unsqueeze(1)  # Eq. 9
    if logits.dim() == 1:
        # A side with no share of the target costs nothing, even at an infinite logit.
        ones = functional.logsigmoid(mixed).masked_fill(target == 0, 0)
        zeros = functional.logsigmoid(-mixed).masked_fill(target == 1, 0)
        losses = -target * ones - (1 - target) * zeros
    else:
        losses = -mixed.log_softmax(2).take_along_dim(target.long().view(1, -1, 1), 2)[..., 0]
    return (losses - losses[0]).mean(1).var().to(accumulator(logits.dtype))  # Eq. 8
