"""The one training loop: Adam, with early stopping on validation."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..settings import Settings
from .replay import Replayed
from .runs import Run
from .step import Step

_SAVE_EVERY = 2.0  # seconds: the most work that a killed run repeats, beside its last epoch


class Trainable(Protocol):
    """An epoch takes a step on each batch, in a random order."""

    settings: Settings
    num_batches: int
    replayable: bool  # Neither method waits for the device, and each reads the same tensors.

    def loss(self, batch: int = 0) -> Tensor: ...
    def validate(self) -> Tensor: ...


@dataclasses.dataclass(frozen=True)
class Epoch:
    """What `on_epoch` is called with, after each epoch.

    Args:
        number: From 1. A resumed run starts where it stopped.
        loss: The training loss.
        val: The validation score.
        model: The model as it stands, in evaluation mode.

    Examples:
        >>> result = sild.train(data, epochs=2, on_epoch=lambda epoch: print(epoch.number))
        1
        2
    """

    number: int
    loss: float
    val: float
    model: nn.Module


@dataclasses.dataclass
class Progress:
    """Everything that the next epoch depends on."""

    modules: nn.ModuleDict
    optimiser: torch.optim.Optimizer
    losses: list[float] = dataclasses.field(default_factory=list)
    scores: list[float] = dataclasses.field(default_factory=list)
    best: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    @property
    def best_epoch(self) -> int:
        """The last of equals: where validation saturates, the model has still gone on learning."""
        return len(self.scores) - self.scores[::-1].index(max(self.scores))

    def has_stalled(self, patience: int, plateau: float) -> bool:
        """A tie with the best renews the patience, until `plateau` epochs have had no gain."""
        done, last_gain = len(self.scores), self.scores.index(max(self.scores)) + 1
        return done - self.best_epoch >= patience or done - last_gain >= plateau

    def record(self, loss: float, score: float) -> None:
        if not math.isfinite(loss + score):
            raise ValueError(f"training diverged in epoch {len(self.losses) + 1}: lower --lr")
        self.losses.append(loss)
        self.scores.append(score)
        if self.best_epoch == len(self.scores):
            self.best = {k: v.clone() for k, v in self.modules["model"].state_dict().items()}

    def to_tensors(self) -> dict[str, Tensor]:
        log = {"curves": torch.tensor([self.losses, self.scores], dtype=torch.float64)}
        groups = {"now": self.modules.state_dict(), "best": self.best, "log": log}
        groups |= {f"adam{n}": state for n, state in self.optimiser.state_dict()["state"].items()}
        return {f"{name}/{k}": v for name, group in groups.items() for k, v in group.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            name, _, rest = key.partition("/")
            groups.setdefault(name, {})[rest] = value
        self.modules.load_state_dict(groups.pop("now"))
        self.best = groups.pop("best")
        self.losses, self.scores = groups.pop("log")["curves"].tolist()
        states = {int(name.removeprefix("adam")): state for name, state in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": states})


def own_random_state(device: torch.device) -> contextlib.AbstractContextManager:
    """Gives the caller's generators back as they were."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


def _epoch(step: Step, batches: int) -> Tensor:
    """The mean loss."""
    if batches == 1:
        return step()
    return torch.stack([step(batch) for batch in torch.randperm(batches).tolist()]).mean()


def fit(
    task: Trainable,
    modules: nn.ModuleDict,
    *,
    resumable: bool,
    replay: bool,
    show: bool,
    plateau: float = math.inf,
    run: Run | None = None,
    on_epoch: Callable[[Epoch], object] | None = None,
) -> Progress:
    """Leaves `modules["model"]` at its best epoch. `modules` are all that a checkpoint must hold.

    A `resumable` epoch draws random numbers that depend only on the seed and its own number.
    """
    settings, model = task.settings, modules["model"]
    step = Step(model, task.loss, settings, replay and task.replayable)
    validate = Replayed(task.validate, step.recorder)
    progress, saved = Progress(modules, step.optimiser), time.monotonic()
    if run is not None and (tensors := run.read_progress()):
        progress.restore(tensors)
    done = len(progress.scores)
    with tqdm(total=settings.epochs, initial=done, unit="epoch", disable=not show) as bar:
        for epoch in range(done, settings.epochs):
            if epoch and progress.has_stalled(settings.patience, plateau):
                break
            if resumable:
                torch.manual_seed((settings.seed << 32) + epoch * 2_654_435_761 + settings.seed + 1)
            model.train()
            loss = _epoch(step, task.num_batches)
            model.eval()
            with torch.no_grad():
                score = validate()  # Queued before the host waits for the loss.
            progress.record(float(loss), float(score))
            bar.set_postfix(loss=progress.losses[-1], val=max(progress.scores), refresh=False)
            bar.update()
            if run is not None and time.monotonic() - saved > _SAVE_EVERY:
                run.write_progress(progress.to_tensors())
                saved = time.monotonic()
            if on_epoch is not None:
                on_epoch(Epoch(epoch + 1, progress.losses[-1], progress.scores[-1], model))
    model.load_state_dict(progress.best)
    model.eval()
    return progress
