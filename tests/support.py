"""What the test modules share."""

import contextlib
import errno
import os
import sys
from pathlib import Path

import pytest
import torch

# Relative norms against float64. The half types may be off by their own rounding, twice over.
TOLERANCES = {
    torch.float64: 1e-11,
    torch.float32: 1e-5,
    torch.float16: 1e-3,
    torch.bfloat16: 8e-3,
    torch.complex128: 1e-11,
    torch.complex64: 1e-5,
}
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
ROOT = Path(__file__).parent.parent
H100_SHARED_BYTES = 227 * 1024
# The command, which stops after its first checkpoint and waits to be killed.
SAVE_AND_WAIT = """
import time, sild.cli, sild.training.runs, sild.training.loop
write = sild.training.runs.Run.write_progress
sild.training.runs.Run.write_progress = lambda *arguments: (write(*arguments), time.sleep(100))
sild.training.loop._SAVE_EVERY = -1
sild.cli.main()
"""


def assert_close(actual, expected, name, tolerance=None):
    tolerance = TOLERANCES[actual.dtype] if tolerance is None else tolerance
    assert actual.shape == expected.shape, f"{name}: {actual.shape} is not {expected.shape}"
    wide = torch.complex128 if actual.is_complex() else torch.float64
    actual, expected = (each.detach().cpu().to(wide) for each in (actual, expected))
    error, size = (actual - expected).norm().item(), expected.norm().item()
    assert error <= tolerance * size, f"{name}: off by {error:.3g} in a norm of {size:.3g}"


@contextlib.contextmanager
def poisoned_memory():
    """In this context torch fills new tensors with NaN, or with the largest integer."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def environment(**changes):
    """For a child process, which then imports what this one does but picks its own tests."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTEST_ADDOPTS"}
    return inherited | {"PYTHONPATH": os.pathsep.join(sys.path)} | changes


def fill_the_disk_after(writes, monkeypatch):
    """The write after so many fails. Later ones succeed again."""
    replace, left = os.replace, [writes]

    def failing(*arguments):
        left[0] -= 1
        if left[0] == -1:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(*arguments)

    monkeypatch.setattr(os, "replace", failing)


def real_data(name):
    if "SILD_DATA" not in os.environ:
        pytest.skip("SILD_DATA is not set")
    return (Path(os.environ["SILD_DATA"]) / name).resolve()


def random_edges(sources, targets, count, hub=0):
    """Random edges with repeats, and `hub` more both into node 1 and out of node 0."""
    edges = torch.stack([torch.randint(size, (count + 2 * hub,)) for size in (sources, targets)])
    edges[1, :hub] = min(1, targets - 1)
    edges[0, hub : 2 * hub] = 0
    return edges[:, torch.randperm(edges.shape[1])]


def assert_matches(op, expected_op, inputs, device, dtype=torch.float32, tolerance=None):
    """Checks the value of `op` and its gradient for each named input against float64."""
    ours = {k: v.detach().to(device, dtype).requires_grad_() for k, v in inputs.items()}
    exact = {k: v.detach().cpu().double().requires_grad_() for k, v in ours.items()}
    expected = expected_op(*exact.values())
    upstream = torch.randn(expected.shape).to(dtype)
    with poisoned_memory():
        out = op(*ours.values())
        out.backward(upstream.to(device))
    expected.backward(upstream.double())
    assert out.dtype == dtype
    assert_close(out, expected, "out", tolerance)
    for name in inputs:
        assert_close(ours[name].grad, exact[name].grad, f"grad of {name}", tolerance)
