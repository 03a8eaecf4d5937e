"""One rank's peak memory and traffic in a sharded training step, on the CPU.

torchrun --nproc-per-node R -m bench.scaling [--task links|nodes] [--nodes N] ...
"""

import argparse
import resource
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import torch
import torch.distributed as dist

from sild import DynamicGraph, LinkData, NodeData, Settings
from sild.graphs.shards import rank_and_world
from sild.tasks import make_task
from sild.training.ranks import process_group
from sild.training.step import Step


def _data(task: str, nodes: int, steps: int, links: int) -> LinkData | NodeData:
    torch.manual_seed(0)
    length = steps + 3 * (task == "links")  # The model reads `steps` snapshots in training.
    ends = torch.randint(nodes, (2, links // steps * length), dtype=torch.int32)
    graph = DynamicGraph(torch.randn(nodes, 16), ends, torch.arange(length + 1) * (links // steps))
    if task == "links":
        return LinkData(graph, steps + 1, steps + 2, "active")
    node = torch.arange(nodes)
    return NodeData(graph, node, node % 5, (node % 10 - 7).clamp(min=0), 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=("links", "nodes"), default="links")
    for name, default in {"nodes": 100_000, "steps": 32, "links": 1_000_000, "hidden": 32}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    with process_group("cpu") as device:
        (rank, world), exchange, sent = rank_and_world(), dist.all_to_all_single, []

        def counted(out: Any, rows: Any, receive: list[int], send: list[int], group: Any) -> None:
            sent.append(rows[: sum(send) - send[rank]].nbytes)
            exchange(out, rows, receive, send, group)

        data = _data(arguments.task, arguments.nodes, arguments.steps, arguments.links)
        settings = Settings(hidden=arguments.hidden)
        torch.optim.Adam([torch.zeros(1)])  # Its imports belong to the fixed cost.
        fixed = psutil.Process().memory_info().rss
        Path("/proc/self/clear_refs").write_text("5")  # Starts the peak afresh.
        task = make_task(data, settings, device)
        step = Step(task.model, task.loss, settings)
        step()
        with mock.patch.object(dist, "all_to_all_single", counted):
            step()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        sizes = torch.tensor([fixed, peak - fixed, sum(sent)]) / 1e6
        if world > 1:
            dist.all_reduce(sizes, dist.ReduceOp.MAX)
        if rank == 0:
            names = "fixed", "peak above it", "sent in a step"
            parts = (f"{name} {size:.0f} MB" for name, size in zip(names, sizes, strict=True))
            print(f"{world} ranks: {', '.join(parts)}")


if __name__ == "__main__":
    main()
