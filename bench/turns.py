"""Lets workers share a device. They build, compile and check side by side, and time one by one."""

import contextlib
import time
from collections.abc import Iterator

import psutil
import torch
from filelock import FileLock

from bench import machine

# A GPU goes on with a paused process's queue, in slices of a few milliseconds. It is free once
# tiny kernels have come back promptly for several slices' time.
_PROMPT_SECONDS, _QUIET_SECONDS = 5e-4, 0.01


def _wait_until_free(device: torch.device) -> None:
    probe, since = torch.zeros(1, device=device), time.perf_counter()
    while time.perf_counter() - since < _QUIET_SECONDS:
        if machine.timed(probe.zero_, device)[1] > _PROMPT_SECONDS:
            since = time.perf_counter()


def resume(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


@contextlib.contextmanager
def alone(lock: str | None, device: torch.device) -> Iterator[None]:
    """Pauses the other workers and their compilers. With no `lock` there are none."""
    if lock is None:
        yield
        return
    own = psutil.Process()
    with FileLock(lock):
        others = [each for each in psutil.Process(own.ppid()).children(True) if each != own]
        try:
            for process in others:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            _wait_until_free(device)
            yield
        finally:
            resume(others)
