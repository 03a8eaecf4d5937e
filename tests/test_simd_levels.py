"""Runs the CPU kernels' tests again at each narrower vector width that this processor has."""

import os
import subprocess
import sys

import pytest

import sild_kernels as sk
from support import ROOT


@pytest.mark.parametrize("level", sk.build_info()["cpu"]["levels"][:-1])
def test_a_narrower_level(level):
    names = (
        "gather",
        "stamp",
        "snapshot",
        "attention",
        "edge_dot",
        "spectral",
        "invariance",
        "layers",
    )
    command = [sys.executable, "-m", "pytest", "-xq", "-k", "cpu", f"--simd={level}"]
    command += [f"tests/test_{name}.py" for name in names]
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_XDIST")}
    run = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-6000:]
