"""Runs the sparse ops' tests again on the CUDA source, compiled as host C++ under sanitizers."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support import ROOT

SANITIZERS = "-fsanitize=address -fsanitize=alignment -fno-sanitize-recover=all"


@pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc, for its headers, is not on PATH")
@pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs Linux")
def test_cuda_kernels_on_fibers(tmp_path):
    import pybind11

    includes = [ROOT / "csrc", pybind11.get_include(), sysconfig.get_path("include")]
    flags = f"-fPIC -fvisibility=hidden -fno-strict-aliasing -g1 {SANITIZERS}".split()
    command = ["nvcc", "-std=c++17", "-O1", "-shared", "-cudart=none", "--no-device-link"]
    command += [f"-I{path}" for path in includes] + [f"-Xcompiler={flag}" for flag in flags]
    source = ROOT / "tests/emulator/module.cpp"
    subprocess.run([*command, source, "-o", tmp_path / "_sild_emulator.so"], check=True)

    preload = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    env = os.environ | {
        "LD_PRELOAD": " ".join(preload),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0",
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
        "SILD_EMULATOR": "_sild_emulator",
    }
    names = "stamp", "snapshot", "attention", "edge_dot"
    command = [sys.executable, "-m", "pytest", "-xq", "--capture=sys", "-k", "emulated"]
    command += [f"tests/test_{name}.py" for name in names]
    run = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-6000:]
