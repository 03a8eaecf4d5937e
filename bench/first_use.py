"""What a fresh process pays: the import, and the first call against later ones."""

import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from typing import Any

from bench.settings import ROOT, Settings
from bench.workloads import Workload

# Small, so that a first call is nearly all start-up. The second has new N, T and E.
_FIRST = Workload("first", nodes=2_000, edges=20_000)
_RESIZED = replace(_FIRST, nodes=2_345, edges=23_456, steps=_FIRST.steps + 1)


def measure(settings: Settings, op: str) -> dict[str, Any]:
    """Seconds for each stage, in a new process with an empty Triton cache."""
    with tempfile.TemporaryDirectory() as cache:
        output = subprocess.check_output(
            [sys.executable, "-m", "bench.first_use", op],
            cwd=ROOT,
            env={**settings.environment(), "TRITON_CACHE_DIR": cache},
            text=True,
        )
    return {"op": op, "device": settings.device, **json.loads(output.splitlines()[-1])}


def _probe(name: str, settings: Settings) -> dict[str, float]:
    seconds = {}
    for module in ("torch", "sild_kernels"):
        start = time.perf_counter()
        importlib.import_module(module)
        seconds[f"import {module}"] = time.perf_counter() - start

    import torch

    from bench import ops
    from bench.machine import timed
    from bench.spec import Context
    from bench.trial import Trial

    device, op = torch.device(settings.device), ops.OPS[name]
    # PyTorch's own first backward pass imports modules and starts threads.
    leaf = torch.ones(1, device=device, requires_grad=True)
    torch.autograd.grad(leaf * 2, leaf, torch.ones_like(leaf))
    first, resized = (Trial(op, Context(w, device)) for w in (_FIRST, _RESIZED))
    assert first.case.graph
    run, seconds["prepare"] = timed(lambda: first.prepare(op.ours), device)
    seconds["first call"] = timed(run, device)[1]
    seconds["later calls"] = statistics.median(timed(run, device)[1] for _ in range(5))
    seconds["first call at new sizes"] = timed(resized.prepare(op.ours), device)[1]
    return seconds


if __name__ == "__main__":
    print(json.dumps(_probe(sys.argv[1], Settings.inherited() or Settings())))
