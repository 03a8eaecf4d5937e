"""Full-batch training of one model, with early stopping on validation accuracy."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from ..graphs.timed import TimedGraph
from .models import ARCHITECTURES, FIRST, MODELS

EPOCHS, PATIENCE = 200, 30
LEARNING_RATE, WEIGHT_DECAY = 0.02, 5e-4


def _accuracy(predicted: Tensor, graph: TimedGraph, nodes: Tensor) -> float:
    return int((predicted[nodes] == graph.y[nodes]).sum()) / len(nodes)


def _untrained(graph: TimedGraph) -> dict[str, float]:
    """Test accuracy of the commonest training label, overall and among a node's neighbours."""
    counts = graph.y[graph.train].bincount()
    known = torch.full_like(graph.y, -1).index_copy(0, graph.train, graph.y[graph.train])
    source, target = graph.edge_index[:, known[graph.edge_index[0]] >= 0]
    votes = (counts / (counts.sum() + 1)).repeat(len(known), 1)  # Less than a vote: it breaks ties.
    votes.index_put_((target, known[source]), votes.new_ones(()), accumulate=True)
    return {
        "majority class": _accuracy(counts.argmax().expand(len(known)), graph, graph.test),
        "neighbour vote": _accuracy(votes.argmax(1), graph, graph.test),
    }


def _check(graph: TimedGraph, model: str, first: str, epochs: int) -> None:
    for name, value, choices in (("model", model, MODELS), ("first", first, FIRST)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    if epochs < 1:
        raise ValueError(f"epochs must be at least 1, got {epochs}")
    if graph.x.shape[1] == 0:
        raise ValueError("the graph has no features to train on")
    for name in ("train", "val", "test"):
        labels = graph.y[getattr(graph, name)]
        if len(labels) == 0 or labels.min() < 0:
            raise ValueError(f"the {name} split needs at least one node, all with labels")


def fit(
    graph: TimedGraph, model: str, first: str, seed: int = 0, epochs: int | None = None
) -> dict[str, Any]:
    """Trains on the graph's device, and reports the last of the best validation epochs."""
    epochs = EPOCHS if epochs is None else epochs
    _check(graph, model, first, epochs)
    torch.manual_seed(seed)
    network = ARCHITECTURES[model](graph, first).to(graph.x.device)
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    best, improved = {"val": -1.0}, 0
    for epoch in tqdm(range(1, epochs + 1), f"{model}, {first}", leave=False, disable=None):
        optimizer.zero_grad()
        cross_entropy(network.train()()[graph.train], graph.y[graph.train]).backward()
        optimizer.step()
        with torch.no_grad():
            predicted = network.eval()().argmax(1)
        val = _accuracy(predicted, graph, graph.val)
        if val > best["val"]:
            improved = epoch
        if val >= best["val"]:
            best = {"val": val, "test": _accuracy(predicted, graph, graph.test), "epoch": epoch}
        if epoch - improved >= PATIENCE:
            break
    return {"metric": "accuracy", **best, "untrained": _untrained(graph)}
