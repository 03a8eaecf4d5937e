"""STAMP's node classification, as a task on the one training loop."""

import dataclasses
import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..datasets import catalogue
from ..graphs.timed import TimedGraph
from ..settings import Settings
from ..tasks.metrics import NODE_METRICS, Scores, accuracy
from ..training import loop
from ..training.train import Result
from .models import FIRST, MODELS

_TRAINING = Settings(lr=0.02, weight_decay=5e-4, epochs=200)
_PLATEAU = 30  # Validation saturates early on the generated graphs, and ties would never stop.


@dataclasses.dataclass
class _Task:
    graph: TimedGraph
    model: nn.Module
    settings: Settings
    num_batches: int = 1
    replayable: bool = False

    def loss(self, batch: int = 0) -> Tensor:
        return cross_entropy(self.model()[self.graph.train], self.graph.y[self.graph.train])

    def validate(self) -> Tensor:
        return accuracy(self.model()[self.graph.val], self.graph.y[self.graph.val])


def _untrained(graph: TimedGraph) -> dict[str, Tensor]:
    """`[N, C]` votes for the commonest training label, overall and among a node's neighbours."""
    counts = graph.y[graph.train].bincount()
    known = torch.full_like(graph.y, -1).index_copy(0, graph.train, graph.y[graph.train])
    source, target = graph.edge_index[:, known[graph.edge_index[0]] >= 0]
    prior = (counts / (counts.sum() + 1)).repeat(len(known), 1)  # Less than a vote: it breaks ties.
    votes = prior.index_put((target, known[source]), prior.new_ones(()), accumulate=True)
    return {"majority class": prior, "neighbour vote": votes}


def _check(graph: TimedGraph, model: str, first: str) -> None:
    for name, value, choices in (("model", model, MODELS), ("first", first, FIRST)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    if graph.x.shape[1] == 0:
        raise ValueError("the graph has no features to train on")
    for name in ("train", "val", "test"):
        labels = graph.y[getattr(graph, name)]
        if len(labels) == 0 or labels.min() < 0:
            raise ValueError(f"the {name} split needs at least one node, all with labels")


def load(name: str, folder: Path | str | None = None, seed: int = 0) -> TimedGraph:
    """A graph with times on its nodes: `x` `[N, F]`, `edge_index` `[2, E]`, `time` and `y` `[N]`.

    Args:
        name: As for `sild stamp --dataset`.
        folder: Your copy of a real data set; by default under `data/`.
        seed: Of a generated one.

    Examples:
        >>> sild.stamp.load("aggregation-skew").x.shape
        torch.Size([2000, 5])
    """
    return catalogue.read(name, catalogue.TIMED, folder, shift=0, seed=seed)


def fit(
    graph: TimedGraph, model: str, first: str, seed: int = 0, epochs: int | None = None
) -> Result:
    """Trains on the graph's device. The metrics have the trained module as their `model`.

    Args:
        graph: From `load`.
        model: sgc, gcn, sage or revgat.
        first: The first propagation: plain, stamp or mag.
        seed: Of the weights and the dropout.
        epochs: The most epochs; by default 200.

    Examples:
        >>> sild.stamp.fit(sild.stamp.load("aggregation-skew"), "sgc", "stamp")["test"] > 0.9
        True
    """
    _check(graph, model, first)
    epochs = _TRAINING.epochs if epochs is None else epochs
    settings = dataclasses.replace(_TRAINING, seed=seed, epochs=epochs)
    with loop.own_random_state(graph.x.device):
        torch.manual_seed(seed)
        network = MODELS[model](graph, first).to(graph.x.device)
        task, modules = _Task(graph, network, settings), nn.ModuleDict({"model": network})
        progress = loop.fit(
            task, modules, resumable=False, replay=False, plateau=_PLATEAU, show=sys.stderr.isatty()
        )
    with torch.no_grad():
        scores = Scores(NODE_METRICS, network(), _untrained(graph), graph.y).among(graph.test)
    result = Result(
        metric="accuracy", val=max(progress.scores), epoch=progress.best_epoch, **scores
    )
    result.model = network
    return result
