"""Trains SILD or a baseline on a data set: once, or once for each of several seeds."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import torch
from torch import nn

from ..atomic import write_json
from ..graphs.dynamic import LinkData, NodeData
from ..graphs.shards import rank_and_world, total
from ..settings import Settings
from ..tasks import NodeTask, RankTask, Task, make_task, ranking_of, settled
from .loop import Epoch, fit, own_random_state
from .ranks import default_device
from .refit import refit
from .runs import SEEDS, finished, open_run


class Result(dict[str, Any]):
    """The content of metrics.json, with the best epoch's module as the attribute `model`."""

    model: nn.Module


def _mean_mask(task: Task) -> dict[str, list[float]] | None:
    """The invariant mask by frequency, averaged over the validation trajectories."""
    if (mask := task.model.filter) is None:
        return None
    windows = task.last_windows()
    z_inv, z_var = (z.abs().sum(2) for z in mask.split(windows))
    present = z_inv + z_var > 0
    sums = total(torch.stack([(z_inv / (z_inv + z_var)).nan_to_num().sum(1), present.sum(1)]))
    frequency = [k / len(windows) for k in range(len(z_inv))]
    return {"frequency": frequency, "invariant": (sums[0] / sums[1].clamp(min=1)).tolist()}


def train(
    data: LinkData | NodeData,
    settings: Settings | None = None,
    out: str | Path | None = None,
    *,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    cuda_graph: bool = True,
    progress_bar: bool = True,
    on_epoch: Callable[[Epoch], object] | None = None,
    **changes: Any,
) -> Result:
    """Trains a model, on one process or on torchrun's.

    Args:
        data: From `from_files` or `load`, or built from tensors.
        settings: All of the settings, in place of the data set's defaults.
        out: A run folder to save in, or to resume from.
        device: By default a GPU, if there is one.
        overwrite: Replace another run in `out`, once this one is whole.
        cuda_graph: Replay the step on a GPU. Turn it off for code that waits for the device.
        progress_bar: Show one.
        on_epoch: Called with each `Epoch`, on every rank.
        **changes: Fields of `Settings`. The others stay as they are.

    Returns:
        The metrics as a dict, with the trained module as its attribute `model`.

    Examples:
        >>> result = sild.train(data, epochs=5, seed=1)
        >>> result["metric"], type(result.model).__name__
        ('auc', 'RankModel')
    """
    settings = dataclasses.replace(settings or Settings(**data.source.defaults), **changes)
    settings, device = settled(data, settings), torch.device(device or default_device())
    show = progress_bar and rank_and_world()[0] == 0
    with own_random_state(device), contextlib.ExitStack() as stack:
        run = None
        if out is not None:
            run = stack.enter_context(open_run(Path(out), data, settings, overwrite))
        task = make_task(data, settings, device)
        modules = nn.ModuleDict({"model": task.model, "objective": task.environments})
        progress = fit(
            task, modules, resumable=True, replay=cuda_graph, show=show, run=run, on_epoch=on_epoch
        )
        with torch.no_grad():
            if isinstance(task, RankTask):
                task.weigh_graph_model()
            result = Result() if isinstance(task, NodeTask) else Result(ranking=ranking_of(task))
            result.update({"metric": task.metric, "val": max(progress.scores)} | task.test())
            result["chosen_by"] = "mrr" if settings.train_for == "rank" else task.metric
            result.update(best_epoch=progress.best_epoch, mask=_mean_mask(task))
        result["curves"] = {"loss": progress.losses, "val": progress.scores}
        if settings.refit:
            del task
            task = refit(data, settings, progress.best_epoch, device, cuda_graph, show)
            if isinstance(task, RankTask):
                task.model.graph_weight.fill_(result["graph_weight"])
        result.model = task.model
        if run is not None:
            run.finish(task.model, task.shape, result)
    return result


def _summary(results: list[dict[str, Any]], name: str) -> dict[str, Any]:
    scores = [result[name] for result in results]
    return {"mean": mean(scores), "deviation": stdev(scores), "scores": scores}


def train_seeds(
    data: LinkData | NodeData, settings: Settings, out: Path, count: int, **flags: Any
) -> list[dict[str, Any]]:
    """The first seed's run is `out`, and any others are in it. A repeat keeps the finished ones."""
    if count < 1:
        raise ValueError(f"--seeds must be at least 1, got {count}")
    results = []
    for seed in range(settings.seed, settings.seed + count):
        own = dataclasses.replace(settings, seed=seed)
        folder = out if seed == settings.seed else out / f"seed-{seed}"
        kept = finished(folder, data, own) if count > 1 and not flags["overwrite"] else None
        results.append(kept or train(data, own, folder, **flags))
    if count > 1 and rank_and_world()[0] == 0:
        summary = {split: _summary(results, split) for split in ("val", "test")}
        if all(result.get("ranking") for result in results):
            summary["mrr"] = _summary([result["ranking"] for result in results], "mrr")
        write_json(out / SEEDS, summary)
    return results
