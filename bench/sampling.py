"""One training epoch under PyG's `NeighborLoader`, with `StampConv` in place of `SAGEConv`.

python -m bench.sampling [--device cuda] [--batches 16]

`NeighborLoader` needs pyg-lib or torch-sparse.
"""

import argparse
import statistics
from collections.abc import Iterable
from typing import Any

import torch
from tabulate import tabulate
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_torch_csr_tensor

from bench.machine import timed
from bench.spec import Context
from bench.workloads import GENERATED
from sild_kernels.nn import StampConv

_SEEDS, _FAN_OUT, _HIDDEN, _CLASSES, _ROUNDS = 1024, [15, 10], 128, 40, 3
_FORMS = ("StampConv", "SAGEConv", "SAGEConv on CSR")


class Model(nn.Module):
    def __init__(self, form: str, width: int) -> None:
        super().__init__()
        layer = StampConv if form == "StampConv" else SAGEConv
        self.form, self.first, self.second = form, layer(width, _HIDDEN), layer(_HIDDEN, _CLASSES)

    def forward(self, batch: Any) -> Tensor:
        edges = [batch.edge_index]
        if self.form == "StampConv":
            edges.append(batch.year)
        elif self.form == "SAGEConv on CSR":  # The loader's edges come sorted by target.
            flipped = batch.edge_index.flip(0)
            edges = [to_torch_csr_tensor(flipped, size=batch.num_nodes, is_coalesced=True)]
        return self.second(self.first(batch.x, *edges).relu(), *edges)[: batch.batch_size]


def _epoch(model: Model, batches: Iterable[Any], device: torch.device) -> float:
    optimizer = torch.optim.Adam(model.parameters())

    def run() -> None:
        for batch in batches:
            batch = batch.to(device)
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), batch.y[: batch.batch_size]).backward()
            optimizer.step()

    return timed(run, device)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batches", type=int, default=16, help="in an epoch")
    arguments = parser.parse_args()
    workload = next(each for each in GENERATED if each.name == "arxiv-like")
    graph = Context(workload, torch.device("cpu")).graph
    x, y = torch.randn(graph.nodes, workload.width), torch.randint(_CLASSES, (graph.nodes,))
    data = Data(x, graph.edge_index.long(), y=y, year=graph.node_time)
    seeds = torch.randperm(graph.nodes)[: arguments.batches * _SEEDS]
    loader = NeighborLoader(data, _FAN_OUT, input_nodes=seeds, batch_size=_SEEDS, shuffle=True)
    sources = {"with sampling": loader, "on stored batches": list(loader)}
    models = [Model(form, workload.width).to(arguments.device) for form in _FORMS]
    rows = [[form] for form in _FORMS]
    for batches in sources.values():
        rounds = [[_epoch(m, batches, arguments.device) for m in models] for _ in range(_ROUNDS)]
        for row, seconds in zip(rows, zip(*rounds, strict=True), strict=True):
            row.append(f"{statistics.median(seconds):.2f}")
    headers = "Both layers", *(f"Seconds {name}" for name in sources)
    print(tabulate(rows, headers, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
