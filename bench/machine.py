"""The machine: its description, its copy bandwidth and its memory."""

import contextlib
import ctypes
import json
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

import sild_kernels

_PACKAGES = ("sild-kernels", "torch", "triton", "torch-geometric", "torch-scatter")
_CPU_COPY_BYTES, _GPU_COPY_BYTES = 2**28, 2**30  # well past the last-level cache
_USABLE_MEMORY = 0.95  # of what is free, leaving the system room to run


def without_paths(text: str) -> str:
    """Cuts absolute paths down to their last part, so that saved results can be shared."""
    return re.sub(r"(?<![\w.])(?:/[\w.+@-]+)+/(?=[\w.+@-])", "", text)


def describe(device: torch.device) -> dict[str, Any]:
    cpu = re.search(r"model name\s*: (.*)", _text("/proc/cpuinfo"))
    huge_pages = re.search(r"\[(\w+)]", _text("/sys/kernel/mm/transparent_hugepage/enabled"))
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "simd": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "system": platform.system(),
        "transparent_huge_pages": huge_pages[1] if huge_pages else None,
        "gpu": None
        if device.type == "cpu"
        else torch.get_device_module(device).get_device_name(device),
        "cuda": torch.version.cuda,
        "versions": versions,
        "build": json.loads(without_paths(json.dumps(sild_kernels.build_info()))),
    }


def devices() -> list[str]:
    """The CPU, then the accelerator if there is one, then each of its indices."""
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if gpu is None or gpu.type == "mps":
        return ["cpu"]
    count = torch.get_device_module(gpu).device_count()
    return ["cpu", gpu.type, *(f"{gpu.type}:{index}" for index in range(count))]


def huge_pages(device: str) -> bool:
    return device == "cpu" and os.getenv("THP_MEM_ALLOC_ENABLE") == "1"


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize(device)


def responds(device: torch.device) -> bool:
    try:
        synchronize(device)
    except RuntimeError:
        return False
    return True


def timed[T](call: Callable[[], T], device: torch.device) -> tuple[T, float]:
    synchronize(device)
    start = time.perf_counter()
    result = call()
    synchronize(device)
    return result, time.perf_counter() - start


@cache
def copy_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written per second, in the best of several large copies."""
    size = _CPU_COPY_BYTES if device.type == "cpu" else _GPU_COPY_BYTES
    source = torch.ones(size // 4, device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / min(timed(lambda: target.copy_(source), device)[1] for _ in range(6))


def metered[T](call: Callable[[], T], device: torch.device) -> tuple[T, float, int | None]:
    """The result, the seconds, and the peak bytes above those held before the call.

    On the CPU that is resident memory, which only Linux can reset and report.
    """
    if device.type != "cpu":
        gpu = torch.get_device_module(device)
        gpu.reset_peak_memory_stats(device)
        before = gpu.memory_allocated(device)
        result, seconds = timed(call, device)
        return result, seconds, gpu.max_memory_allocated(device) - before
    try:
        ctypes.CDLL(None).malloc_trim(0)  # or freed blocks would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")
    except (AttributeError, OSError, TypeError):
        return *timed(call, device), None
    before = _status("VmRSS")
    result, seconds = timed(call, device)
    return result, seconds, max(0, _status("VmHWM") - before)


def limit_memory(gigabytes: float | None) -> None:
    """Makes an allocation that does not fit raise, where Linux would grant it and then kill us."""
    if sys.platform != "linux":
        return
    import resource

    room = psutil.virtual_memory().available
    container = _text("/sys/fs/cgroup/memory.max").strip()
    if container.isdigit():
        room = min(room, int(container) - _status("VmRSS"))
    limit = _status("VmData") + int(gigabytes * 2**30 if gigabytes else room * _USABLE_MEMORY)
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if hard != resource.RLIM_INFINITY:
        limit = min(limit, hard)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, hard))


def _text(path: str) -> str:
    return Path(path).read_text() if Path(path).exists() else ""


def _status(field: str) -> int:
    return int(_text("/proc/self/status").split(f"{field}:")[1].split()[0]) * 1024
