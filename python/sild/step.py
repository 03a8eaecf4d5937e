"""One optimiser step, which a GPU replays as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from .settings import Settings
from .shards import rank_and_world, sum_gradients

_WARM_UP = 2  # Real steps that compile the kernels and fill Adam's state before the capture.


class Step:
    """Calling it takes a step and returns the loss from before that step."""

    def __init__(
        self, model: nn.Module, loss: Callable[[], Tensor], settings: Settings, replay: bool = True
    ) -> None:
        self.model, self.loss = model, loss
        self.device = next(model.parameters()).device
        self.replay = replay and self.device.type == "cuda" and rank_and_world()[1] == 1
        self.optimiser = torch.optim.Adam(
            model.parameters(),
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=self.replay,
        )
        self.taken = 0
        self.captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def _run(self) -> Tensor:
        self.optimiser.zero_grad()
        loss = self.loss()
        loss.backward()
        sum_gradients(self.model)
        self.optimiser.step()
        return loss.detach()

    def __call__(self) -> Tensor:
        if not self.replay:
            return self._run()
        self.taken += 1
        with torch.cuda.device(self.device):
            if self.taken <= _WARM_UP:  # A capture needs its warm-up off the default stream.
                side, main = torch.cuda.Stream(), torch.cuda.current_stream()
                side.wait_stream(main)
                with torch.cuda.stream(side):
                    loss = self._run()
                main.wait_stream(side)
                return loss
            if self.captured is None:
                self.optimiser.zero_grad()
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    self.captured = graph, self._run()
            self.captured[0].replay()
            return self.captured[1].clone()
