"""Each model's layers and loss against its paper's equations, written out node by node."""

import dataclasses
import math

import pytest
import torch
from torch.nn import functional

from sild import DynamicGraph, Settings
from sild.models.baselines import TemporalAttention
from sild.models.encoder import Encoder
from sild.tasks import make_task
from support import assert_close, random_edges
from toys import every_cell, link_data, node_data

CPU, T, N, F, D = torch.device("cpu"), 4, 7, 3, 6


def randomised(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return module.eval()


def encoded(**changes):
    """A one-layer encoder, its output, the features, and `[T, N, N]` adjacency matrices."""
    edges = random_edges(N, N, 20)
    edges = edges[:, edges[0] != edges[1]]
    x, snapshot = torch.randn(N, F), torch.randint(T, edges.shape[1:])
    adjacency = torch.zeros(T, N, N)
    adjacency[snapshot, edges[0], edges[1]] = adjacency[snapshot, edges[1], edges[0]] = 1
    settings = Settings(hidden=D, layers=1, root=False, activity=False, **changes)
    encoder = randomised(Encoder(settings, F, two_ways=False))
    graph = DynamicGraph.from_events(x, edges, snapshot, T)
    return encoder, every_cell(encoder, graph, settings), x, adjacency


def sinusoid(t):
    waves = (math.sin, math.cos)
    return torch.tensor([waves[c % 2](t / 10_000 ** (2 * (c // 2) / D)) for c in range(D)])


def test_evolvegcn_carries_its_weights_through_a_gru():
    encoder, (out, _), x, adjacency = encoded(model="egcn")
    layer = encoder.backbone.layers[0]
    weight, cell = layer.start, layer.cell
    for t in range(T):
        reset, keep, new = functional.linear(weight, cell.weight_ih, cell.bias_ih).chunk(3, 1)
        own = functional.linear(weight, cell.weight_hh, cell.bias_hh).chunk(3, 1)
        reset, keep = (reset + own[0]).sigmoid(), (keep + own[1]).sigmoid()
        weight = (1 - keep) * (new + reset * own[2]).tanh() + keep * weight
        looped = adjacency[t] + torch.eye(N)
        scale = looped.sum(1).rsqrt().diag()
        assert_close(out[t], scale @ looped @ scale @ x @ weight, f"snapshot {t}")


def test_dida_attends_over_every_neighbour_so_far():
    encoder, (invariant, variant), x, adjacency = encoded(model="dida")
    layer = encoder.dida
    own = layer.lin(x)
    for t, v in torch.cartesian_prod(torch.arange(T), torch.arange(N)).tolist():
        met = [own[u] + sinusoid(s) for s, u in adjacency[: t + 1, v].nonzero().tolist()]
        met = torch.stack(met) if met else torch.zeros(0, D)
        score = layer.key(met) @ layer.query(own[v] + sinusoid(t)) / math.sqrt(D)
        favoured = score.softmax(0) @ layer.value(met) * layer.feature_mask.softmax(0) + own[v]
        shunned = (-score).softmax(0) @ layer.value(met)
        assert_close(invariant[t, v], favoured + layer.update(favoured), "invariant", 1e-4)
        assert_close(variant[t, v], shunned + layer.update(shunned), "variant", 1e-4)


def test_dysat_attends_over_neighbours_and_then_over_the_past():
    encoder, (out, _), x, adjacency = encoded(model="dysat")
    gat, along = encoder.backbone.layers[0], encoder.along_time
    assert isinstance(along, TemporalAttention)
    h = x @ gat.lin.weight.t()
    pull = functional.leaky_relu((h @ gat.att_dst[0].t()) + h @ gat.att_src[0, 0], 0.2)
    structural = (
        pull.masked_fill(adjacency + torch.eye(N) == 0, -math.inf).softmax(2) @ h + gat.bias
    )
    for t, v in torch.cartesian_prod(torch.arange(T), torch.arange(N)).tolist():
        past = torch.stack([structural[s, v] + sinusoid(s) for s in range(t + 1)])
        query, key, value = along.project(past).chunk(3, 1)
        mixed = (key @ query[t] / math.sqrt(D)).softmax(0) @ value
        assert_close(out[t, v], structural[t, v] + mixed + along.update(mixed).relu(), "out", 1e-4)


def masked_spectra(mask, window):
    """Eq. 2 to 5."""
    z = torch.fft.rfft(window, dim=0, norm="ortho")
    gate = mask.lin2(mask.lin1(torch.cat([z.real, z.imag], 2)).relu()) / mask.tau
    return gate.sigmoid() * z, (-gate).sigmoid() * z


def trajectories(task):
    """The encoder's output, after zeros that fill the first window."""
    h = every_cell(randomised(task.model).encoder, task.data.graph, task.settings)[0]
    return torch.cat([h.new_zeros(task.settings.window - 1, *h.shape[1:]), h])


SETTINGS = Settings(
    hidden=4,
    window=3,
    tau=2.0,
    invariance=50.0,
    samples=9,
    score="dot",
    pair_features=False,
    price=0.0,
)


def test_silds_link_loss_is_eq_10():
    task = make_task(link_data(), SETTINGS, CPU)
    windows = trajectories(task).unfold(0, 3, 1).movedim(3, 0).flatten(1, 2)
    spectra = masked_spectra(task.model.filter, windows)
    h_inv, h_var = (torch.fft.irfft(z, 3, dim=0, norm="ortho")[-1] for z in spectra)  # Eq. 6
    torch.manual_seed(1)
    batch = task.batches[0]
    pairs = torch.stack([batch.links, batch.sampler.draw()], 2).flatten(1)
    u, v = pairs + (batch.snapshot.repeat_interleave(2) - 1) * task.data.graph.num_nodes
    target = batch.target
    sample = torch.randint(len(target), (9,))
    logits, variant = (h_inv[u] * h_inv[v]).sum(1), (h_var[u] * h_var[v]).sum(1)[sample]
    loss = functional.binary_cross_entropy_with_logits
    spread = torch.stack([loss(logits * each.sigmoid(), target) for each in variant]).var()
    torch.manual_seed(1)
    assert spread > 1e-3 * loss(logits, target) / 50
    assert task.loss().item() == pytest.approx((loss(logits, target) + 50 * spread).item(), 1e-5)


def test_silds_class_loss_is_eq_10():
    task = make_task(data := node_data(timed=True), SETTINGS, CPU)
    h, model, label = trajectories(task), task.model, task.train_label
    node, when = data.node[task.train_index], data.snapshot[task.train_index]
    spectra = masked_spectra(model.filter, torch.stack([h[when + i, node] for i in range(3)]))
    z_inv, z_var = (torch.view_as_real(z).transpose(0, 1).flatten(1) for z in spectra)
    logits, variant, loss = model.f_inv(z_inv), model.f_var(z_var), functional.cross_entropy
    torch.manual_seed(1)
    sample = variant[torch.randint(len(label), (9,))]
    spread = torch.stack([loss(logits * each.sigmoid(), label) for each in sample]).var()
    expected = loss(logits, label) + 50 * spread + loss(variant, label)
    torch.manual_seed(1)
    assert 50 * spread > 1e-3 * expected
    assert task.loss().item() == pytest.approx(expected.item(), 1e-5)


@pytest.mark.parametrize("make", [link_data, lambda: node_data(timed=True)])
def test_a_price_adds_the_open_gates_to_the_root_of_the_loss(make):
    """A wide-open gate leaves the paper's model, so the two losses can be compared."""
    data, losses = make(), []
    for price in (0.0, 0.3):
        task = make_task(data, dataclasses.replace(SETTINGS, price=price, invariance=0.0), CPU)
        if price:
            task.model.filter.gate_weight.data.fill_(5)
        torch.manual_seed(1)
        losses.append(task.loss().item())
    assert losses[1] == pytest.approx(losses[0] ** 0.5 + 0.3 * 2, 1e-3)
