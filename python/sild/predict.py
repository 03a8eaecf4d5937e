"""Predictions from a finished run, on its own graph or on one with newer snapshots and nodes."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from . import files, runs
from .data import user
from .data.graphs import DynamicGraph, Source
from .history import PairHistory
from .models.inputs import prepare
from .models.predictors import LinkModel, NodeModel
from .settings import Settings
from .tasks.nodes import window_picker
from .training import default_device

_BLOCK = 2**18  # pairs scored at a time when ranking every target


class Predictor:
    """Loads a run folder. `edges` may hold the whole history or only what is new."""

    def __init__(
        self,
        folder: str | Path,
        edges: str | Path | None = None,
        features: str | Path | None = None,
        node_times: str | Path | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        run = runs.Run(Path(folder))
        if not (run.folder / runs.METRICS).exists() or not (run.folder / runs.MODEL).exists():
            raise FileNotFoundError(f"{folder} holds no finished run: run `sild train` first")
        weights, shape = run.read_tensors(runs.MODEL)
        description = run.read_json(runs.SETTINGS)
        self.task, self.settings = description["task"], Settings(**description["settings"])
        self.source = Source(**run.read_json(runs.SOURCE) | {"notes": []})
        tensors, kind = run.read_tensors(runs.GRAPH)
        kind.update(tensors)
        self.graph = DynamicGraph(**kind)
        self.ids = pl.Series(
            self.source.ids or map(str, range(self.graph.num_nodes)), dtype=pl.String
        )
        if edges is not None or features is not None or node_times is not None:
            self._extend(edges, features, node_times)
        self.device = torch.device(device or default_device())
        with torch.random.fork_rng([]):
            self.model = (LinkModel if self.task == "links" else NodeModel)(self.settings, **shape)
        self.model.load_state_dict(weights)
        self.model.to(self.device).eval().requires_grad_(False)
        scaling, length = self.model.encoder.scaling, self.graph.num_snapshots
        self.inputs = prepare(self.graph, length, self.settings, scaling, self.device)

    def _extend(
        self, edges: str | Path | None, features: str | Path | None, times: str | Path | None
    ) -> None:
        source, old = self.source, self.graph
        if source.options is None:
            raise ValueError("newer files can only extend a run that was trained with --edges")
        how, names = files.EdgeOptions(**source.options), source.feature_names
        if (features is None) != (names is None) and (features is not None or old.one_way):
            raise ValueError(f"this run was trained {'with' if names else 'without'} --features")
        if (times is not None) != old.one_way or (old.one_way and edges is None):
            raise ValueError(
                "--edges and --node-times go together, for a run that was trained on both"
            )
        if edges is not None and times is not None:
            timed = user.timed_from_files(edges, times, features, None, how, source)
            timed.x, self.ids = self._aligned(timed.x, names), pl.Series(source.ids)
            self.graph = user.citation_graph(timed, source, self.settings.window - 1)
            return
        parts, length = [old.between(range(old.num_snapshots))], old.num_snapshots
        if edges is not None:
            assert source.timeline is not None
            events = files.read_events(
                edges, how, self.ids, files.Timeline.from_json(source.timeline)
            )
            self.ids, length = events.ids, events.num_snapshots
            source.notes += events.notes
            parts.append(user.event_tensors(events))
        self.ids, x = user.read_features(features, self.ids, source, fill=torch.nan)
        x = (
            torch.full((len(x), old.x.shape[1]), torch.nan)
            if features is None
            else self._aligned(x, names)
        )
        known = x[: old.num_nodes]  # A node with no row in the new file keeps its old features.
        known.copy_(torch.where(known.isnan(), old.x, known))
        if len(lacking := x.isnan().any(1).nonzero()):
            raise ValueError(
                f"the new node {self.ids[int(lacking[0])]!r} needs a row in --features"
            )
        self.graph = user.merged(dataclasses.replace(old, x=x), parts, length, self.ids)

    def _aligned(self, x: Tensor, names: list[str] | None) -> Tensor:
        """The columns of a newer features file, in the order of training."""
        found = self.source.feature_names or []
        if missing := [name for name in names or () if name not in found]:
            raise ValueError(f"the features lack the column {missing[0]!r}, which the run needs")
        return x[:, [found.index(name) for name in names or ()]]

    def _numbers(self, ids: Iterable[object]) -> Tensor:
        wanted = pl.Series([str(each) for each in ids], dtype=pl.String)
        numbers = wanted.cast(pl.Enum(self.ids), strict=False).to_physical()
        if numbers.has_nulls():
            unknown = wanted.filter(numbers.is_null())[0]
            raise ValueError(f"the graph has no node {unknown!r}: add its edges with --edges")
        return torch.tensor(numbers.cast(pl.Int64).to_numpy())

    def _expect(self, task: str) -> None:
        if self.task != task:
            raise ValueError(f"this run predicts {self.task}, not {task}")

    def classes(self) -> pl.DataFrame:
        """Each node's likeliest class and every class's probability, as of the last snapshot.

        A node of a citation graph is classified as of its own time.
        """
        self._expect("nodes")
        graph, node = self.graph, torch.arange(self.graph.num_nodes)
        last = torch.full_like(node, graph.num_snapshots - 1)
        when = graph.node_time if graph.one_way and graph.node_time is not None else last
        assert isinstance(self.model, NodeModel)
        windows = window_picker(self.inputs, node, when, self.model.window)
        shares = self.model(self.inputs, windows)[0].softmax(1).cpu().numpy()
        names = self.source.classes or [str(number) for number in range(shares.shape[1])]
        columns = {f"p_{name}": shares[:, number] for number, name in enumerate(names)}
        return pl.DataFrame(
            {"id": self.ids, "class": pl.Series(names)[shares.argmax(1)], **columns}
        )

    @functools.cached_property
    def _last(self) -> tuple[Tensor, PairHistory]:
        """The last snapshot's embeddings, and the history up to it."""
        self._expect("links")
        assert isinstance(self.model, LinkModel)
        graph, span = self.graph, range(self.graph.num_snapshots)[-1:]
        x = self.model.encoder.scaling(graph.features(span))
        return self.model.embed(self.inputs)[0][-graph.num_nodes :], PairHistory(graph, span, x)

    def _logits(self, pairs: Tensor, near: Tensor | None = None) -> Tensor:
        (rows, history), features = self._last, None
        assert isinstance(self.model, LinkModel)
        if self.settings.pair_features:
            now = torch.full_like(pairs[0], self.graph.num_snapshots - 1)
            features = history.features(pairs, now, near).to(self.device)
        return self.model.score(rows, pairs.to(self.device), features).cpu()

    def _table(self, pairs: Tensor, logits: Tensor) -> pl.DataFrame:
        source, target = (self.ids[end.numpy()] for end in pairs)
        return pl.DataFrame(
            {"source": source, "target": target, "score": logits.double().sigmoid().numpy()}
        )

    def scores(self, sources: Iterable[object], targets: Iterable[object]) -> pl.DataFrame:
        """A score from 0 to 1 for each pair's link in the next snapshot."""
        ends = self._numbers(sources), self._numbers(targets)
        if len(ends[0]) != len(ends[1]):
            raise ValueError(f"there are {len(ends[0])} sources but {len(ends[1])} targets")
        pairs = asked = torch.stack(ends)
        if self.graph.targets is not None and not self.graph.directed:
            pairs = torch.where(self.graph.targets[asked[0]], asked.flip(0), asked)
        return self._table(asked, self._logits(pairs))

    def top(self, k: int = 10, nodes: Iterable[object] | None = None) -> pl.DataFrame:
        """The k likeliest next links of each node, or of `nodes`, among all targets."""
        if k < 1:
            raise ValueError(f"--top must be at least 1, got {k}")
        history, side, every = self._last[1], self.graph.targets, torch.arange(self.graph.num_nodes)
        sources, targets = (every, every) if side is None else (every[~side], every[side])
        sources = sources if nodes is None else self._numbers(nodes)
        k, tables = min(k, len(targets) - (side is None)), []
        for block in sources.split(max(1, _BLOCK // len(every))):
            pairs = torch.cartesian_prod(block, targets).t()
            near = history.within_two_steps(block, self.graph.num_snapshots - 1)[:, targets]
            logits = self._logits(pairs, near.flatten()).masked_fill(
                pairs[0] == pairs[1], -torch.inf
            )
            best, place = logits.view(len(block), len(targets)).topk(k)
            chosen = torch.stack([block.repeat_interleave(k), targets[place.flatten()]])
            rank = pl.Series("rank", torch.arange(1, k + 1).repeat(len(block)).numpy())
            tables.append(self._table(chosen, best.flatten()).with_columns(rank))
        return pl.concat(tables)
