"""Predictions from a finished run, on its own graph or on one with newer snapshots and nodes."""

import functools
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from .files.load import Tables
from .files.newer import extend, nodes_of
from .files.read import TableLike
from .files.table import listing
from .graphs.history import PairHistory
from .graphs.shards import rank_and_world
from .models.heads import LinkModel, NodeModel
from .models.inputs import Snapshots
from .tasks.nodes import Labelled
from .training.ranks import default_device
from .training.stored import read_run

_HEADS = {"links": LinkModel, "nodes": NodeModel}
_BLOCK = 2**18  # pairs scored at a time when ranking every target


def _report_unknown(unknown: pl.Series, none_left: bool) -> None:
    if len(unknown):
        names = listing(map(repr, unknown.unique(maintain_order=True)))
        message = f"the graph has no node {names} to predict for: add its edges with --edges"
        if none_left:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)


class Predictor:
    """Loads a run folder, on one process. `model` is its module and `ids` its N node ids.

    Args:
        folder: From `train`. Register its backbone or objective first, if that is your own.
        edges: Newer rows, or the whole history.
        features: Of new nodes, or changed ones of known nodes.
        node_times: For a citation graph, whose files must all be whole.
        device: By default a GPU, if there is one.
        source_features: `features` of a bipartite graph's sources.
        target_features: Those of its targets.
        allow_gap: Accept newer rows that follow a gap.
        date_format: Of the newer rows, if it is not the run's.

    Examples:
        >>> predictor = sild.Predictor("run", edges="meetings.csv")
    """

    def __init__(
        self,
        folder: str | Path,
        edges: TableLike | None = None,
        features: Tables = None,
        node_times: TableLike | None = None,
        device: str | torch.device | None = None,
        *,
        source_features: Tables = None,
        target_features: Tables = None,
        allow_gap: bool = False,
        date_format: str | None = None,
    ) -> None:
        if rank_and_world()[1] > 1:
            raise ValueError("predict on one process, outside torchrun's group")
        run = read_run(Path(folder))
        self.task, self.settings, self.source = run.task, run.settings, run.source
        self.graph, sided = run.graph, (features, source_features, target_features)
        if any(table is not None for table in (edges, node_times, *sided)):
            self.graph = extend(
                run.graph, run.source, edges, sided, node_times, allow_gap, date_format
            )
        self.nodes = nodes_of(self.graph, self.source)
        self.ids, self.device = self.nodes.ids, torch.device(device or default_device())
        with torch.random.fork_rng([]):
            self.model: Any = _HEADS[run.task](run.settings, **run.shape)
        try:
            self.model.load_state_dict(run.weights)
        except RuntimeError as error:
            raise ValueError(f"{folder}: the weights do not fit the settings. {error}") from None
        self.model.to(self.device).eval().requires_grad_(False)
        self.snapshots = Snapshots(
            self.graph, self.settings, self.model.encoder.scaling, self.device
        )

    def _names(self, ids: Iterable[object]) -> pl.Series:
        return self.nodes.respelt(pl.Series([str(each) for each in ids], dtype=pl.String))

    def _expect(self, task: str) -> None:
        if self.task != task:
            raise ValueError(f"this run predicts {self.task}, not {task}")

    def classes(self) -> pl.DataFrame:
        """N rows of `id`, the likeliest `class` and each class's probability.

        They are as of the last snapshot, or in a citation graph as of the node's own.

        Examples:
            >>> sild.Predictor("classes").classes().columns
            ['id', 'class', 'p_0', 'p_1', 'p_2', 'p_3']
        """
        self._expect("nodes")
        graph, node = self.graph, torch.arange(self.graph.num_nodes)
        last = torch.full_like(node, graph.num_snapshots - 1)
        when = last if self.source.virtual_past is None else graph.node_time
        assert when is not None
        cells = Labelled(self.model, self.snapshots, when, node)
        shares = cells.logits().softmax(1).cpu()[cells.order.argsort()].numpy()
        names = self.source.classes or [str(number) for number in range(shares.shape[1])]
        columns = {f"p_{name}": shares[:, number] for number, name in enumerate(names)}
        who = {"id": self.ids}
        if self.nodes.share_ids:
            who["side"] = pl.Series(np.where(np.asarray(self.nodes.targets), "target", "source"))
        return pl.DataFrame(who | {"class": pl.Series(names)[shares.argmax(1)]} | columns)

    @functools.cached_property
    def _last(self) -> tuple[Tensor, PairHistory]:
        """The last snapshot's embeddings, and the history up to it."""
        self._expect("links")
        graph, span = self.graph, range(self.graph.num_snapshots)[-1:]
        x = self.model.encoder.scaling(graph.features(span))
        node = torch.arange(graph.num_nodes)
        cells = self.snapshots.cells(torch.full_like(node, span.start), node, self.model.window)
        return self.model.embed(cells)[0][cells.place], PairHistory(graph, span, x)

    def _logits(self, pairs: Tensor, near: Tensor | None = None) -> Tensor:
        (rows, history), features = self._last, None
        if self.settings.pair_features:
            now = torch.full_like(pairs[0], self.graph.num_snapshots - 1)
            features = history.features(pairs, now, near).to(self.device)
        return self.model.score(rows, pairs.to(self.device), features).cpu()

    def scores(self, sources: Iterable[object], targets: Iterable[object]) -> pl.DataFrame:
        """P rows of `source`, `target` and a `score` from 0 to 1 for a link in the next snapshot.

        Args:
            sources: P ids. A pair with an unknown id gets a null, and a warning.
            targets: P ids.

        Examples:
            >>> sild.Predictor("run").scores(["n0", "n1"], ["n4", "n2"]).shape
            (2, 3)
        """
        nodes, one, other = self.nodes, self._names(sources), self._names(targets)
        if len(one) != len(other):
            raise ValueError(f"there are {len(one)} sources but {len(other)} targets")
        flip = np.zeros(len(one), bool)
        if nodes.targets is not None and not self.graph.directed and not nodes.share_ids:
            flip = nodes.find(one, is_target=True) >= 0
        ends = other.zip_with(pl.Series(flip), one), one.zip_with(pl.Series(flip), other)
        pairs = np.stack(
            [nodes.find(ends[0], is_target=False), nodes.find(ends[1], is_target=True)]
        )
        known, score = (pairs >= 0).all(0), np.full(len(one), np.nan)
        _report_unknown(pl.concat(ends).filter(pairs.flatten() < 0), not known.any())
        score[known] = self._logits(torch.tensor(pairs[:, known])).double().sigmoid().numpy()
        return pl.DataFrame({"source": one, "target": other, "score": score}, nan_to_null=True)

    def top(self, k: int = 10, nodes: Iterable[object] | None = None) -> pl.DataFrame:
        """Each source's k likeliest next links, as rows of `source`, `target`, `score` and `rank`.

        Args:
            k: Links for each source, chosen among all targets.
            nodes: Only these sources. An unknown id is left out, with a warning.

        Examples:
            >>> sild.Predictor("run").top(3, ["n0"]).shape
            (3, 4)
        """
        if k < 1:
            raise ValueError(f"--top must be at least 1, got {k}")
        history, side, every = self._last[1], self.graph.targets, torch.arange(self.graph.num_nodes)
        sources, targets = (every, every) if side is None else (every[~side], every[side])
        if nodes is not None:
            number = self.nodes.find(names := self._names(nodes), is_target=False)
            _report_unknown(names.filter(number < 0), not (number >= 0).any())
            sources = torch.tensor(number[number >= 0])
        k, tables = min(k, len(targets) - (side is None)), []
        for block in sources.split(max(1, _BLOCK // len(every))):
            pairs = torch.cartesian_prod(block, targets).t()
            near = history.within_two_steps(block, self.graph.num_snapshots - 1)[:, targets]
            logits = self._logits(pairs, near.flatten()).masked_fill(
                pairs[0] == pairs[1], -torch.inf
            )
            best, place = logits.view(len(block), len(targets)).topk(k)
            columns = {
                "source": self.ids[block.repeat_interleave(k).numpy()],
                "target": self.ids[targets[place.flatten()].numpy()],
                "score": best.flatten().double().sigmoid().numpy(),
                "rank": torch.arange(1, k + 1).repeat(len(block)).numpy(),
            }
            tables.append(pl.DataFrame(columns))
        return pl.concat(tables)
