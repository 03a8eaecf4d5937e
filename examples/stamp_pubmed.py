"""STAMP as the first layer of an ordinary PyG GraphSAGE, on PubMed split by year.

python examples/stamp_pubmed.py DATA_DIR [--epochs N]
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout
from torch_geometric.nn import SAGEConv

import sild_kernels as sk
from sild.graphs.timed import TimedGraph
from sild.stamp import load


class Net(nn.Module):
    def __init__(self, features: int, classes: int, hidden: int = 64) -> None:
        super().__init__()
        self.neighbours, self.root = nn.Linear(features, hidden), nn.Linear(features, hidden)
        self.second = SAGEConv(hidden, classes)

    def forward(self, x: Tensor, edge_index: Tensor, first: sk.StampGraph) -> Tensor:
        h = sk.stamp_aggregate(self.neighbours(x), first) + self.root(x)  # In place of SAGEConv.
        return self.second(dropout(h.relu(), 0.5, self.training), edge_index)


def train(data: TimedGraph, first: sk.StampGraph, epochs: int) -> tuple[float, float]:
    """Validation and test accuracy at the best validation epoch."""
    torch.manual_seed(0)
    net = Net(data.x.shape[1], int(data.y.max()) + 1).to(data.x.device)
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=5e-4)
    scores = []
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = net.train()(data.x, data.edge_index, first)
        cross_entropy(logits[data.train], data.y[data.train]).backward()
        optimizer.step()
        with torch.no_grad():
            right = (net.eval()(data.x, data.edge_index, first).argmax(1) == data.y).float()
        scores.append((right[data.val].mean().item(), right[data.test].mean().item()))
    return max(scores, key=lambda score: score[0])


def main() -> None:
    parser = argparse.ArgumentParser(description="STAMP in a PyG model, on PubMed split by year.")
    parser.add_argument("data_dir", type=Path, help="the folder that holds pubmed.npz")
    parser.add_argument("--epochs", type=int, default=100)
    args = parser.parse_args()
    if args.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {args.epochs}")
    try:
        data = load("pubmed", args.data_dir)
    except (FileNotFoundError, ValueError) as error:
        parser.error(str(error))
    data = data.to("cuda" if torch.cuda.is_available() else "cpu")
    graphs = {
        "mean": sk.stamp_graph(data.edge_index, torch.zeros_like(data.time)),  # One bucket.
        "STAMP": sk.stamp_graph(data.edge_index, data.time),
        "STAMP-mag": sk.stamp_graph(data.edge_index, data.time, variant="mag"),
    }
    for name, first in graphs.items():
        val, test = train(data, first, args.epochs)
        print(f"{name:<10} val {val:.3f}  test {test:.3f}")


if __name__ == "__main__":
    main()
