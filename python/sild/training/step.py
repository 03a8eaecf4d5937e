"""One optimiser step, which a GPU replays as a CUDA graph."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ..graphs.shards import rank_and_world, sum_gradients
from ..settings import Settings
from .replay import Recorder, Replayed, can_replay


def _descend(
    model: nn.Module, objective: Callable[[], Tensor], optimiser: torch.optim.Optimizer
) -> Tensor:
    optimiser.zero_grad()
    loss = objective()
    loss.backward()
    sum_gradients(model)
    optimiser.step()
    return loss.detach()


class Step(Replayed):
    """Calling it takes a step and returns the loss from before that step."""

    def __init__(
        self, model: nn.Module, loss: Callable[[], Tensor], settings: Settings, replay: bool = True
    ) -> None:
        device = next(model.parameters()).device
        replay = replay and can_replay(device) and rank_and_world()[1] == 1
        self.optimiser = torch.optim.Adam(
            model.parameters(),
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=replay,
        )
        descend = partial(_descend, model, loss, self.optimiser)
        super().__init__(descend, Recorder(device) if replay else None)
