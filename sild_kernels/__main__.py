"""Prints the build, and checks and times every op on each device. Exits with 1 on a mismatch."""

import argparse
import math
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from . import reference
from ._backend import build_info
from ._self_check import Case, cases

_TOLERANCE = 1e-5  # What the ops promise in float32: a relative norm against float64.
_TIMED_CALLS, _TIMED_SECONDS = 5, 0.2  # Timing stops at whichever comes first.


def _results(function: Callable[..., Any], inputs: list[Tensor]) -> list[Tensor]:
    """The outputs, and the inputs' gradients of the first output's squared norm."""
    result = function(*inputs)
    outputs = [result] if isinstance(result, Tensor) else result
    outputs = [torch.view_as_real(out) if out.is_complex() else out for out in outputs]
    return [*outputs, *torch.autograd.grad(outputs[0], inputs, outputs[0].detach())]


def _milliseconds(function: Callable[..., Any], inputs: list[Tensor]) -> float:
    """The best of a few calls, forward and backward."""
    gpu, times = torch.get_device_module(inputs[0].device), [math.inf]
    while len(times) <= _TIMED_CALLS and sum(times[1:]) < _TIMED_SECONDS:
        gpu.synchronize(inputs[0].device)
        start = time.perf_counter()
        _results(function, inputs)
        gpu.synchronize(inputs[0].device)
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def _check(case: Case, device: torch.device) -> tuple[bool, str]:
    """Whether the op matches its reference in float64, and the figures of its line."""
    single, double = (
        [each.to(device, dtype, copy=True).requires_grad_() for each in case.inputs]
        for dtype in (torch.float32, torch.float64)
    )
    pairs = zip(_results(case.op, single), _results(case.plain, double), strict=True)
    errors = torch.stack([(ours - exact).norm() / exact.norm() for ours, exact in pairs])
    error = errors.max().item()
    ours = _milliseconds(case.op, single)
    # The references sum in float64, which nobody would do for speed.
    with mock.patch.object(reference, "_exact", reference._wide):
        plain = _milliseconds(case.plain, single)
    return error <= _TOLERANCE, f"{error:9.1e}{ours:10.2f}{plain:19.2f}"


def _print_build() -> None:
    info = build_info()
    cpu, cuda = info["cpu"], info["cuda"]
    built = "not built" if cuda is None else f"{cuda['version']} for {cuda['architectures']}"
    print(f"torch {torch.__version__}; Triton {'found' if info['triton'] else 'not found'}")
    print(f"CPU kernels: {cpu['simd']}, {torch.get_num_threads() if cpu['openmp'] else 1} threads")
    print(f"CUDA kernels: {built}")


def _check_device(device: torch.device, nodes: int) -> int:
    """Prints a line for each op, and returns how many failed."""
    paths = build_info(device)["devices"][str(device)]
    name = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    print(f"\n{device}{name}: {', '.join(f'{kind}: {path}' for kind, path in paths.items())}")
    print(f"{'forward and backward':28}{'error':>9}{'ours, ms':>10}{'plain PyTorch, ms':>19}")
    failures = 0
    for label, build in cases(nodes, device).items():
        try:
            matches, figures = _check(build(), device)
        except Exception as error:
            matches, figures = False, repr(error)
        print(f"{label:28}{figures}{'' if matches else '  FAILED'}", flush=True)
        failures += not matches
    return failures


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m sild_kernels", description=__doc__)
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: each in turn)")
    parser.add_argument("--nodes", type=int, default=10_000, help="of the test graphs")
    arguments = parser.parse_args(argv)
    if arguments.nodes < 1:
        parser.error(f"--nodes must be at least 1, got {arguments.nodes}")
    names = [arguments.device] if arguments.device else build_info()["devices"]
    try:
        devices = [torch.empty(0, device=name).device for name in names]
    except (RuntimeError, AssertionError) as error:
        parser.error(f"cannot use --device {arguments.device}: {error}")
    _print_build()
    failures = 0
    for device in devices:
        failures += _check_device(device, arguments.nodes)
    print(f"\n{failures} checks failed." if failures else "\nEvery op matches its reference.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
