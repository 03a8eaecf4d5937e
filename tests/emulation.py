"""Builds the CUDA source as host C++ under sanitizers, and runs pytest where that can load."""

import functools
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from support import ROOT, environment

SANITIZERS = "-fsanitize=address -fsanitize=alignment -fno-sanitize-recover=all"
MODULE = "_sild_emulator"
needs_emulator = pytest.mark.skipif(
    shutil.which("nvcc") is None or sys.platform != "linux",
    reason="the emulator needs Linux, and nvcc on PATH for its headers",
)


@functools.cache
def build(folder):
    import pybind11

    includes = [ROOT / "csrc", pybind11.get_include(), sysconfig.get_path("include")]
    flags = f"-fPIC -fvisibility=hidden -fno-strict-aliasing -g1 {SANITIZERS}".split()
    command = ["nvcc", "-std=c++17", "-O1", "-shared", "-cudart=none", "--no-device-link"]
    command += [f"-I{path}" for path in includes] + [f"-Xcompiler={flag}" for flag in flags]
    source = ROOT / "tests/emulator/module.cpp"
    subprocess.run([*command, source, "-o", folder / f"{MODULE}.so"], check=True)
    return folder


def run_pytest(folder, *arguments, **variables):
    """Fails unless tests run and all pass. The emulator is built once for each `folder`."""
    preload = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    env = environment(
        LD_PRELOAD=" ".join(preload),
        ASAN_OPTIONS="detect_leaks=0:malloc_context_size=0",
        SILD_EMULATOR=MODULE,
        **variables,
    )
    env["PYTHONPATH"] += os.pathsep + str(build(folder))
    command = [sys.executable, "-m", "pytest", "-xq", "--capture=sys", *arguments]
    run = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-6000:]
