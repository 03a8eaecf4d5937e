"""Reads a graph whose times are on its nodes, as a citation graph's are."""

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ..graphs.dynamic import Source
from ..graphs.timed import symmetric
from ..settings import EdgeOptions
from .columns import time_column
from .cuts import Past, check_count, cut_times
from .edges import read_pairs
from .ids import Nodes
from .nodes import NodeFiles, NodeRows
from .read import TableLike
from .times import read_times, time_kind


class Citations:
    """Open the other node `files` before the times, which every node must have."""

    def __init__(self, edges: TableLike, options: EdgeOptions, source: Source) -> None:
        if options.weighted or options.weight is not None or options.directed or options.bipartite:
            raise ValueError("a graph with --node-times is undirected, unweighted and of one set")
        *ends, source.columns, notes = read_pairs(edges, options, source.columns)
        source.notes += notes
        names = Nodes().respelt(pl.concat(ends))
        nodes = Nodes(names.unique(maintain_order=True))
        self.options, self.source, self.files = options, source, NodeFiles(nodes, source.columns)
        self.edge_index = symmetric(torch.from_numpy(nodes.find(names)).view(2, -1), len(nodes))

    def _open(self, node_times: TableLike) -> tuple[NodeRows, int]:
        rows = self.files.open(node_times)
        rows.reject_repeats()
        if len(lacking := np.setdiff1d(np.arange(len(self.files.nodes)), rows.node)):
            name = self.files.nodes.ids[int(lacking[0])]
            raise ValueError(f"{rows.table.name} gives no time for the node {name!r}")
        table, flag = rows.table, self.options.time
        when = time_column(table, rows.free) if flag is None else table.named("time", flag)
        if when is None:
            dates = [number for number in rows.free if time_kind(table.columns[number]) == "dates"]
            when = dates[0] if len(dates) == 1 else rows.only("time")
        if unused := [number for number in rows.free if number != when and number in table.columns]:
            table.notes.append(f"columns not used for the times: {table.listing(unused)}")
        return rows, when

    def times(self, node_times: TableLike) -> Tensor:
        """`[N]`, with dates as Unix seconds."""
        rows, when = self._open(node_times)
        times = read_times(rows.table, when, self.options.date_format)
        return torch.from_numpy(times.values[rows.node.argsort()])

    def snapshots(self, node_times: TableLike, past: Past | None = None) -> Tensor:
        """`[N]`: the times cut into snapshots. The cuts go into the source."""
        rows, when = self._open(node_times)
        times, timeline = cut_times(rows.table, when, self.options, past)
        if problem := check_count(times, timeline, len(rows.node), self.options, past):
            raise ValueError(f"{rows.table.name}: {problem}")
        self.source.timeline = vars(timeline)
        return torch.from_numpy(timeline.index(times.values)[rows.node.argsort()])
