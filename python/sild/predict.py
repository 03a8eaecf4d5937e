"""Predictions from a finished run, on its own graph or on one with newer snapshots and nodes."""

import bisect
import functools
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from .files.load import Tables
from .files.newer import extend, nodes_of
from .files.read import TableLike
from .files.table import listing
from .graphs.asked import between_known
from .graphs.past import training_period
from .graphs.shards import rank_and_world
from .models.heads import LinkModel, NodeModel
from .models.inputs import Snapshots
from .models.ranker import RankModel
from .tasks.nodes import Labelled
from .tasks.ranking import ranking_report
from .tasks.scorer import AucScorer, RankScorer, Scorer
from .tasks.top import best_targets
from .training.ranks import default_device
from .training.runs import update
from .training.stored import read_run

_HEADS = {"rank": RankModel, "auc": LinkModel, "auto": NodeModel}  # by the settled `train_for`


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
        self._folder = Path(folder)
        self._run = run = read_run(self._folder)
        self._first_new = run.graph.num_snapshots
        last_time = (run.source.timeline or {}).get("values", ())[-1:]
        self.task, self.settings, self.source = run.task, run.settings, run.source
        self.graph, sided = run.graph, (features, source_features, target_features)
        if any(table is not None for table in (edges, node_times, *sided)):
            self.graph = extend(
                run.graph, run.source, edges, sided, node_times, allow_gap, date_format
            )
        if last_time:  # Newer times may have made snapshots between the run's.
            self._first_new = bisect.bisect((self.source.timeline or {})["values"], last_time[0])
        self.nodes = nodes_of(self.graph, self.source)
        self.ids, self.device = self.nodes.ids, torch.device(device or default_device())
        with torch.random.fork_rng([]):
            self.model: Any = _HEADS[run.settings.train_for](run.settings, **run.shape)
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

    def _who(self) -> dict[str, Any]:
        if not self.nodes.share_ids:
            return {"id": self.ids}
        return {
            "id": self.ids,
            "side": np.where(np.asarray(self.nodes.targets), "target", "source"),
        }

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
        return pl.DataFrame(self._who() | {"class": pl.Series(names)[shares.argmax(1)]} | columns)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        self._expect("links")
        if isinstance(self.model, RankModel):
            return RankScorer(self.model, self.snapshots)
        period = training_period(self.graph, self.graph.num_snapshots)
        return AucScorer(self.model, self.snapshots, period)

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
        if known.any():
            source, target = torch.tensor(pairs[:, known])
            now = torch.full_like(source, self.graph.num_snapshots)
            score[known] = self._scorer.pair_logits(source, target, now).double().sigmoid().numpy()
        return pl.DataFrame({"source": one, "target": other, "score": score}, nan_to_null=True)

    def top(
        self, k: int = 10, nodes: Iterable[object] | None = None, *, new: bool = False
    ) -> pl.DataFrame:
        """Each source's k likeliest next links, as rows of `source`, `target`, `score`, `rank` and
        `linked_before`.

        Args:
            k: Links for each source, or as many as it has candidates.
            nodes: Only these sources. An unknown id is left out, with a warning.
            new: Leave out each source's known partners.

        Examples:
            >>> sild.Predictor("run").top(3, ["n0"], new=True)["linked_before"].to_list()
            [False, False, False]
        """
        if k < 1:
            raise ValueError(f"--top must be at least 1, got {k}")
        scorer, side, sources = self._scorer, self.graph.targets, torch.arange(self.graph.num_nodes)
        if nodes is not None:
            number = self.nodes.find(names := self._names(nodes), is_target=False)
            _report_unknown(names.filter(number < 0), not (number >= 0).any())
            sources = torch.tensor(number[number >= 0])
        elif side is not None:
            sources = sources[~side]
        best = best_targets(scorer, sources, k, new)
        columns = {
            "source": self.ids[best.source.numpy()],
            "target": self.ids[best.target.numpy()],
            "score": best.logit.double().sigmoid().numpy(),
            "rank": best.rank.numpy(),
            "linked_before": best.old.numpy(),
        }
        return pl.DataFrame(columns)

    def embeddings(self) -> pl.DataFrame:
        """N rows of `id` and the graph model's D numbers, as they enter the next links' scores.

        Examples:
            >>> sild.Predictor("run").embeddings().columns[:3]
            ['id', 'e_0', 'e_1']
        """
        rows = self._scorer.embeddings.cpu().numpy()
        return pl.DataFrame(self._who() | {f"e_{n}": column for n, column in enumerate(rows.T)})

    def evaluate(self) -> dict[str, Any]:
        """The `ranking` of metrics.json for the snapshots that `edges` added to the run's.

        Each is predicted from all those before it, by the model as it was saved.

        Examples:
            >>> later = pl.DataFrame({"src": ["n0", "n1"], "dst": ["n4", "n5"], "time": [7, 7]})
            >>> sild.Predictor("run", edges=later).evaluate()["links"]
            4
        """
        scorer, span = self._scorer, range(self._first_new, self.graph.num_snapshots)
        if (report := ranking_report(scorer, between_known(self.graph, span))) is None:
            raise ValueError(
                "there is nothing to score: --edges has no link between two known nodes after the "
                "run's last snapshot"
            )
        return report

    def save(self) -> None:
        """Stores the newer files in the run folder, so that they need not be given again.

        Examples:
            >>> sild.Predictor("run", edges="meetings.csv").save()
        """
        weighted_file = self.graph.weight is not None and self.source.timeline is not None
        if weighted_file and self.source.rows is None:
            raise ValueError(
                "this weighted run kept no rows, so it could not tell which later rows it has "
                "already: train it again, or pass the whole history to predict with --edges"
            )
        update(self._folder, self._run, self.graph, self.source)
