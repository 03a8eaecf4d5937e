"""Runs a function on a GPU as one recorded graph, in place of its launches one by one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_WARM_UP = 2  # Real calls that compile the kernels and fill Adam's state before the capture.


def can_replay(device: torch.device) -> bool:
    return hasattr(torch.get_device_module(device), "CUDAGraph")


class Recorder:
    """A stream of the device's own, and one pool of memory for graphs that run in turn."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.gpu = device, torch.get_device_module(device)
        # torch's default stream for captures is on whichever device captured first.
        self.stream = self.gpu.Stream(device)
        self.pool = self.gpu.graph_pool_handle()

    def warm_up(self, function: Callable[[], Tensor]) -> Tensor:
        main = self.gpu.current_stream(self.device)
        self.stream.wait_stream(main)
        with self.gpu.stream(self.stream):
            result = function()
        main.wait_stream(self.stream)
        return result

    def capture(self, function: Callable[[], Tensor]) -> tuple[Any, Tensor]:
        """The graph, and the tensor that each replay of it writes."""
        graph = self.gpu.CUDAGraph()
        with self.gpu.graph(graph, pool=self.pool, stream=self.stream):
            return graph, function()


class Replayed:
    """`function`. Its calls with no arguments are replayed, so they must not synchronise, and
    must read the same tensors each time."""

    def __init__(self, function: Callable[..., Tensor], recorder: Recorder | None) -> None:
        self.function, self.recorder = function, recorder
        self.calls = 0
        self.captured: tuple[Any, Tensor] | None = None

    def __call__(self, *arguments: Any) -> Tensor:
        if self.recorder is None or arguments:
            return self.function(*arguments)
        self.calls += 1
        with torch.accelerator.device_index(self.recorder.device.index):
            if self.calls <= _WARM_UP:
                return self.recorder.warm_up(self.function).clone()
            self.captured = self.captured or self.recorder.capture(self.function)
            graph, result = self.captured
            graph.replay()
            return result.clone()
