"""What ordering a STAMP graph by community costs, what it gains, and after how many calls it pays.

python -m bench.preparing [--device cuda] [--scale 0.1]
"""

import argparse
import math
import statistics
from collections.abc import Callable
from functools import partial

import torch
from tabulate import tabulate
from torch import Tensor

import sild_kernels as sk
from bench import workloads
from bench.machine import timed
from bench.settings import Settings
from bench.spec import Context
from sild_kernels._csr import Reordered

_ROUNDS = 5


def _medians(calls: list[Callable[[], object]], device: torch.device) -> list[float]:
    """In milliseconds, from rounds in which the calls take turns."""
    rounds = [[timed(call, device)[1] for call in calls] for _ in range(_ROUNDS)]
    return [1e3 * statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def _forward_and_backward(x: Tensor, graph: sk.StampGraph) -> None:
    torch.autograd.grad(sk.stamp_aggregate(x, graph), x, x)


def _measure(context: Context) -> list[object]:
    graph, device = context.graph, context.device
    x = context.randn(graph.nodes, context.workload.width).requires_grad_()
    prepare = partial(sk.stamp_graph, graph.edge_index, graph.node_time)
    ways = [partial(prepare, reorder=each) for each in (False, True)]
    plain, ordered = _medians([*ways], device)
    given, chosen = (way() for way in ways)
    calls: list[Callable[[], object]] = [
        partial(_forward_and_backward, x, g) for g in (given, chosen)
    ]
    before, after = _medians(calls, device)
    gains = after < 0.9 * before  # Less is noise.
    pays = math.ceil((ordered - plain) / (before - after)) if gains else "never"
    verdict = pays if isinstance(chosen._csr, Reordered) else "keeps its order"
    return [context.workload.name, plain, ordered, before, after, verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--scale", type=float, default=1.0, help="of the papers' sizes")
    arguments = parser.parse_args()
    names = ["arxiv-like*", "mag-like*", "pokec-like*"]
    settings = Settings(full=True, workloads=names, scale=arguments.scale)
    rows = [
        _measure(Context(workload, arguments.device)) for workload in workloads.select(settings)
    ]
    headers = (
        "Workload",
        "Preparing, ms",
        "With reorder",
        "A call, ms",
        "With reorder",
        "Pays after",
    )
    print(tabulate(rows, headers, tablefmt="github", floatfmt=",.1f"))


if __name__ == "__main__":
    main()
