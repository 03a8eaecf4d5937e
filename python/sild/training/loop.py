"""The one trainer: early stopping on validation, resumable, on one process or many."""

import contextlib
import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..graphs.dynamic import LinkData, NodeData
from ..graphs.shards import rank_and_world, total
from ..settings import Settings
from ..tasks import Task, make_task
from .replay import Replayed
from .runs import Run, open_run
from .step import Step

_SAVE_EVERY = 2.0  # seconds: the most work that a killed run repeats, beside its last epoch


@dataclasses.dataclass
class _Progress:
    """Everything that the next epoch depends on. Its random numbers depend only on its number."""

    modules: nn.ModuleDict
    optimiser: torch.optim.Optimizer
    losses: list[float] = dataclasses.field(default_factory=list)
    scores: list[float] = dataclasses.field(default_factory=list)
    best: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @property
    def best_epoch(self) -> int:
        """The last of equals: where validation saturates, the model has still gone on learning."""
        return len(self.scores) - 1 - self.scores[::-1].index(max(self.scores))

    def record(self, loss: float, score: float) -> None:
        if not math.isfinite(loss + score):
            raise ValueError(f"training diverged in epoch {len(self.losses) + 1}: lower --lr")
        self.losses.append(loss)
        self.scores.append(score)
        if self.best_epoch == len(self.scores) - 1:
            self.best = {k: v.clone() for k, v in self.modules["model"].state_dict().items()}

    def to_tensors(self) -> dict[str, Tensor]:
        states = self.optimiser.state_dict()["state"]
        groups = {"now": self.modules.state_dict(), "best": self.best}
        groups |= {f"adam{number}": state for number, state in states.items()}
        tensors = {f"{name}/{k}": v for name, group in groups.items() for k, v in group.items()}
        return tensors | {
            "log/curves": torch.tensor([self.losses, self.scores], dtype=torch.float64)
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            name, _, rest = key.partition("/")
            groups.setdefault(name, {})[rest] = value
        self.modules.load_state_dict(groups.pop("now"))
        self.best, (self.losses, self.scores) = (
            groups.pop("best"),
            groups.pop("log")["curves"].tolist(),
        )
        states = {int(name.removeprefix("adam")): state for name, state in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": states})


def _fit(task: Task, run: Run | None, replay: bool, show: bool) -> _Progress:
    settings, step = task.settings, Step(task.model, task.loss, task.settings, replay)
    validate = Replayed(task.validate, step.recorder)
    modules = nn.ModuleDict({"model": task.model, "objective": task.objective})
    progress, saved = _Progress(modules, step.optimiser), time.monotonic()
    if run is not None and (tensors := run.read_progress()):
        progress.restore(tensors)
    done = len(progress.scores)
    with tqdm(total=settings.epochs, initial=done, unit="epoch", disable=not show) as bar:
        for epoch in range(done, settings.epochs):
            if epoch and epoch - progress.best_epoch > settings.patience:
                break
            torch.manual_seed((settings.seed << 32) + epoch * 2_654_435_761 + settings.seed + 1)
            task.model.train()
            loss = step()
            task.model.eval()
            with torch.no_grad():
                score = validate()  # Queued before the host waits for the loss.
            progress.record(float(loss), float(score))
            bar.set_postfix(loss=progress.losses[-1], val=max(progress.scores), refresh=False)
            bar.update()
            if run is not None and time.monotonic() - saved > _SAVE_EVERY:
                run.write_progress(progress.to_tensors())
                saved = time.monotonic()
    task.model.load_state_dict(progress.best)
    task.model.eval()
    return progress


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


def default_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def train(
    data: LinkData | NodeData,
    settings: Settings | None = None,
    out: str | Path | None = None,
    *,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    cuda_graph: bool = True,
    progress_bar: bool = True,
) -> dict[str, Any]:
    """Trains a model and returns its metrics. With `out`, saves it there or resumes from there."""
    settings, device = (
        settings or Settings(**data.source.defaults),
        torch.device(device or default_device()),
    )
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type), contextlib.ExitStack() as stack:
        task, run = make_task(data, settings, device), None
        if out is not None:
            run = stack.enter_context(open_run(Path(out), data, settings, overwrite))
        progress = _fit(task, run, cuda_graph, progress_bar and rank_and_world()[0] == 0)
        with torch.no_grad():
            metrics = {"metric": task.metric, "val": max(progress.scores), **task.test()}
            metrics |= {"best_epoch": progress.best_epoch + 1, "mask": _mean_mask(task)}
        metrics["curves"] = {"loss": progress.losses, "val": progress.scores}
        if run is not None:
            run.finish(task.model, task.shape, metrics)
    return metrics
