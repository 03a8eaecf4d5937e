"""One optimiser step, which a GPU replays as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..graphs.shards import rank_and_world, sum_gradients
from ..settings import Settings
from .replay import Recorder, Replayed, can_replay


class Step(Replayed):
    """Calling it takes a step on `loss` of its arguments, and returns the loss from before."""

    def __init__(
        self, model: nn.Module, loss: Callable[..., Tensor], settings: Settings, replay: bool = True
    ) -> None:
        device = next(model.parameters()).device
        replay = replay and can_replay(device) and rank_and_world()[1] == 1
        self.optimiser = optimiser = torch.optim.Adam(
            model.parameters(),
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=replay,
        )

        # It must not hold `self`: the cycle would keep a graph's memory.
        def descend(*batch: int) -> Tensor:
            optimiser.zero_grad()
            value = loss(*batch)
            value.backward()
            sum_gradients(model)
            optimiser.step()
            return value.detach()

        super().__init__(descend, Recorder(device) if replay else None)
